"""Muon: momentum whose every direction is given the same length. It needs far fewer steps than AdamW."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from casd.modeling.precision import compute_dtype

RATE_FACTOR = 2.5  # over the rate of the parameters that AdamW keeps
NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # a quintic that drives singular values towards 1
ITERATIONS = 4


class Muon(torch.optim.AdamW):
    """Hidden layers' weights get Muon. Biases, and modules whose `is_output` is true, get AdamW.

    PyTorch's own Muon takes neither convolutions nor biases.

    Attributes:
        map: calls a function on each weight. It may do so on several threads.
    """

    def __init__(self, groups: list[dict[str, Any]], model: nn.Module, rate: float, momentum: float) -> None:
        super().__init__(groups, rate, betas=(momentum, 0.99), fused=True)
        layers = (module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d))
        self.hidden = {layer.weight for layer in layers if not getattr(layer, "is_output", False)}
        self.map: Callable[..., Iterable[None]] = map

    def step(self) -> None:  # type: ignore[override]
        weights = [(p, group) for group in self.param_groups for p in group["params"] if p in self.hidden]
        weights = [(weight, group) for weight, group in weights if weight.grad is not None]
        for weight, _ in weights:
            if not self.state[weight]:  # AdamW expects a step in every state that it loads
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        list(self.map(lambda pair: self._update(*pair), weights))
        super().step()

    @torch.no_grad()
    def _update(self, weight: Tensor, group: dict[str, Any]) -> None:
        assert weight.grad is not None
        beta, rate = group["betas"][0], RATE_FACTOR * group["lr"]
        momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - beta)
        ahead = weight.grad.lerp(momentum, beta).movedim(1, -1)  # a convolution's order in memory
        direction = orthogonalised(ahead.flatten(1))
        tallness = max(1, direction.shape[0] / direction.shape[1]) ** 0.5
        weight.mul_(1 - rate * group["weight_decay"])
        weight.add_(direction.reshape(ahead.shape).movedim(-1, 1), alpha=-rate * tallness)
        weight.grad = None  # so that AdamW passes over it


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = (matrix / (matrix.norm() + 1e-7)).to(compute_dtype("auto", matrix.device))
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
