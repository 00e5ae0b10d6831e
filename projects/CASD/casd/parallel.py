"""Sharing work among threads and processes. PyTorch, Pillow, OpenCV and numba release Python's lock."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import cast

import torch
import torch.distributed as dist
from detectron2.utils import comm
from threadpoolctl import threadpool_limits

MAX_WORKERS = 12  # each holds a batch in the host's memory
GPU_TURNS = 2  # batches on a GPU at once: one computes while the other is sent or fetched

_turns = threading.Semaphore(GPU_TURNS)
_thread = threading.local()


def prefetch[T, R](function: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R]:
    """`map`, in order, with `workers` threads running a bounded way ahead."""
    if workers == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, initializer=torch.get_num_threads)  # applies the count to each
    try:
        yield from pool.map(function, items, buffersize=2 * workers)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def operator_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, user_api="blas"):  # NumPy and SciPy may have pools of their own
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def gpu_turn(device: torch.device) -> Iterator[None]:
    """Bound a GPU's memory whatever the number of threads: decode before this, and leave with host data."""
    if getattr(_thread, "has_turn", False):
        yield
        return
    with nullcontext() if device.type == "cpu" else _turns:
        _thread.has_turn = True
        try:
            yield
        finally:
            _thread.has_turn = False


def spread[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in order, with an item on each core: faster than all cores on each small operation.

    Each item runs on one thread, so that its rounding does not depend on the number of cores.
    """
    workers = min(torch.get_num_threads(), MAX_WORKERS)
    with operator_threads(1):
        yield from prefetch(function, items, workers if workers > 1 else 0)


def share[T, R](work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T]) -> list[R]:
    """Each process works on its part of the items. All get one result for each item, in order."""
    size = comm.get_world_size()
    mine = list(work(items[comm.get_rank() :: size]))
    parts = comm.all_gather(mine)
    return [parts[index % size][index // size] for index in range(len(items))]


def from_main[R](make: Callable[[], R]) -> R:
    """The main process does the work, and all get the result."""
    result = [make() if comm.is_main_process() else None]
    if comm.get_world_size() > 1:
        dist.broadcast_object_list(result)  # a gather would hold a buffer of its size for every process
    return cast(R, result[0])
