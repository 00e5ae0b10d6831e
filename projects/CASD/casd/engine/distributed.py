"""Starting a process for each GPU, and ending them all when one fails or stalls."""

import os
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from casd import compat
from casd.allocator import keep_freed_memory
from casd.engine.devices import check_device
from casd.engine.watchdog import PATIENCE_SECONDS, Watchdog
from casd.errors import Failure, InputError, explaining_failures, handling_stop_signals, listing
from casd.progress import hide_progress

GRACE_SECONDS = 5  # for the other processes to end by themselves after one fails
POLL_SECONDS = 1


@dataclass(frozen=True)
class Cluster:
    processes: int = 1  # on each machine
    machines: int = 1
    machine_rank: int = 0
    url: str = "auto"
    patience: float = PATIENCE_SECONDS  # with a training step that does not advance

    @property
    def size(self) -> int:
        return self.processes * self.machines

    def check(self, device: str) -> None:
        if self.processes < 1 or not 0 <= self.machine_rank < self.machines:
            raise InputError("--num-gpus must be at least 1, and --machine-rank below --num-machines.")
        if self.machines > 1 and self.url == "auto":
            raise InputError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT.")
        check_device(device, self.processes)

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
        watchdog = Watchdog(self.processes)
        arguments = self, job, url, cuda, threads, failures, watchdog
        context = mp.spawn(_work, arguments, self.processes, join=False)

        def pass_on(number: int, frame: object) -> None:
            for process in context.processes:
                if process.is_alive():
                    os.kill(process.pid, number)

        try:
            with handling_stop_signals(pass_on):
                while not context.join(POLL_SECONDS, GRACE_SECONDS):
                    if watchdog.still_for(POLL_SECONDS) >= self.patience:
                        raise Failure(self._stall_message(watchdog.missing()))
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
            raise (Failure(str(error)) if failures.empty() else failures.get()) from None
        finally:
            for process in context.processes:
                process.kill()
                process.join()

    def _stall_message(self, local_ranks: list[int]) -> str:
        ranks = [self.machine_rank * self.processes + rank for rank in local_ranks]
        if ranks:
            cause = f"process {listing(ranks)} of {self.size} is missing"
        elif self.machines > 1:
            cause = f"machine {self.machine_rank} waits for a process on another machine, which names it"
        else:
            cause = "every process is waiting to exchange gradients"
        return (
            f"A training step has stalled for {self.patience:g} seconds: {cause}. "
            "--resume goes on from the last checkpoint."
        )


def _work(
    rank: int,
    cluster: Cluster,
    job: Callable[[], None],
    url: str,
    cuda: bool,
    threads: int,
    failures: SimpleQueue,
    watchdog: Watchdog,
) -> None:
    watchdog.attach(rank)
    torch.set_num_threads(threads)
    keep_freed_memory()
    if rank:
        hide_progress()
    compat.silence_telemetry()
    try:
        with explaining_failures():
            if cuda:
                torch.cuda.set_device(rank)
            compat.join_processes(url, rank, cluster.processes, cluster.machine_rank, cluster.machines)
            job()
            comm.synchronize()
    except Failure as failure:
        failures.put(failure)
        sys.exit(failure.status)
    dist.destroy_process_group()


def _free_local_url() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"
