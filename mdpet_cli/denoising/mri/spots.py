"""Focal uptake, or its absence, that the PET shows and the prior does not.

A filter would keep only part of such a spot. Here each is fitted as a soft ellipsoid, which does not shrink it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage, optimize
from torch import Tensor

from mdpet_cli.denoising.mri.noise import Noise
from mdpet_cli.denoising.mri.subject import blur_mm
from mdpet_cli.imaging.grid import Grid

THRESHOLD = 5.0
"""In standard deviations."""
_SIGMAS_MM = 2.5, 4.0, 6.3
_FAINTEST = 0.1
"""Of the tissue level. The air around the head has next to no noise, and no lesions."""
_MAX_PER_ROUND = 40
_APART_MM = 12.0
_CORE = 0.35
"""Of a spot's height. For a blurred ball, this is about where the ball ends."""


@dataclass
class Spot:
    box: tuple[slice, ...]
    shape: np.ndarray
    """The centre along the array axes in mm, the logarithms of three radii in mm, and the steepness of the edge."""
    score: float
    """Standard deviations from the prior: positive for a hot spot."""
    noise: float
    """The white noise per voxel that would disturb this spot's fit as much as the real noise does."""
    image: np.ndarray
    reach_mm: float
    """Half the width of `box`, unless the image ends sooner."""


class Spots:
    """The spots found so far in one PET, and their sum."""

    def __init__(self, values: Tensor, mask: Tensor, grid: Grid) -> None:
        self.values, self.mask, self.grid = values, mask, grid
        self.found: list[Spot] = []
        self.total = np.zeros(grid.shape, np.float32)

    def image(self) -> Tensor:
        return self.values.new_tensor(self.total)

    def extent(self) -> Tensor:
        """1 within the spots, fading to 0 around them."""
        extent = np.zeros_like(self.total)
        for spot in self.found:
            part = extent[spot.box]
            part[:] = (self._outline(spot) / _CORE).clip(part, 1)
        return self.values.new_tensor(extent)

    def match_means(self, image: Tensor) -> Tensor:
        """Give the core of each spot the mean that it has in the PET, which is what a reader will measure."""
        image = image.clone()
        for spot in reversed(self.found):  # where they overlap, the strongest has the last word
            bump = image.new_tensor(self._outline(spot))
            if (core := (bump > _CORE) & self.mask[spot.box]).any():
                image[spot.box] += bump * (self.values[spot.box] - image[spot.box])[core].sum() / bump[core].sum()
        return image.clamp_min_(0)

    def _outline(self, spot: Spot) -> np.ndarray:
        return _bump(spot.shape, self._positions(spot)).reshape(spot.image.shape)

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "lps_mm": self.grid.to_world(spot.shape[:3] / self.grid.spacing_mm).round(1).tolist(),
                "standard_deviations": round(spot.score, 1),
            }
            for spot in sorted(self.found, key=lambda spot: -abs(spot.score))
        ]

    def update(self, predicted: Tensor, rounds: int) -> None:
        """Fit the known spots again beside this prediction, and look for more."""
        residual, plain, mask = (t.cpu().numpy() for t in (self.values - predicted, predicted, self.mask))
        for spot in self.found:
            self._fit(spot, residual, plain, mask)
        for _ in range(rounds):
            if not (new := self._search((predicted + self.image()).clamp_min(0))):
                break
            for spot in new:
                self._fit(spot, residual, plain, mask)
            self.found += new

    def _search(self, predicted: Tensor) -> list[Spot]:
        residual = (self.values - predicted) * self.mask
        noise = Noise(residual, predicted, self.mask, self.grid)
        peaks = []
        for sigma in _SIGMAS_MM:
            excess = blur_mm(noise.clipped, sigma, self.grid) - blur_mm(noise.clipped, 3 * sigma + 3, self.grid)
            spread = noise.spread(excess, sigma).clamp_min(_FAINTEST / THRESHOLD)
            score = excess / spread
            over = ((score.abs() > THRESHOLD) & self.mask).cpu().numpy()
            if over.any():
                scores, spreads = score.cpu().numpy(), spread.cpu().numpy()
                labels, _ = ndimage.label(over)
                index = np.argwhere(over)[np.argsort(-np.abs(scores[over]), kind="stable")]
                tops = index[np.unique(labels[*index.T], return_index=True)[1]]
                peaks += [(float(scores[*top]), float(spreads[*top]), sigma, top) for top in tops]

        spacing = np.array(self.grid.spacing_mm)
        spots: list[Spot] = []
        for strength, size, sigma, top in sorted(peaks, key=lambda peak: -abs(peak[0])):
            centre = top * spacing
            if len(spots) < _MAX_PER_ROUND and all(math.dist(centre, s.shape[:3]) > _APART_MM for s in spots):
                reach_mm = 2.8 * sigma + 8
                reach = (reach_mm / spacing).astype(int)
                box = tuple(slice(max(at - r, 0), at + r + 1) for at, r in zip(top, reach, strict=True))
                white = size * math.sqrt(np.prod(np.maximum(2 * math.sqrt(math.pi) * sigma / spacing, 1)))
                shape = np.array([*centre, *[math.log(1.4 * sigma + 1)] * 3, 2.5])
                spots.append(Spot(box, shape, strength, white, np.zeros_like(self.total[box]), reach_mm))
        return spots

    def _positions(self, spot: Spot) -> np.ndarray:
        index = np.indices(spot.image.shape).reshape(3, -1).T + np.array([part.start for part in spot.box])
        return np.ascontiguousarray((index * self.grid.spacing_mm).T)

    def _fit(self, spot: Spot, residual: np.ndarray, predicted: np.ndarray, mask: np.ndarray) -> None:
        """Three amounts are linear: what the spot adds, how it scales the anatomy (as a cold one does the cortex),
        and a halo that undoes the prior's broad attempt at it.
        """
        self.total[spot.box] -= spot.image
        inside = mask[spot.box]
        position = self._positions(spot)[:, inside.ravel()]
        wanted = (residual[spot.box] - self.total[spot.box])[inside] / spot.noise
        uptake, start = predicted[spot.box][inside], spot.shape
        outward: np.ndarray = np.linalg.norm(position - start[:3, None], axis=0) / spot.reach_mm
        halo = np.cos(outward.clip(max=1) ** 2 * np.pi / 2) ** 2
        every = slice(None, None, len(wanted) // 2500 | 1)

        def model(shape: np.ndarray, rows: slice) -> np.ndarray:
            bump = _bump(shape, position[:, rows])
            relative = uptake[rows] / (bump @ uptake[rows] / bump.sum() + 0.05)
            basis = np.stack([bump, bump * (relative - bump**2 @ relative / (bump @ bump)), halo[rows]])
            amount = bump @ wanted[rows] / (bump @ bump)
            doubt = np.diag([1e-9, 1, 16]) / (amount**2 + 1e-9)  # the last two are seldom larger than this
            return np.linalg.solve(basis @ basis.T + doubt, basis @ wanted[rows]) @ basis

        def misfit(shape: np.ndarray) -> np.ndarray:
            """The ellipsoid is held near a ball, and its edge near a scanner's blur."""
            roundness, softness = (
                (shape[3:6] - shape[3:6].mean()) / 0.15,
                (shape[6] - 1.2 - np.exp(shape[3:6].mean()) / 3.5) / 0.7,
            )
            return np.r_[(model(shape, every) - wanted[every]) * math.sqrt(every.step), roundness, softness]

        lower = np.minimum([*(start[:3] - 5), *[math.log(2.2)] * 3, 2], start - 1e-6)
        upper = np.maximum([*(start[:3] + 5), *[math.log(0.55 * spot.reach_mm)] * 3, 6], start + 1e-6)
        spot.shape = optimize.least_squares(misfit, start, bounds=(lower, upper), ftol=1e-5, max_nfev=6).x
        spot.image[inside] = model(spot.shape, slice(None)) * spot.noise
        self.total[spot.box] += spot.image


def _bump(shape: np.ndarray, position_mm: np.ndarray) -> np.ndarray:
    squares = np.square((position_mm - shape[:3, None]) * np.exp(-shape[3:6, None])).sum(0)
    return np.exp(-np.minimum(squares ** (shape[6] / 2), 30))
