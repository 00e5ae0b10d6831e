"""Process-wide settings of memory. On a CPU, faulting freed memory in again costs up to half of a step."""

import atexit
import ctypes
import gc
import platform
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
MOST_WASTE = 0.2  # of what the largest step needs

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Stop glibc returning tensors of up to 32 MB to the kernel."""
    if _glibc:
        _glibc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        _glibc.mallopt(M_MMAP_MAX, 1 << 16)
        _glibc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


class StepHeap:
    """Keeps tensors of every size from step to step, and returns the holes once they waste too much."""

    def __init__(self) -> None:
        self.needed = 0  # pages: the most that a step has taken from a heap with no holes
        self.is_trimmed = False

    def before_step(self) -> None:
        if not _glibc:
            return
        _glibc.mallopt(M_MMAP_MAX, 0)
        _glibc.mallopt(M_TRIM_THRESHOLD, -1)
        pages = _own_pages()
        if self.is_trimmed:
            self.needed = max(self.needed, pages)
        self.is_trimmed = pages > (1 + MOST_WASTE) * self.needed
        if self.is_trimmed:
            _glibc.malloc_trim(0)

    def release(self) -> None:
        """Before other work, which nothing would trim."""
        keep_freed_memory()
        if _glibc:
            _glibc.malloc_trim(0)


def _own_pages() -> int:
    _, resident, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return resident - of_files


def import_for_good(name: str) -> ModuleType:
    """Libraries make a million objects that never die. The garbage collector need not search them."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
            gc.freeze()
            atexit.register(gc.unfreeze)  # or Triton reports them as leaks
        finally:
            gc.enable()
    return sys.modules[name]
