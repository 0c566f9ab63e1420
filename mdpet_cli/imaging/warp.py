"""Moving images with a `MotionField`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.sampling import inverse_shift, jacobian, regrid, sample, sample_cubic

type Interpolation = Literal["cubic", "linear", "nearest"]

_SLAB_VOXELS = {"cpu": 3_000_000, "cuda": 60_000_000}


def as_tensor(array: np.ndarray) -> Tensor:
    """A float32 tensor that shares the array's memory where it can."""
    return torch.from_numpy(np.require(array, np.float32, ["C", "W"]))


def resample(volume: Volume, grid: Grid) -> Volume:
    """The same image on another grid, trilinearly, with its edge values continued outward."""
    return Volume(regrid(as_tensor(volume.values), volume.grid, grid, average=True).numpy(), grid, volume.unit)


def field_on(motion: MotionField, grid: Grid, index: int) -> np.ndarray:
    """The vectors of gate `index` (from 0) on any grid: `(3, *grid.shape)`, LPS mm."""
    return regrid(as_tensor(motion.vectors_mm[index]), motion.grid, grid).numpy()


def in_voxels(vectors_mm: Tensor, grid: Grid) -> Tensor:
    """LPS vectors `(n, 3, ...)` as steps along the i, j and k axes of `grid`."""
    return _transform(vectors_mm, np.linalg.inv(grid.affine[:3, :3]))


def _transform(vectors: Tensor, matrix: np.ndarray) -> Tensor:
    return (as_tensor(matrix).to(vectors.device) @ vectors.flatten(2)).view_as(vectors)


def slab_depth(images: Tensor) -> int:
    """How many slices of `(n, 1, k, j, i)` to work on at a time: a multiple of four that bounds the memory."""
    return max(8, _SLAB_VOXELS[images.device.type] // images[:, :, 0].numel() // 4 * 4)


def warped_slabs(
    images: Tensor, grid: Grid, vectors_mm: Tensor, field_grid: Grid, interpolation: Interpolation = "cubic"
) -> Iterator[Tensor]:
    """Move `images` `(n, 1, *grid.shape)` by their fields, `slab_depth` slices at a time."""
    shifts = in_voxels(vectors_mm, grid)
    depth = slab_depth(images)
    for start in range(0, grid.shape[0], depth):
        first, last = max(start - 1, 0), min(start + depth + 1, grid.shape[0])  # cubic needs one neighbour each way
        shift = regrid(shifts, field_grid, grid.crop((slice(first, last), slice(None), slice(None))))
        if interpolation == "cubic":
            slab = sample_cubic(images, shift, first)
        else:
            slab = sample(images, shift, "bilinear" if interpolation == "linear" else "nearest", first)
        yield slab[:, :, start - first : start - first + depth]


def warp_volume(volume: Volume, motion: MotionField, index: int, interpolation: Interpolation = "cubic") -> Volume:
    """Bring an image of gate `index` (from 0) to the reference gate's position, on the image's own grid."""
    outside = np.isnan(volume.values)
    image, vectors = as_tensor(np.where(outside, 0, volume.values)), as_tensor(motion.vectors_mm[index, None])
    slabs = warped_slabs(image[None, None], volume.grid, vectors, motion.grid, interpolation)
    values = torch.cat(list(slabs), 2)[0, 0].numpy()
    values[outside] = np.nan
    return replace(volume, values=values)


def invert(motion: MotionField) -> MotionField:
    """The fields from each gate into the reference, which carry a reference image to that gate's position."""
    shifts = inverse_shift(in_voxels(as_tensor(motion.vectors_mm), motion.grid), iterations=20)
    return replace(motion, vectors_mm=_transform(shifts, motion.grid.affine[:3, :3]).numpy())


def jacobian_determinant(motion: MotionField) -> np.ndarray:
    """The local change of volume, `(n_gates, *motion.grid.shape)`. A field folds where it is not positive."""
    return np.stack([jacobian(in_voxels(as_tensor(v[None]), motion.grid))[0].numpy() for v in motion.vectors_mm])
