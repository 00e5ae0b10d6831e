"""Training passes side by side on a CPU. A small model's operations gain little from a second thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from casd.data.records import Record


class PassThreads:
    """Threads that last the whole run, and share the cores among a step's passes."""

    def __init__(self, model: nn.Module, passes: int) -> None:
        self.model = model
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.cores = torch.get_num_threads()
        workers = min(passes, self.cores)
        self.pool = ThreadPoolExecutor(workers, initializer=_use_cores, initargs=(self.cores // workers,))

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """Keep the caller to one thread: after any operation, its helpers would spin on the passes' cores."""
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(self.cores)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(self.pool.map(function, items))

    def backward(self, parts: Sequence[Sequence[Record]]) -> list[dict[str, Tensor]]:
        """Set the gradients, and give each part's losses. They are summed in order, whichever ends first."""
        records = sum(map(len, parts))

        def one_pass(part: Sequence[Record]) -> tuple[dict[str, Tensor], Sequence[Tensor]]:
            losses = self.model(part)
            total = torch.stack(list(losses.values())).sum()
            return losses, torch.autograd.grad(total * (len(part) / records), self.parameters)

        losses, gradients = zip(*self.map(one_pass, parts), strict=True)
        for parameter, (first, *others) in zip(self.parameters, zip(*gradients, strict=True), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(first)  # fused optimisers need its layout
            for other in others:
                parameter.grad += other
        return list(losses)


def _use_cores(count: int) -> None:
    torch.get_num_threads()  # a thread's first call takes the process's count, and would undo the next line
    torch.set_num_threads(count)
