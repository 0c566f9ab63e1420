"""Seeded random numbers and random smooth volumes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.imaging.filters import blur, resize


class Draws:
    """Every random choice of one simulated study. The same seed gives the same study on the same kind of device."""

    def __init__(self, seed: int | Sequence[int], device: torch.device) -> None:
        self.device = device
        self.scalars = np.random.default_rng(seed)
        self.generator = torch.Generator(device).manual_seed(int(self.scalars.integers(2**62)))

    def uniform(self, low: float, high: float) -> float:
        return self.scalars.uniform(low, high)

    def around(self, reach: float) -> float:
        return self.uniform(-reach, reach)

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def chance(self, probability: float) -> bool:
        return self.scalars.random() < probability

    def integer(self, low: int, high: int) -> int:
        """Both ends included."""
        return int(self.scalars.integers(low, high + 1))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def between(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device) * (high - low) + low

    def smooth(self, channels: int, shape: Sequence[int], extent_mm: Sequence[float], scale_mm: float) -> Tensor:
        """`(channels, *shape)` of about unit variance that changes over `scale_mm`."""
        knots = [round(length / scale_mm) + 2 for length in extent_mm]
        return resize(blur(resize(self.normal(channels, *knots), [2 * n for n in knots]), 0.8) * 2.9, shape)


def edge(distance: Tensor, width: float) -> Tensor:
    """A soft step from 0 to 1 across `width`, centred where `distance` is zero."""
    return torch.sigmoid(distance * (4 / width))
