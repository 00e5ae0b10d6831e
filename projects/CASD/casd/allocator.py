"""Process-wide settings of memory, for entry points only."""

import ctypes
import gc
import os
import platform
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


def keep_freed_memory() -> None:
    """Stop glibc returning each large tensor to the kernel: faulting it in again costs 10% on a CPU.

    The largest are returned anyway, so they get huge pages. PyTorch reads that setting at its first tensor.
    """
    if HUGE_PAGES.exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


def import_for_good(name: str) -> ModuleType:
    """Libraries make a million objects that never die. The garbage collector need not search them."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]
