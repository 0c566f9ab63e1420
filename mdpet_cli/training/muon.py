"""Muon for the convolutions and AdamW for the rest, as one optimiser. It learns more per step than AdamW alone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.03


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with every singular value brought near 1, by five Newton-Schulz steps (Jordan et al. 2024)."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class Muon:
    """PyTorch's own Muon takes no kernels and insists on bfloat16, which costs a second per step on most CPUs."""

    def __init__(self, named_parameters: Iterable[tuple[str, Tensor]], lr: float) -> None:
        parameters = [parameter for _, parameter in named_parameters]
        self.kernels = [parameter for parameter in parameters if parameter.ndim == 5]
        self.momenta = [torch.zeros_like(kernel) for kernel in self.kernels]
        self.adam = torch.optim.AdamW([p for p in parameters if p.ndim != 5], lr, (0.9, 0.99), weight_decay=0)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """One group, whose learning rate serves both."""
        return self.adam.param_groups

    @torch.no_grad()
    def step(self) -> None:
        rate = self.param_groups[0]["lr"]
        for kernel, momentum in zip(self.kernels, self.momenta, strict=True):
            if kernel.grad is not None:
                ahead = kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
                size = 0.2 * max(ahead.shape) ** 0.5  # of a step of AdamW
                kernel.mul_(1 - rate * _WEIGHT_DECAY).sub_(orthogonalised(ahead).reshape_as(kernel), alpha=rate * size)
        self.adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self.momenta, "adam": self.adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, saved in zip(self.momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
        self.adam.load_state_dict(state["adam"])
