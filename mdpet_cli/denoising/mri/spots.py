"""Focal uptake, or its absence, that the PET shows and the prior does not.

A filter would keep only part of such a spot. Here each is fitted as a soft ellipsoid by least squares, which is unbiased.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage, optimize
from torch import Tensor

from mdpet_cli.denoising.mri.noise import Noise
from mdpet_cli.denoising.mri.subject import blur_mm
from mdpet_cli.imaging.grid import Grid

THRESHOLD = 5.0
"""In standard deviations."""
ISLAND_THRESHOLD = 3.5
"""Where the MRI shows a spot too. There are few such places, so chance gives few false alarms."""
_SIGMAS_MM = 2.5, 4.0, 6.3
_FAINTEST = 0.1
"""Of the tissue level. The air around the head has next to no noise, and no lesions."""
_MAX_PER_ROUND = 40
_APART_MM = 12.0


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


class Spots:
    def __init__(self, values: Tensor, mask: Tensor, islands: Tensor, grid: Grid) -> None:
        self.values, self.mask, self.grid = values, mask, grid
        self.threshold = torch.where(islands, ISLAND_THRESHOLD, THRESHOLD)
        self.found: list[Spot] = []
        self.total = np.zeros(grid.shape, np.float32)

    def image(self) -> Tensor:
        return self.values.new_tensor(self.total)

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
            over = ((score.abs() > self.threshold) & self.mask).cpu().numpy()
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
                reach = np.ceil((2.8 * sigma + 6) / spacing).astype(int)
                box = tuple(slice(max(at - r, 0), at + r + 1) for at, r in zip(top, reach, strict=True))
                white = size * math.sqrt(np.prod(np.maximum(2 * math.sqrt(math.pi) * sigma / spacing, 1)))
                shape = np.array([*centre, *[math.log(1.4 * sigma + 1)] * 3, 2.5])
                spots.append(Spot(box, shape, strength, white, np.zeros_like(self.total[box])))
        return spots

    def _fit(self, spot: Spot, residual: np.ndarray, predicted: np.ndarray, mask: np.ndarray) -> None:
        """A spot may add to the uptake or scale it, as a cold one scales the cortex. The two amounts are linear."""
        self.total[spot.box] -= spot.image
        inside = mask[spot.box]
        position = (np.argwhere(inside) + [s.start for s in spot.box]).T * np.array(self.grid.spacing_mm)[:, None]
        wanted = (residual[spot.box] - self.total[spot.box])[inside] / spot.noise
        uptake, start = predicted[spot.box][inside], spot.shape
        every = slice(None, None, len(wanted) // 8000 | 1)

        def model(shape: np.ndarray, rows: slice) -> np.ndarray:
            squares = np.square((position[:, rows] - shape[:3, None]) * np.exp(-shape[3:6, None])).sum(0)
            bump = np.exp(-np.minimum(squares ** (shape[6] / 2), 30))
            relative = uptake[rows] / (bump @ uptake[rows] / bump.sum() + 0.05)
            basis = np.stack([bump, bump * (relative - bump**2 @ relative / (bump @ bump))])
            amount = bump @ wanted[rows] / (bump @ bump)
            doubt = np.diag([0, 1 / (amount**2 + 1e-9)])  # scaling is about as large as adding, at most
            return np.linalg.solve(basis @ basis.T + doubt, basis @ wanted[rows]) @ basis

        def misfit(shape: np.ndarray) -> np.ndarray:
            roundness, softness = (shape[3:6] - shape[3:6].mean()) / 0.15, (shape[6] - 2.7) / 0.7
            return np.r_[(model(shape, every) - wanted[every]) * math.sqrt(every.step), roundness, softness]

        reach = min((s.stop - s.start) * step for s, step in zip(spot.box, self.grid.spacing_mm, strict=True)) / 2
        lower = np.minimum([*(start[:3] - 5), *[math.log(2.2)] * 3, 2], start - 1e-6)
        upper = np.maximum([*(start[:3] + 5), *[math.log(0.6 * reach)] * 3, 6], start + 1e-6)
        spot.shape = optimize.least_squares(misfit, start, bounds=(lower, upper), ftol=1e-5, max_nfev=8).x
        spot.image[inside] = model(spot.shape, slice(None)) * spot.noise
        self.total[spot.box] += spot.image
