"""A process-wide setting, for entry points only."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc returning each large tensor to the kernel: faulting it in again costs 10% on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
