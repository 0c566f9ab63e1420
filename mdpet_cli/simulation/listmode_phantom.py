"""A torso whose organs slide along the axis inside a still body wall, and the events that a scanner records from it.

Coordinates are in millimetres from the scanner's centre, for a patient lying head first and supine: x to the patient's
left, y to the back, z to the feet. Events are line integrals: there is no attenuation, scatter, decay or detector gap.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

RINGS, RING_MM, VIEWS, RADIAL_BINS, RADIUS_MM = 64, 4.0625, 252, 344, 335.0
MAX_RING_DIFFERENCE = 5
"""All the events fit in one segment of span 11, which reconstructs in seconds."""
RESOLUTION_MM = 4.0
RING_DIFFERENCES = np.array([0, *(sign * size for size in range(1, MAX_RING_DIFFERENCE + 1) for sign in (-1, 1))])
SEGMENT_SIZES = RINGS - np.abs(RING_DIFFERENCES)
N_BINS = int(SEGMENT_SIZES.sum()) * VIEWS * RADIAL_BINS


@dataclass(frozen=True)
class Organ:
    """An ellipsoid at end-expiration. `uptake` is in units of the lung's."""

    centre_mm: tuple[float, float, float]
    radii_mm: tuple[float, float, float]
    uptake: int


LUNG, SOFT_TISSUE = 1, 3
ORGANS = {
    "liver": Organ((-50, 0, 45), (70, 62, 60), 8),
    "spleen": Organ((85, 25, 40), (28, 28, 40), 6),
    "heart": Organ((35, -25, -35), (38, 34, 34), 10),
    "lesion": Organ((-56, 10, -44), (8, 8, 8), 40),
}
_BODY_MM, _CAVITY_MM, _DIAPHRAGM_MM = (150, 105), (132, 88), 10
_VOXEL_MM, _HALF_LENGTH_MM = 2, 200


@cache
def _sources() -> np.ndarray:
    """Rows of (x, y, z, moves) for voxels, each as many times as its uptake, so that a uniform pick is an emission."""
    axes = [np.arange(1 - half, half, _VOXEL_MM) for half in (_BODY_MM[0], _BODY_MM[1] + 1, _HALF_LENGTH_MM)]
    x, y, z = grid = np.meshgrid(*axes, indexing="ij", sparse=True)
    body, cavity = ((x / a) ** 2 + (y / b) ** 2 <= 1 for a, b in (_BODY_MM, _CAVITY_MM))
    uptake = np.where(cavity & (z < _DIAPHRAGM_MM), LUNG, SOFT_TISSUE * body).astype(np.uint8)
    for organ in ORGANS.values():
        distance = sum(((a - c) / r) ** 2 for a, c, r in zip(grid, organ.centre_mm, organ.radii_mm, strict=True))
        uptake[(distance <= 1) & cavity] = organ.uptake
    voxels = np.stack(np.broadcast_arrays(*(part.astype(np.int16) for part in (x, y, z, cavity))), axis=-1)
    return np.repeat(voxels.reshape(-1, 4), uptake.ravel(), axis=0)


@cache
def detected_share() -> float:
    """The share of emissions that become events at end-expiration."""
    return float(np.mean(detect(np.zeros(200_000, np.float32), np.random.default_rng(0)) >= 0))


def detect(displacement_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The bin address of one emission for each displacement of the organs, or -1 where it goes unseen."""
    n, sources = len(displacement_mm), _sources()
    x, y, z, moves = sources.take(rng.integers(len(sources), size=n), axis=0).T
    blur = rng.standard_normal((2, n), np.float32) * np.float32(RESOLUTION_MM / 2.355)
    view, segment = rng.integers(VIEWS, size=n, dtype=np.int32), rng.integers(len(SEGMENT_SIZES), size=n)
    angle = view.astype(np.float32) * np.float32(np.pi / VIEWS)
    cos, sin = np.cos(angle), np.sin(angle)
    across, along = x * cos + y * sin + blur[0], x * sin - y * cos
    half_chord = np.sqrt(RADIUS_MM**2 - across**2)
    difference = RING_DIFFERENCES.astype(np.float32)[segment]
    middle = (z + moves * displacement_mm + blur[1]) / RING_MM + along * difference / (2 * half_chord)
    plane = np.rint(middle + (RINGS - 1 - np.abs(difference)) / 2).astype(np.int32)
    radial = np.rint(np.arcsin(across / RADIUS_MM) * (2 * VIEWS / np.pi)).astype(np.int32) + RADIAL_BINS // 2
    # Outer bins are narrower. Evening that out makes each bin a plain line integral, which needs no normalisation.
    seen = (plane >= 0) & (plane < SEGMENT_SIZES[segment]) & (rng.random(n, np.float32) * half_chord < 0.88 * RADIUS_MM)
    plane += (np.cumsum(SEGMENT_SIZES) - SEGMENT_SIZES)[segment]
    return np.where(seen, radial + RADIAL_BINS * (view + VIEWS * plane), -1)
