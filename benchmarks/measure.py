"""Clocks, operation counts and memory."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

Work = Callable[[], object]


def seconds(work: Work, repeats: int = 1) -> float:
    """The median time, with the GPU's queue drained before and after."""

    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    times = []
    for _ in range(repeats):
        started = now()
        work()
        times.append(now() - started)
    return statistics.median(times)


@cache
def matrix_rate(device: torch.device, dtype: torch.dtype, size: int) -> float:
    """Operations a second in a large matrix product, at best."""
    a, b = torch.randn(2, size, size, device=device).to(dtype)
    return 2 * size**3 / min(seconds(lambda: a @ b) for _ in range(6))


class _Counter(TorchDispatchMode):
    """PyTorch's own counter tracks modules, and so refuses the `autograd.grad` of inverted attention."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if count := flop_registry.get(func._overloadpacket):
            self.total += count(*args, **(kwargs or {}), out_val=result)
        return result


def operations(work: Work) -> int:
    """Floating-point operations in the matrix products and convolutions of `work`."""
    counter = _Counter()
    with counter:
        work()
    return counter.total


def peak_memory() -> str:
    """Of this process so far; on the GPU, since the last call."""
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    text = f"peak {host / 1e9:.2f} GB"
    if torch.cuda.is_initialized():
        text += f", GPU {torch.cuda.max_memory_allocated() / 1e9:.2f} GB"
        torch.cuda.reset_peak_memory_stats()
    return text


def report(label: str, time: float, *notes: str) -> None:
    print(f"  {label:<44}{1000 * time:>11.1f} ms  {'; '.join(notes)}", flush=True)
