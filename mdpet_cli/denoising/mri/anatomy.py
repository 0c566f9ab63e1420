"""What the default network is told about each PET voxel: which MRI intensities lie in and around it, and where it is."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from mdpet_cli.denoising.mri.subject import Mri, blur_mm
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.sampling import regrid

N_CLASSES = 16
SCALES_MM = (1.6, 3.5, 9.0)
"""Standard deviations. The network mixes the first two into the scanner's resolution; the last tells brain from scalp."""
_ISLAND_ML = 0.05, 2.2
_ISLAND_CONTRAST = 0.08
_ISLAND_EVEN = 0.2


@dataclass(frozen=True, eq=False)
class Anatomy:
    shares: Tensor
    """`(N_CLASSES, k, j, i)`: how much of each voxel the MRI shows at each intensity."""
    islands: Tensor
    """Where a small, isolated spot of the MRI was filled in with its surroundings."""
    grid: Grid

    @classmethod
    def of(cls, mri: Mri, grid: Grid) -> Anatomy:
        shares = _class_shares(mri, grid)
        return cls(shares, _fill_islands(shares, grid), grid)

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


def _fill_islands(shares: Tensor, grid: Grid) -> Tensor:
    """Hide the MRI's lesions from the network, which would give them the uptake of the tissue that they resemble.

    An island is a small patch, darker or brighter than the even tissue all round it. If the PET shows it as well, it
    comes back as a spot.
    """
    image = torch.tensordot(torch.linspace(0, 1, N_CLASSES, device=shares.device), shares, 1).cpu().numpy()
    islands = np.zeros(grid.shape, bool)
    step = max(grid.spacing_mm)
    margins = [int(3.2 * step / own) + 1 for own in grid.spacing_mm]
    for sign, level in itertools.product((1, -1), np.linspace(0.95, 0.15, 17)):
        labels, _ = ndimage.label(image < level if sign == 1 else image > 1.1 - level)
        volumes_ml = np.bincount(labels.ravel())[1:] * grid.voxel_ml
        boxes = ndimage.find_objects(labels)
        for n in np.flatnonzero((volumes_ml >= _ISLAND_ML[0]) & (volumes_ml <= _ISLAND_ML[1])):
            box = tuple(slice(max(s.start - m, 0), s.stop + m) for s, m in zip(boxes[n], margins, strict=True))
            core = labels[box] == n + 1
            if islands[box][core].any():
                continue
            distance = ndimage.distance_transform_edt(~core, grid.spacing_mm) / step
            spot, shell = distance <= 1.05, (distance > 1.05) & (distance <= 2.3)
            low, around, high = np.quantile(image[box][shell], [0.25, 0.5, 0.75]) if shell.any() else (0, 0, 1)
            contrast = sign * (around - np.quantile(image[box][core], 0.5 - sign / 4))
            if contrast > _ISLAND_CONTRAST and around > 0.3 and high - low < 2 * _ISLAND_EVEN * contrast:
                patch = shares[:, *box]
                typical = shell & (np.abs(image[box] - around) < contrast / 3)
                patch[:, torch.from_numpy(spot)] = patch[:, torch.from_numpy(typical)].mean(1, keepdim=True)
                islands[box] |= spot
    return torch.from_numpy(islands).to(shares.device)
