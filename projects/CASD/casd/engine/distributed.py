"""Starting a process for each GPU, and sharing work among them."""

import os
import socket
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue
from typing import TypeVar

import torch
import torch.multiprocessing as mp
from detectron2.utils import comm

from casd import compat
from casd.allocator import keep_freed_memory
from casd.errors import Failure, InputError, explaining_failures, handling_stop_signals
from casd.progress import hide_progress

T = TypeVar("T")
R = TypeVar("R")

GRACE_SECONDS = 5  # for the other processes to end by themselves after one fails


@dataclass(frozen=True)
class Cluster:
    processes: int = 1  # on each machine
    machines: int = 1
    machine_rank: int = 0
    url: str = "auto"

    @property
    def size(self) -> int:
        return self.processes * self.machines

    def check(self, device: str) -> None:
        if self.processes < 1 or not 0 <= self.machine_rank < self.machines:
            raise InputError("--num-gpus must be at least 1, and --machine-rank below --num-machines.")
        if self.machines > 1 and self.url == "auto":
            raise InputError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT.")
        if device.startswith("cuda") and self.processes > torch.cuda.device_count():
            raise InputError(
                f"{self.processes} GPUs were asked for, but this machine has {torch.cuda.device_count()}."
            )

    def run(self, job: Callable[[], None], device: str) -> None:
        """Run `job` in every process. The first failure ends them all, and is raised here."""
        if self.size == 1:
            job()
            return
        cuda = device.startswith("cuda")
        if not cuda:
            print(f"No GPU in use: running {self.processes} CPU processes over gloo.", file=sys.stderr)
        failures = mp.get_context("spawn").SimpleQueue()
        threads = max(1, torch.get_num_threads() // self.processes)
        url = _free_local_url() if self.url == "auto" else self.url
        context = mp.spawn(_work, (self, job, url, cuda, threads, failures), self.processes, join=False)

        def pass_on(number: int, frame: object) -> None:
            for process in context.processes:
                if process.is_alive():
                    os.kill(process.pid, number)

        try:
            with handling_stop_signals(pass_on):
                while not context.join(grace_period=GRACE_SECONDS):
                    pass
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
            raise (Failure(str(error)) if failures.empty() else failures.get()) from None


def _work(
    rank: int,
    cluster: Cluster,
    job: Callable[[], None],
    url: str,
    cuda: bool,
    threads: int,
    failures: SimpleQueue,
) -> None:
    torch.set_num_threads(threads)
    keep_freed_memory()
    if rank:
        hide_progress()
    compat.silence_telemetry()
    try:
        with explaining_failures():
            compat.join_processes(url, cuda, rank, cluster.processes, cluster.machine_rank, cluster.machines)
            job()
            comm.synchronize()
    except Failure as failure:
        failures.put(failure)
        sys.exit(failure.status)
    torch.distributed.destroy_process_group()


def _free_local_url() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def share(work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T]) -> list[R]:
    """Each process works on its part of the items. All get one result for each item, in order."""
    size = comm.get_world_size()
    mine = list(work(items[comm.get_rank() :: size]))
    comm.synchronize()  # which, unlike the gather, waits as long as it takes
    parts = comm.all_gather(mine)
    return [parts[index % size][index // size] for index in range(len(items))]


def from_main(make: Callable[[], R]) -> R:
    """The main process does the work, and all get the result."""
    return share(lambda turns: [make() for _ in turns], [0])[0]
