"""Regions that can be found from uptake alone: the body, and a uniform place in it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mdpet_cli.imaging.grid import Box, Grid
from mdpet_cli.imaging.images import Volume


def body_threshold(values: np.ndarray) -> float:
    """A level between air and the faintest tissue, which a very hot bladder or injection site does not raise."""
    sample = values[::2, ::2, ::2] if values.size > 10**5 else values
    sample = sample[np.isfinite(sample)].clip(0)
    if not sample.any():
        return 0.0
    ceiling = np.percentile(sample[sample > 0], 90)
    return 0.2 * float(np.median(sample[sample >= 0.999 * sample.clip(0, ceiling).mean()]))


def smooth(values: np.ndarray, grid: Grid, sigma_mm: float) -> np.ndarray:
    """A Gaussian blur over the last three axes."""
    from mdpet_cli.imaging.filters import blur  # late, so that reading a file does not load PyTorch
    from mdpet_cli.imaging.warp import as_tensor

    return blur(as_tensor(values), [sigma_mm / step for step in grid.spacing_mm]).numpy()


def bounding_box(mask: np.ndarray, margins: Sequence[int]) -> Box:
    """The box around a mask that is not empty, widened by a number of voxels along each axis."""
    spans = (np.flatnonzero(mask.any(others)) for others in ((1, 2), (0, 2), (0, 1)))
    k, j, i = (slice(max(span[0] - n, 0), span[-1] + 1 + n) for span, n in zip(spans, margins, strict=True))
    return k, j, i


def dilated(values: np.ndarray) -> np.ndarray:
    """The maximum over 3 x 3 x 3 voxels. SciPy has this, but importing it would cost more than the whole report."""
    for axis in range(3):
        source, values = np.moveaxis(values, axis, 0), values.copy()
        target = np.moveaxis(values, axis, 0)
        np.maximum(target[1:], source[:-1], out=target[1:])
        np.maximum(target[:-1], source[1:], out=target[:-1])
    return values


def index_of(grid: Grid, position_mm: np.ndarray) -> np.ndarray:
    """The array index `(k, j, i)`, not rounded, of an LPS position."""
    return np.linalg.solve(grid.affine[:3, :3], position_mm - grid.affine[:3, 3])[::-1]


def nearest_voxel(grid: Grid, position_mm: np.ndarray) -> tuple[int, ...]:
    return tuple(np.clip(index_of(grid, position_mm).round(), 0, np.array(grid.shape) - 1).astype(int).tolist())


def ball(grid: Grid, position_mm: np.ndarray, radius_mm: float) -> tuple[Box, np.ndarray]:
    """The box around a ball at an LPS position, and the distance of each of its voxels from there in mm."""
    centre, reach, end = index_of(grid, position_mm), radius_mm / np.array(grid.spacing_mm), np.array(grid.shape) - 1
    first, last = np.clip(np.floor(centre - reach), 0, end), np.clip(np.ceil(centre + reach), 0, end)
    k, j, i = (slice(int(a), int(b) + 1) for a, b in zip(first, last, strict=True))
    offsets = ((axis - c) * step for axis, c, step in zip(np.ogrid[k, j, i], centre, grid.spacing_mm, strict=True))
    return (k, j, i), np.sqrt(np.asarray(sum(offset**2 for offset in offsets)))


def find_uniform_place(volume: Volume, body: np.ndarray) -> np.ndarray | None:
    """The LPS position where the brighter half of the body varies least on the scale of organs: mostly the liver."""
    organs = smooth(volume.values, volume.grid, 5.0)
    level = smooth(organs, volume.grid, 10.0)
    usable = body & (level > 0)
    margin = min(round(20 / volume.grid.spacing_mm[0]), (len(body) - 1) // 2)
    usable[:margin] = usable[len(body) - margin :] = False
    if not usable.any():
        return None
    typical = np.median(level[usable])
    usable &= level >= typical
    variation = (
        smooth(np.square((organs - level) / typical), volume.grid, 10.0)[usable] / (level[usable] / typical) ** 2
    )
    return volume.grid.to_world(np.argwhere(usable)[variation.argmin()])
