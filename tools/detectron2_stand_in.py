"""`make env` installs this as `detectron2._C`, the compiled part, which CASD never calls."""

from typing import Never


def get_compiler_version() -> str:
    return "none"


def get_cuda_version() -> str:
    return "none"


def has_cuda() -> bool:
    return False


def __getattr__(name: str) -> Never:
    raise AttributeError(f"This Detectron2 has no compiled code. For {name}, build it from its source.")
