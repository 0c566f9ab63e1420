"""Find focal uptake, and measure it as a reader of PET would."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mdpet_cli.imaging.grid import Grid, Spacing
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.regions import ball, bounding_box, dilated, smooth

PEAK_RADIUS_MM = 6.2035
"""Of a sphere of 1 ml."""
_SEARCH_MM = 8.0
_ORGAN_MM = 80.0
_END_MM = 12.0
"""End slices are the noisiest, and what is hot there is cut off."""
_SURROUNDINGS_MM = 32.0


@dataclass(frozen=True)
class Uptake:
    maximum: float
    peak: float
    """The highest mean in a sphere of 1 ml."""
    volume_ml: float | None
    """Above half-way from the surroundings to the peak. None if that region merges with its surroundings."""


def find_hot_spots(volume: Volume, body: np.ndarray, limit: int = 12) -> np.ndarray:
    """LPS positions `(n, 3)` of the hottest separate maxima that stand out from their surroundings, hottest first."""
    near, around = smooth(volume.values, volume.grid, 3.0), smooth(volume.values, volume.grid, 14.0)
    is_peak = body & (near == dilated(dilated(near))) & (near > 1.4 * around)
    margin = math.ceil(_END_MM / volume.grid.spacing_mm[0])
    is_peak[:margin] = is_peak[-margin:] = False
    candidates = np.argwhere(is_peak)[np.argsort(-near[is_peak], kind="stable")]
    spots: list[np.ndarray] = []
    taken = np.zeros(near.shape, bool)  # so that one heart or kidney does not fill the list
    for candidate in candidates[:200]:
        lines = (np.linspace(candidate, hotter, 32).round().astype(int) for hotter in spots)
        if not taken[*candidate] and all(near[*line.T].min() < 0.7 * near[*candidate] for line in lines):
            spots.append(candidate)
            box, _ = ball(volume.grid, volume.grid.to_world(candidate), _ORGAN_MM)
            level = near[*candidate] - 0.65 * (near[*candidate] - np.percentile(near[box], 75))
            taken[box] |= _connected(near[box] >= level, tuple(candidate - [part.start for part in box]))
        if len(spots) == limit:
            break
    return volume.grid.to_world(np.reshape(spots, (-1, 3)))


def measure_spot(volume: Volume, position_mm: np.ndarray) -> Uptake:
    """The uptake of the spot whose hottest part is within 8 mm of an LPS position."""
    box, distance = ball(volume.grid, position_mm, _SURROUNDINGS_MM)
    values = np.nan_to_num(volume.values[box])
    search = distance <= max(_SEARCH_MM, distance.min())
    peak = highest_sphere_mean(values, search, volume.grid)
    hottest = np.unravel_index(np.where(search, values, -np.inf).argmax(), values.shape)
    outer = distance > min(0.8 * _SURROUNDINGS_MM, 0.8 * distance.max())
    beyond = distance >= _SURROUNDINGS_MM
    spot = _connected(values >= (peak + np.median(values[outer])) / 2, hottest, beyond)
    is_closed = spot.any() and not spot[beyond].any()
    return Uptake(float(values[hottest]), peak, float(spot.sum() * volume.grid.voxel_ml) if is_closed else None)


def _connected(mask: np.ndarray, seed: tuple, stop_at: np.ndarray | bool = False) -> np.ndarray:
    """The part of `mask` that is joined to the voxel `seed`, or as much as was found on reaching `stop_at`."""
    region, count = np.zeros_like(mask), 0
    region[seed] = mask[seed]
    while np.count_nonzero(region) > count and not (region & stop_at).any():
        region, count = dilated(region) & mask, int(np.count_nonzero(region))
    return region


def highest_sphere_mean(values: np.ndarray, centres: np.ndarray, grid: Grid) -> float:
    """SUVpeak's rule: the highest mean in a 1 ml sphere around any voxel of the mask `centres`."""
    kernel = _sphere_weights(grid.spacing_mm)
    margins = [n // 2 for n in kernel.shape]
    box = bounding_box(centres, margins)
    padded = np.pad(np.nan_to_num(values[box]), [(n, n) for n in margins], "edge")
    windows, where = sliding_window_view(padded, kernel.shape), np.argwhere(centres[box])
    parts = np.array_split(where, 1 + len(where) * kernel.size // 2**22)
    return max(float(np.tensordot(windows[*part.T], kernel, 3).max()) for part in parts)


@lru_cache(8)
def _sphere_weights(spacing_mm: Spacing, fine: int = 7) -> np.ndarray:
    """Each voxel weighs as much as it overlaps the sphere, so the volume is 1 ml at any voxel size."""
    sizes = [2 * round(PEAK_RADIUS_MM / step) + 1 for step in spacing_mm]
    axes = [((np.arange(n * fine) + 0.5) / fine - n / 2) * step for n, step in zip(sizes, spacing_mm, strict=True)]
    inside = sum(axis**2 for axis in np.ix_(*axes)) <= PEAK_RADIUS_MM**2
    weights = np.reshape(inside, (sizes[0], fine, sizes[1], fine, sizes[2], fine)).sum((1, 3, 5))
    return weights / weights.sum()
