"""The training loop. Its only state is the weights, the optimiser and the step: the seed gives the rest."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor

from casd import compat
from casd.allocator import StepHeap
from casd.data.records import Record
from casd.engine import checkpoints, watchdog
from casd.engine.monitor import Monitor
from casd.engine.muon import Muon
from casd.engine.solver import build_clipper, build_optimizer, build_schedule, restore_optimizer
from casd.engine.threads import PassThreads
from casd.errors import Failure, Stopped, handling_stop_signals
from casd.modeling.detector import Detector

LOG_PERIOD = 20

Pass = tuple[Sequence[Record], dict[str, Tensor]]  # its records and their losses


class Trainer:
    def __init__(self, cfg: CfgNode, model: Detector, about: dict[str, Any]) -> None:
        """`about` goes into every checkpoint."""
        self.cfg = cfg
        self.model = model
        self.about = about
        self.distributed: Any = compat.distribute(model)
        self.optimizer = build_optimizer(cfg.SOLVER, model)
        self.rate_at = build_schedule(cfg.SOLVER)
        self.clip_gradients = build_clipper(cfg.SOLVER.CLIP_GRADIENTS, model)
        self.checkpoint_period, self.picture_period = cfg.SOLVER.CHECKPOINT_PERIOD, cfg.VIS_PERIOD
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
        on_gpu = model.device.type == "cuda"
        per_cpu_pass = model.images_per_thread or cfg.SOLVER.IMS_PER_CPU_PASS
        self.images_per_pass = cfg.SOLVER.IMS_PER_PASS if on_gpu else per_cpu_pass
        self.heap = StepHeap()
        self.threads = None
        if model.images_per_thread and not on_gpu and self.distributed is model:
            self.threads = PassThreads(model, math.ceil(cfg.SOLVER.IMS_PER_BATCH / self.images_per_pass))
            if isinstance(self.optimizer, Muon):
                self.optimizer.map = self.threads.map
        self.dropout_generator = (
            torch.cuda.default_generators[model.device.index] if on_gpu else torch.default_generator
        )

    def resume(self, checkpoint: checkpoints.Checkpoint) -> None:
        saved_solver = checkpoints.config_of(checkpoint).SOLVER
        restore_optimizer(self.optimizer, self.model, checkpoint["optimizer"], saved_solver)

    def step(self, step: int, records: Sequence[Record]) -> list[Pass]:
        """One update, from this process's share of the batch."""
        if self.model.device.type == "cpu":
            self.heap.before_step()
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate_at(step) * group["lr_factor"]
        self.optimizer.zero_grad()
        parts = list(batched(records, self.images_per_pass, strict=False))
        with self.threads.in_charge() if self.threads else nullcontext():
            losses = self.threads.backward(parts) if self.threads else self._backward(parts)
            self.clip_gradients()
            self.optimizer.step()
        return list(zip(parts, losses, strict=True))

    def _backward(self, parts: Sequence[Sequence[Record]]) -> list[dict[str, Tensor]]:
        """Set the gradients, one part after another, and give each part's losses."""
        records, all_losses = sum(map(len, parts)), []
        for part in parts:
            self.dropout_generator.manual_seed(part[0]["noise_seed"])
            accumulating = part is not parts[-1] and self.distributed is not self.model
            with self.distributed.no_sync() if accumulating else nullcontext():
                losses = self.distributed(part)
                total = torch.stack(list(losses.values())).sum()
                with watchdog.exchanging():
                    (total * (len(part) / records)).backward()
            all_losses.append(losses)
        return all_losses

    def run(
        self, batches: Iterable[tuple[int, list[Record]]], monitor: Monitor, evaluate: Callable[[], None]
    ) -> None:
        """Train on each (step, records). Ctrl-C and SIGTERM finish the step, save, and raise `Stopped`."""
        cfg, storage = self.cfg, monitor.storage
        signals: list[int] = []
        self.model.train()
        with handling_stop_signals(lambda number, frame: signals.append(number)), watchdog.watching():
            started = time.perf_counter()
            for step, records in batches:
                storage.iter, loaded = step, time.perf_counter()
                passes = self.step(step, records)
                for part, losses in passes:
                    monitor.record(step, part, losses)
                storage.put_scalars(time=time.perf_counter() - started, data_time=loaded - started)
                storage.put_scalar("lr", self.rate_at(step), smoothing_hint=False)
                if self.picture_period and step % self.picture_period == 0 and comm.is_main_process():
                    monitor.draw_picks(self.model)

                with watchdog.exchanging():
                    stopping = compat.on_any_process(bool(signals))
                last = step + 1 == cfg.SOLVER.MAX_ITER
                saving = last or stopping or _is_due(step, self.checkpoint_period)
                evaluating = _is_due(step, cfg.TEST.EVAL_PERIOD) and not (last or stopping)
                if saving or evaluating:
                    self.heap.release()
                if evaluating:
                    with watchdog.watching(False):
                        evaluate()
                    self.model.train()
                if saving or evaluating or step == 0 or _is_due(step, LOG_PERIOD):
                    with watchdog.exchanging():
                        monitor.flush()
                if saving:
                    with watchdog.watching(False):
                        self.save(step)
                if stopping:
                    raise Stopped(f"Stopped and saved after step {step}. Add --resume to go on.")
                started = time.perf_counter()

    def save(self, step: int) -> None:
        if not all(
            parameter.isfinite().all() for parameter in self.model.parameters() if parameter.requires_grad
        ):
            raise Failure(f"The weights are not finite after step {step}; try a lower SOLVER.BASE_LR.")
        if comm.is_main_process():
            name = checkpoints.FINAL if step + 1 >= self.cfg.SOLVER.MAX_ITER else f"model_{step:07d}.pth"
            state = {
                "model": self.model.state_dict(),
                "optimizer": self.optimizer.state_dict(),
                "iteration": step,
            }
            checkpoints.save(
                Path(self.cfg.OUTPUT_DIR) / name, state | {"config": self.cfg.dump()} | self.about
            )
        comm.synchronize()


def _is_due(step: int, period: int) -> bool:
    return period > 0 and (step + 1) % period == 0
