"""Muon for the convolutions and AdamW for the rest, as one optimiser. It learns more per step than AdamW alone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view of a channels-last kernel with one row per output channel."""
    return kernel.movedim(1, -1).flatten(1)


class Muon:
    """PyTorch's Muon takes matrices only, so it is handed views of the kernels, which must be channels-last."""

    def __init__(self, named_parameters: Iterable[tuple[str, Tensor]], lr: float) -> None:
        parameters = dict(named_parameters)
        self.kernels = [parameters.pop(name) for name in list(parameters) if parameters[name].ndim == 5]
        self.matrices = [_as_matrix(kernel.detach()) for kernel in self.kernels]
        assert all(m.data_ptr() == k.data_ptr() for m, k in zip(self.matrices, self.kernels, strict=True))
        self.parts = [
            torch.optim.Muon(self.matrices, lr, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(parameters.values(), lr, (0.9, 0.99), weight_decay=0),
        ]

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for part in self.parts for group in part.param_groups]

    def step(self) -> None:
        for matrix, kernel in zip(self.matrices, self.kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for part in self.parts:
            part.step()

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, saved in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(saved)
