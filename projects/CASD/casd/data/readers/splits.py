"""Telling the training part of a data set from the held-out part by name."""

import re
from collections.abc import Iterable
from typing import Literal

Split = Literal["train", "val"]

_ROLES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def is_split_folder(name: str) -> bool:
    return re.sub(r"[\d_]+$", "", name.lower()) in _ROLES


def pick_split(names: Iterable[str], split: Split) -> list[str]:
    """Of names such as `instances_val2017.json`, the split's own. All, unless each one names a split."""
    roles = {name: _role(name) for name in names}
    if all(roles.values()):
        for wanted in ["train"] if split == "train" else ["val", "test"]:
            if chosen := [name for name, role in roles.items() if role == wanted]:
                return chosen
    return list(roles)


def _role(name: str) -> str | None:
    return next((_ROLES[word] for word in re.findall("[a-z]+", name.lower()) if word in _ROLES), None)
