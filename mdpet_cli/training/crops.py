"""Batches of random crops from whole studies. Each depends on the seed and the step alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mdpet_cli.imaging.filters import resize
from mdpet_cli.training.batch import Batch
from mdpet_cli.training.recipe import Stage


class CroppedBatches:
    """Every study comes once in each epoch. Those in one batch have the same number of gates."""

    def __init__(
        self, study: Callable[[int], Batch], gate_counts: Sequence[int], stage: Stage, device: torch.device
    ) -> None:
        """`study(index)` is a batch of one, with `gate_counts[index]` gates."""
        self.study, self.gate_counts, self.stage, self.device = study, gate_counts, stage, device

    def batch(self, step: int, slots: Sequence[int]) -> Batch:
        epoch, place = divmod(step * self.stage.batch, len(self.gate_counts))
        shuffled = np.random.default_rng([self.stage.seed, epoch]).permutation(len(self.gate_counts))
        order = np.roll(shuffled, -place).tolist()
        alike = [index for index in order if self.gate_counts[index] == self.gate_counts[order[0]]]
        crops = [
            crop(
                self.study(alike[slot % len(alike)]),
                self.stage,
                np.random.default_rng([self.stage.seed, step, slot, 5]),
                self.device,
            )
            for slot in slots
        ]
        return Batch(**{name: torch.cat([vars(one)[name] for one in crops]) for name in _tensors(crops[0])})


def _tensors(batch: Batch) -> dict[str, Tensor]:
    return {name: value for name, value in vars(batch).items() if value is not None}


def crop(study: Batch, stage: Stage, rng: np.random.Generator, device: torch.device) -> Batch:
    """The paper's augmentation: enlarge, cut out `stage.shape`, and turn about the body's axis.

    A study that is smaller than the crop is mirrored at its edges.
    """
    extent = [2 * round(n / stage.zoom / 2) for n in stage.shape]
    spare = [n - size for n, size in zip(study.gates.shape[2:], extent, strict=True)]
    start = [2 * int(rng.integers(n // 2 + 1)) if n >= 0 else n // 4 * 2 for n in spare]
    angle = math.radians(rng.uniform(-stage.rotation_deg, stage.rotation_deg))

    def cut(name: str, x: Tensor) -> Tensor:
        if x.ndim < 5:
            return x.to(device)
        step = 2 if name == "fields_mm" else 1
        for axis in range(1 if stage.rotation_deg or stage.zoom > 1 else 3):
            x = _mirrored(x, axis - 3, start[axis] // step, extent[axis] // step)
        x = x.to(device)
        return _turned(x, start, extent, angle, stage) if stage.rotation_deg or stage.zoom > 1 else x

    return replace(study, **{name: cut(name, x) for name, x in _tensors(study).items()})


def _mirrored(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    size = x.shape[axis]
    if 0 <= start <= size - length:
        return x.narrow(axis, start, length)
    index = torch.arange(start, start + length, device=x.device) % (2 * size)
    return x.index_select(axis, torch.minimum(index, 2 * size - 1 - index))


def _turned(slab: Tensor, start: Sequence[int], extent: Sequence[int], angle: float, stage: Stage) -> Tensor:
    """Bicubic within the slices, because linear interpolation would take away much of the noise to be learnt."""
    rows, columns = slab.shape[3:]
    y, x = extent[1:]
    cos, sin = math.cos(angle), math.sin(angle)
    theta = [
        [cos * x / columns, -sin * y / columns, (2 * start[2] + x) / columns - 1],
        [sin * x / rows, cos * y / rows, (2 * start[1] + y) / rows - 1],
    ]
    grid = F.affine_grid(slab.new_tensor([theta]), [1, 1, *stage.shape[1:]], False)
    slices = slab.reshape(-1, 1, rows, columns)
    turned = F.grid_sample(slices, grid.expand(len(slices), -1, -1, -1), "bicubic", "reflection", False)
    return resize(turned.view(*slab.shape[:3], *stage.shape[1:]), stage.shape)
