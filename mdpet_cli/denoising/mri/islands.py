"""Small round lesions in the MRI. The network would give them the uptake of the tissue that they resemble."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from mdpet_cli.denoising.mri.subject import blur_mm
from mdpet_cli.imaging.grid import Grid

_RADII_MM = 2.5, 9.0
_MIN_CONTRAST = 0.08
_ROUNDNESS = 0.62
"""The share of directions in which the edge must lie at about one distance. In the others it may touch the cortex."""
_N_RAYS = 48
_RAY_MM = 13


@dataclass(frozen=True)
class Island:
    centre_mm: np.ndarray
    """Along the array axes, from the first voxel."""
    radius_mm: float
    surroundings: float
    contrast: float


def find_islands(image: Tensor, grid: Grid) -> list[Island]:
    """Patches that are darker or brighter than the tissue around them in nearly every direction.

    Folds of the cortex, sulci and ventricles are sheets and tubes, so rays from inside them run on in many directions.
    """
    candidates = []
    for sigma in 2.0, 3.5:
        around = blur_mm(image, 1.6 * sigma, grid)
        blobs = (blur_mm(image, sigma, grid) - around).abs()
        peaks = blobs == blobs.new_tensor(ndimage.maximum_filter(blobs.cpu().numpy(), 3))
        candidates.append((peaks & (blobs > _MIN_CONTRAST / 6) & (around > 0.35)).nonzero())
    centres = torch.cat(candidates) * image.new_tensor(grid.spacing_mm)

    turn = torch.arange(_N_RAYS // 2, device=image.device) * math.pi * (3 - math.sqrt(5))  # a Fibonacci lattice
    height = torch.linspace(1 / _N_RAYS, 1 - 1 / _N_RAYS, _N_RAYS // 2, device=image.device)
    rays = torch.stack([height, (1 - height**2).sqrt() * turn.cos(), (1 - height**2).sqrt() * turn.sin()], 1)
    rays = torch.cat([rays, -rays])
    steps = rays[:, None] * torch.arange(_RAY_MM + 1, device=image.device)[:, None]
    half_extent = image.new_tensor((np.array(grid.shape) - 1) * grid.spacing_mm / 2)

    for leeway in 0.4, 0.2, 0.0:  # each pass moves the centres to the middle of the edges that it found
        if not len(centres):
            return []
        points = ((centres[:, None, None] + steps) / half_extent - 1).flip(-1)
        profiles = F.grid_sample(image[None, None], points[None], padding_mode="border", align_corners=True)[0, 0]
        inside = profiles[:, :, :2].mean((1, 2))
        profiles -= inside[:, None, None]
        typical = profiles.median(1).values
        contrast = typical.gather(1, typical.abs().argmax(1, keepdim=True))[:, 0]
        profiles = (profiles / contrast[:, None, None]).nan_to_num()  # from 0 inside to 1 outside
        edges = ((0.75 - profiles.cummax(2).values) * 2).clamp(0, 1).sum(2) - 0.5
        radius = edges.median(1).values
        off = edges - radius[:, None]
        within, beyond = (
            profiles[range(len(centres)), :, at.round().clamp(0, _RAY_MM).long()] for at in (radius - 2, radius + 2)
        )
        sharp = (off.abs() < (0.3 * radius[:, None]).clamp_min(1.2)) & (within.abs() < 0.3) & ((beyond - 1).abs() < 0.4)
        roundness = sharp.float().mean(1)
        needed = _ROUNDNESS + 0.2 * (4.5 - radius).clamp(0, 1.5)  # many small features of a normal brain are roundish
        keep = (roundness >= needed - leeway) & (contrast.abs() > _MIN_CONTRAST) & (inside + contrast > 0.45)
        keep &= (radius > _RADII_MM[0]) & (radius < _RADII_MM[1])
        runs_through = (off > 0.5 * radius[:, None]).unflatten(1, (2, -1)).all(1).sum(1)  # both ways, as in a tube
        keep &= runs_through <= 2 + 10 * leeway
        centres = (centres + 3 * (off * (off.abs() < 0.6 * radius[:, None])) @ rays / _N_RAYS)[keep]

    islands: list[Island] = []
    facts = torch.stack([roundness, radius, inside + contrast, contrast], 1)[keep].tolist()
    for (_, size, around, step), centre in sorted(zip(facts, centres.tolist(), strict=True), reverse=True):
        if all(math.dist(centre, other.centre_mm) > other.radius_mm for other in islands):
            islands.append(Island(np.array(centre), size, around, step))
    return islands
