"""Find focal uptake, and measure it as a reader of PET would."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from mdpet_cli.imaging.grid import Grid, Spacing
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.regions import ball, smooth

PEAK_RADIUS_MM = 6.2035
"""Of a sphere of 1 ml."""
_SEARCH_MM = 8.0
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
    is_peak = body & (near == ndimage.maximum_filter(near, 5)) & (near > 1.4 * around)
    margin = math.ceil(_END_MM / volume.grid.spacing_mm[0])
    is_peak[:margin] = is_peak[-margin:] = False
    candidates = np.argwhere(is_peak)[np.argsort(-near[is_peak], kind="stable")]
    spots: list[np.ndarray] = []
    for candidate in candidates[:200]:
        lines = (np.linspace(candidate, hotter, 32).round().astype(int) for hotter in spots)
        if all(near[*line.T].min() < 0.7 * near[*candidate] for line in lines):
            spots.append(candidate)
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
    regions, _ = ndimage.label(values >= (peak + np.median(values[outer])) / 2)
    spot = regions == regions[hottest]
    closed = regions[hottest] > 0 and distance[spot].max() < _SURROUNDINGS_MM
    return Uptake(float(values[hottest]), peak, float(spot.sum() * volume.grid.voxel_ml) if closed else None)


def highest_sphere_mean(values: np.ndarray, centres: np.ndarray, grid: Grid) -> float:
    """SUVpeak's rule: the highest mean in a 1 ml sphere around any voxel of the mask `centres`."""
    kernel = _sphere_weights(grid.spacing_mm)
    (box,) = ndimage.find_objects(centres.astype(np.uint8))
    box = tuple(slice(max(s.start - n // 2, 0), s.stop + n // 2) for s, n in zip(box, kernel.shape, strict=True))
    return float(ndimage.correlate(np.nan_to_num(values[box]), kernel, mode="nearest")[centres[box]].max())


@lru_cache(8)
def _sphere_weights(spacing_mm: Spacing, fine: int = 7) -> np.ndarray:
    """Each voxel weighs as much as it overlaps the sphere, so the volume is 1 ml at any voxel size."""
    sizes = [2 * round(PEAK_RADIUS_MM / step) + 1 for step in spacing_mm]
    axes = [((np.arange(n * fine) + 0.5) / fine - n / 2) * step for n, step in zip(sizes, spacing_mm, strict=True)]
    inside = sum(axis**2 for axis in np.ix_(*axes)) <= PEAK_RADIUS_MM**2
    weights = np.reshape(inside, (sizes[0], fine, sizes[1], fine, sizes[2], fine)).sum((1, 3, 5))
    return weights / weights.sum()
