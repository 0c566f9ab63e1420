"""What the network is told about each PET voxel: which MRI intensities lie in and around it, and where it is."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.denoising.mri.islands import find_islands
from mdpet_cli.denoising.mri.subject import Mri, blur_mm
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.regions import ball
from mdpet_cli.imaging.sampling import regrid

N_CLASSES = 16
SCALES_MM = (1.6, 3.5, 9.0)
"""Standard deviations. The network mixes the first two into the scanner's blur; the last tells brain from scalp."""


@dataclass(frozen=True, eq=False)
class Anatomy:
    shares: Tensor
    """`(N_CLASSES, k, j, i)`: how much of each voxel the MRI shows at each intensity."""
    grid: Grid

    @classmethod
    def of(cls, mri: Mri, grid: Grid) -> Anatomy:
        return cls(_class_shares(mri, grid), grid)

    def features(self, mask: Tensor) -> Tensor:
        """The shares at every scale, with one row for each voxel of `mask`."""
        index = mask.flatten().nonzero()[:, 0]
        columns = self.shares.new_empty(len(SCALES_MM) * N_CLASSES, len(index))
        for column, (scale, share) in zip(columns, itertools.product(SCALES_MM, self.shares), strict=True):
            torch.index_select(blur_mm(share, scale, self.grid).flatten(), 0, index, out=column)
        return columns.T


def _class_shares(mri: Mri, grid: Grid) -> Tensor:
    """Intensities are classed before they are averaged: fluid beside white matter must not pass for grey."""
    shares = mri.values.new_zeros(N_CLASSES, *grid.shape)
    parts = [max(round(step), 1) for step in grid.spacing_mm]
    for offset in itertools.product(*((np.arange(n) + 0.5) / n - 0.5 for n in parts)):
        affine = grid.affine.copy()
        affine[:3, 3] = grid.to_world(np.array(offset))
        place = regrid(mri.values, mri.grid, Grid(grid.shape, affine))[None] * (N_CLASSES - 1)
        lower = place.long().clamp_(0, N_CLASSES - 2)
        upper_share = place - lower
        shares.scatter_add_(0, lower, 1 - upper_share).scatter_add_(0, lower + 1, upper_share)
    return shares.div_(float(np.prod(parts)))


def fill_islands(anatomy: Anatomy, values: Tensor, predicted: Tensor, noise: Tensor) -> int:
    """Replace the islands with the tissue around them, in place, unless the PET's `values` show them as `predicted`.

    `noise` is the standard deviation of a mean over 1 ml. Returns how many were filled.
    """
    shares, grid, n_filled = anatomy.shares, anatomy.grid, 0
    image = torch.tensordot(torch.linspace(0, 1, N_CLASSES, device=shares.device), shares, 1)
    for island in find_islands(image, grid):
        box, distance_mm = ball(grid, grid.to_world(island.centre_mm / grid.spacing_mm), island.radius_mm + 8)
        beyond_mm = image.new_tensor(distance_mm) - island.radius_mm
        alike = (image[box] - island.surroundings).abs() < min(abs(island.contrast) / 3, 0.06)
        core, around = beyond_mm < 0, alike & (beyond_mm > 1) & (beyond_mm < 8)
        if not (core.any() and around.any()):
            continue
        seen, expected = (x[box][core].mean() - x[box][around].mean() for x in (values, predicted))
        if seen / expected > 0.6 and seen.abs() > 3 * noise[box][core].mean() / (core.sum() * grid.voxel_ml).sqrt():
            continue
        patch = shares[:, *box]
        patch.lerp_(patch[:, around].mean(1).view(-1, 1, 1, 1).expand_as(patch), (2.2 - beyond_mm).clamp(0, 1))
        n_filled += 1
    return n_filled
