"""The PET and the MRI as the fits need them: cut to the head, in units of its own brightness, on one device."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from mdpet_cli.errors import InputError
from mdpet_cli.imaging.filters import blur
from mdpet_cli.imaging.grid import AxialView, Box, Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.level import smoothed, tissue_level
from mdpet_cli.imaging.sampling import regrid
from mdpet_cli.imaging.warp import as_tensor

MAX_VOXELS = 24_000_000
MIN_SIZE = 12
MIN_COVERAGE = 0.8
_REACH_MM = 5.0
"""How far past the MRI's field of view the PET still counts as covered."""


def blur_mm(x: Tensor, sigma_mm: float, grid: Grid) -> Tensor:
    return blur(x, [sigma_mm / step for step in grid.spacing_mm])


def quantile(x: Tensor, share: float) -> float:
    """Of at most about 200,000 of the values."""
    return float(x.flatten()[:: x.numel() // 200_000 | 1].quantile(share))


@dataclass(frozen=True, eq=False)
class Pet:
    """The part of a PET that holds its subject, with axial slices first."""

    values: Tensor
    """In units of `level`. Zero where nothing was measured."""
    body: Tensor
    """Measured voxels in or near the subject."""
    grid: Grid
    level: float
    source: Volume
    box: Box

    @classmethod
    def of(cls, source: Volume, device: torch.device) -> Pet:
        view = AxialView.of(source.grid)
        grid, turned = view.grid(source.grid), view.apply(source.values)
        values = as_tensor(np.nan_to_num(turned, posinf=0, neginf=0)).to(device)
        smooth = smoothed(values, grid.spacing_mm)
        level = float(tissue_level(smooth))
        if not level > 0:
            raise InputError("The PET shows no uptake, so there is nothing to denoise.")
        near = (smooth > 0.06 * level).cpu().numpy()
        (box,) = ndimage.find_objects(near.astype(np.uint8))
        grid = grid.crop(box)
        size = " x ".join(map(str, grid.shape[::-1]))
        if min(grid.shape) < MIN_SIZE:
            raise InputError(f"The PET's subject spans {size} voxels, but --mri needs {MIN_SIZE} along each axis.")
        if math.prod(grid.shape) > MAX_VOXELS:
            raise InputError(
                f"The PET's subject spans {size} voxels, but --mri takes {MAX_VOXELS:,} at most. Crop it to the head."
            )
        masked_out = ndimage.binary_opening(turned[box] == 0, np.ones((1, 3, 3)))
        body = torch.from_numpy(near[box] & np.isfinite(turned[box]) & ~masked_out).to(device)
        return cls(values[box] / level, body, grid, level, source, box)

    def restore(self, image: Tensor, mask: Tensor) -> Volume:
        """The source, with `image` in place of the voxels in `mask`."""
        values, chosen = self.source.values.copy(), mask.cpu().numpy()
        AxialView.of(self.source.grid).apply(values)[self.box][chosen] = image.cpu().numpy()[chosen] * self.level
        return Volume(values, self.source.grid, self.source.unit)

    def region(self, mask: Volume, option: str) -> Tensor:
        """The voxels of the subject that lie mostly in a mask on any grid."""
        chosen = as_tensor(np.nan_to_num(mask.values) > 0).to(self.values.device)
        region = (regrid(chosen, mask.grid, self.grid, average=True) >= 0.5) & self.within(mask.grid) & self.body
        if int(region.sum()) < 2:
            raise InputError(f"The {option} mask marks under 2 voxels of the PET's subject. Draw it on the PET.")
        return region

    def within(self, grid: Grid, margin_mm: float = 0.0) -> Tensor:
        """Which voxels lie in the field of view of another grid."""
        to_other = np.linalg.inv(grid.affine) @ self.grid.affine
        k, j, i = (torch.arange(n, device=self.values.device) for n in self.grid.shape)
        inside = torch.ones_like(self.body)
        for (a, b, c, d), n, step in zip(to_other[2::-1].tolist(), grid.shape, grid.spacing_mm, strict=True):
            index = a * i + b * j[:, None] + c * k[:, None, None] + d
            inside &= (index - (n - 1) / 2).abs() <= n / 2 + margin_mm / step
        return inside


@dataclass(frozen=True, eq=False)
class Mri:
    """An MRI with voxels of about 1 mm or more, from 0 in air to 1 in the brightest common tissue."""

    values: Tensor
    grid: Grid

    @classmethod
    def of(cls, source: Volume, device: torch.device) -> Mri:
        if min(source.grid.shape) < MIN_SIZE:
            size = " x ".join(map(str, source.grid.shape[::-1]))
            raise InputError(f"The MRI has {size} voxels, but needs {MIN_SIZE} along each axis. Give a 3D T1 series.")
        values = as_tensor(np.nan_to_num(source.values, posinf=0, neginf=0)).to(device)
        mri = cls(values - quantile(values, 0.02), source.grid).coarser(0.9)
        tissue = mri.values[mri.values > mri.values.mean()]
        if not len(tissue) or not (top := quantile(tissue, 0.97)) > 1e-4 * float(values.abs().max()):
            raise InputError("The MRI is blank: nearly all its voxels have one value. Give the patient's T1 image.")
        return cls((mri.values / top).clamp(0, 1), mri.grid)

    def coarser(self, spacing_mm: float) -> Mri:
        """Averaged along each axis whose voxels are finer than `spacing_mm`."""
        factors = np.maximum(spacing_mm / np.array(self.grid.spacing_mm), 1)
        if factors.max() == 1:
            return self
        k, j, i = np.ceil(self.grid.shape / factors).astype(int).tolist()
        affine = self.grid.affine @ np.diag([*factors[::-1], 1])
        affine[:3, 3] = self.grid.to_world((factors - 1) / 2)
        grid = Grid((k, j, i), affine)
        return Mri(regrid(self.values, self.grid, grid, average=True), grid)

    def moved(self, motion: np.ndarray) -> Mri:
        """The same voxels, with their LPS positions taken through a 4 x 4 matrix."""
        return Mri(self.values, Grid(self.grid.shape, motion @ self.grid.affine))

    def on(self, grid: Grid) -> Tensor:
        coarse = self.coarser(min(grid.spacing_mm))
        return regrid(coarse.values, coarse.grid, grid)


def covered_part(pet: Pet, mri: Mri) -> tuple[Tensor, float]:
    """The voxels that the aligned MRI can guide, and their share of the subject's activity, which must be large."""
    in_view = pet.within(mri.grid, _REACH_MM)
    near_tissue = blur_mm(((mri.on(pet.grid) > 0.15) & in_view).float(), 6.0, pet.grid) > 0.02
    mask = pet.body & in_view & near_tissue
    share = float(pet.values[mask].sum() / pet.values[pet.body].sum())
    if not share >= MIN_COVERAGE:
        raise InputError(
            f"The MRI does not cover the PET's subject: once aligned, it reaches {share:.0%} of the activity, and "
            f"{MIN_COVERAGE:.0%} is needed. Give a whole-head T1 of this patient, or crop the PET to the head."
        )
    return mask, share
