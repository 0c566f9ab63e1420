"""How large the noise of one PET image is, at each place and scale, from what a smooth prediction leaves of it."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.denoising.mri.subject import blur_mm
from mdpet_cli.imaging.filters import along_axes, blur, gaussian_matrix
from mdpet_cli.imaging.grid import Grid

_N_LEVELS = 10
_SIGMA_PER_MAD = 1.4826


class Noise:
    """The spread of a residual is taken as a function of uptake, times a pattern that is the same at every scale."""

    def __init__(self, residual: Tensor, predicted: Tensor, mask: Tensor, grid: Grid) -> None:
        self.predicted, self.mask, self.grid = predicted, mask, grid
        index = mask.flatten().nonzero()[:, 0]
        self.samples = index[:: len(index) // 40_000 | 1]
        fine = (residual - blur(residual, 1.0)) * mask
        energy = (fine / self._by_uptake(fine, predicted)).square().clamp_max(100)
        slices = blur(energy.sum((1, 2), keepdim=True), 0.7) / (blur(mask.sum((1, 2), True).float(), 0.7) + 1e-6) + 1e-3
        regional = blur_mm(energy / slices, 12.0, grid) / (blur_mm(mask.float(), 12.0, grid) + 1e-6)
        self.pattern = slices * regional + 1e-3
        limit = torch.maximum(3 * self.spread(residual, 0), predicted)
        self.clipped = residual.clamp(-limit, limit)
        """The residual without the single bright voxels of low-count OSEM, which would pass for lesions."""

    def spread(self, filtered: Tensor, sigma_mm: float) -> Tensor:
        """The usual size, at each voxel, of the residual after a filter of about this width. Outliers do not count."""
        axes = zip(self.grid.shape, self.grid.spacing_mm, strict=True)
        squares = [gaussian_matrix(n, max(round(sigma_mm / step, 2), 0.1), self.mask.device) ** 2 for n, step in axes]
        pattern = along_axes(self.pattern, [m / m.sum(1).min() for m in squares]).sqrt()  # larger at the image's ends
        return pattern * self._by_uptake(filtered / pattern, blur_mm(self.predicted, sigma_mm, self.grid))

    def _by_uptake(self, image: Tensor, uptake: Tensor) -> Tensor:
        """A robust standard deviation for each tenth of the voxels by uptake, interpolated between them."""
        levels, order = uptake.flatten()[self.samples].sort()
        sizes = image.flatten()[self.samples][order].abs()
        knots = torch.stack([part.mean() for part in levels.chunk(_N_LEVELS)])
        spreads = _SIGMA_PER_MAD * torch.stack([part.median() for part in sizes.chunk(_N_LEVELS)]) + 1e-6
        table = np.linspace(0, float(uptake.max()) + 1e-6, 4096)
        top = float(knots[-1]) + 1e-6
        curve = np.interp(table, knots.cpu().numpy(), spreads.cpu().numpy()) * np.sqrt(np.maximum(table / top, 1))
        return image.new_tensor(curve).take((uptake / table[1]).long())

    def noise_shares(self, residual: Tensor, sigmas_mm: tuple[float, ...]) -> list[float]:
        """For each band between two Gaussians: the most variance that noise can have there, over what is found.

        The finest differences between voxels are nearly all noise. They give its size and its correlation along each
        axis, and reconstruction noise has no more power in coarser bands than white noise so correlated.
        """
        even = residual / (self.pattern * (self.predicted + 0.1)).sqrt()
        finest = even.diff(dim=0).diff(dim=1).diff(dim=2)
        tissue = self.mask & (self.predicted > 0.3)
        inner = tissue[1:, 1:, 1:] & tissue[:-1, :-1, :-1]
        finest = finest * inner
        power = float(finest.square().sum()) + 1e-20
        frequency = (np.arange(256) + 0.5) * np.pi / 256
        difference = 2 - 2 * np.cos(frequency)
        spectra, variance = [], power / max(int(inner.sum()), 1)
        for axis, step in enumerate(self.grid.spacing_mm):
            lag = float((finest * finest.roll(1, axis)).sum()) / power
            choices = np.exp(-np.square(np.linspace(0, 4.0 / step, 200)[:, None] * frequency))
            lags = (choices * difference) @ np.cos(frequency) / (choices @ difference)
            spectra.append(choices[np.abs(lags - lag).argmin()])
            variance /= np.mean(spectra[-1] * difference)

        def covariance(a_mm: float, b_mm: float) -> float:
            axes = zip(spectra, self.grid.spacing_mm, strict=True)
            return math.prod(
                np.mean(s * np.exp(-(a_mm**2 + b_mm**2) / 2 * (frequency / step) ** 2)) for s, step in axes
            )

        shares = []
        for a, b in pairwise(sigmas_mm):
            found = float((blur_mm(even, a, self.grid) - blur_mm(even, b, self.grid))[tissue].square().mean())
            shares.append(variance * (covariance(a, a) - 2 * covariance(a, b) + covariance(b, b)) / (found + 1e-20))
        return shares
