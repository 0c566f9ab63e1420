"""A PET scanner and its reconstruction: Poisson counts along attenuated lines, and OSEM slice by slice."""

import math
import warnings
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import FWHM_PER_SIGMA, blur
from mdpet_cli.imaging.grid import Spacing
from mdpet_cli.simulation.draws import Draws

_SUBSETS, _VIEWS_PER_SUBSET = 12, 8
_WATER_PER_MM = 0.0096


@dataclass(frozen=True)
class Projector:
    """Sparse matrices between the pixels of a slice and its (line, time-of-flight) bins, one pair per subset."""

    forward: list[Tensor]
    backward: list[Tensor]
    n_timing_bins: int


@lru_cache(24)
def projector(rows: int, columns: int, timing_pixels: int, device: torch.device) -> Projector:
    """Each pixel falls into two radial and two timing bins per view. A `timing_pixels` of 0 means no time of flight."""
    y, x = torch.meshgrid(*(torch.arange(n, device=device) - (n - 1) / 2 for n in (rows, columns)), indexing="ij")
    n_radial = math.ceil(math.hypot(rows, columns)) + 2
    n_timing = math.ceil(n_radial / timing_pixels) + 2 if timing_pixels else 1
    views, pair = torch.arange(_VIEWS_PER_SUBSET, device=device), torch.arange(2, device=device)
    forward, backward = [], []
    for subset in range(_SUBSETS):
        angle = (views * _SUBSETS + subset * 5 % _SUBSETS + 0.5) * math.pi / (_SUBSETS * _VIEWS_PER_SUBSET)
        radial = (x.reshape(-1, 1) * angle.cos() + y.reshape(-1, 1) * angle.sin() + (n_radial - 1) / 2)[..., None]
        bins = views[:, None] * n_radial + radial.long() + pair
        weights = 1 - (radial.frac() - pair).abs()
        if timing_pixels:
            along = (y.reshape(-1, 1) * angle.cos() - x.reshape(-1, 1) * angle.sin()) / timing_pixels
            along = (along + (n_timing - 1) / 2)[..., None, None]
            bins = bins[..., None] * n_timing + along.long() + pair
            weights = weights[..., None] * (1 - (along.frac() - pair).abs())
        pixels = torch.arange(rows * columns, device=device).repeat_interleave(bins[0].numel())
        bins, weights, n_bins = bins.flatten(), weights.flatten(), _VIEWS_PER_SUBSET * n_radial * n_timing
        backward.append(_sparse(pixels, bins, weights, (rows * columns, n_bins)))
        bins, order = bins.sort(stable=True)
        forward.append(_sparse(bins, pixels[order], weights[order], (n_bins, rows * columns)))
    return Projector(forward, backward, n_timing)


def _sparse(sorted_rows: Tensor, columns: Tensor, values: Tensor, size: tuple[int, int]) -> Tensor:
    starts = torch.searchsorted(sorted_rows, torch.arange(size[0] + 1, device=values.device))
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        return torch.sparse_csr_tensor(starts.int(), columns.int(), values, size)


class Scanner:
    """A random scanner and protocol for one study."""

    def __init__(self, draw: Draws, spacing_mm: Spacing, density: Tensor) -> None:
        self.draw, self.spacing_mm, self.shape = draw, spacing_mm, density.shape
        timing_mm = draw.uniform(25, 80) if draw.chance(0.7) else math.inf
        timing_pixels = min((6, 12, 24), key=lambda n: abs(n * spacing_mm[2] - timing_mm)) if timing_mm < 99 else 0
        self.projector = projector(*density.shape[1:], timing_pixels, draw.device)
        self.iterations = draw.integer(1, 4) if timing_pixels else draw.integer(2, 5)
        self.background = draw.uniform(0.1, 1.0)
        self.resolution_mm = draw.uniform(3, 6.5), draw.uniform(3.5, 7)
        self.modelled_mm = self.resolution_mm[1] * draw.uniform(0.5, 1) if draw.chance(0.25) else 0.0
        filtered = draw.uniform(2, 8) if draw.chance(0.5) else 0.0
        self.filter_mm = (filtered * draw.uniform(0.3, 1.1) if draw.chance(0.8) else draw.uniform(0, 5), filtered)
        # Sensitivity falls toward both ends of a bed position, and dips where two positions overlap.
        slices = torch.linspace(-1, 1, len(density), device=draw.device)
        if draw.chance(0.3):
            slices = (slices * draw.uniform(0.6, 2) + draw.uniform(0, 2)) % 2 - 1
        profile = (1 - draw.uniform(0, 0.92) * slices.abs()).clamp_max(draw.uniform(0.6, 1))
        mu = density.flatten(1).T.contiguous() * (_WATER_PER_MM * spacing_mm[2])
        self.efficiency = [
            (torch.exp(-self._by_line(forward @ mu).sum(1, keepdim=True)) * profile)[:, :, None]
            for forward in self.projector.forward
        ]

    def _by_line(self, sinogram: Tensor) -> Tensor:
        return sinogram.unflatten(0, (-1, self.projector.n_timing_bins))

    def _blur(self, images: Tensor, axial_mm: float, in_plane_mm: float) -> Tensor:
        widths = zip((axial_mm, in_plane_mm, in_plane_mm), self.spacing_mm, strict=True)
        return blur(images, [width / FWHM_PER_SIGMA / step for width, step in widths])

    def resolve(self, activity: Tensor) -> Tensor:
        """What the detectors can resolve of a volume."""
        return self._blur(activity, *self.resolution_mm)

    def scan(self, activity: Tensor, counts: Tensor) -> Tensor:
        """Reconstruct resolved volumes `(n, k, j, i)` from `counts` `(n,)` true events each; infinite for no noise."""
        n, depth = activity.shape[:2]

        def to_images(columns: Tensor) -> Tensor:
            return columns.T.reshape(-1, *self.shape)

        def to_columns(images: Tensor) -> Tensor:
            return images.reshape(-1, self.shape[1] * self.shape[2]).T.contiguous()

        def modelled(columns: Tensor) -> Tensor:
            if not self.modelled_mm:
                return columns
            return to_columns(self._blur(to_images(columns), self.modelled_mm, self.modelled_mm))

        def project(forward: Tensor, columns: Tensor) -> Tensor:
            return self._by_line(forward @ columns).unflatten(2, (n, depth))

        matrices = list(zip(self.projector.forward, self.projector.backward, self.efficiency, strict=True))
        columns = to_columns(activity)
        trues = [project(forward, columns).mul_(efficiency) for forward, _, efficiency in matrices]
        flat = trues[0].mean((0, 1, 2)) * (3 * self.background) + 1e-9  # scatter and randoms; a third of the bins count
        per_unit = (counts / (trues[0].sum() * _SUBSETS / n))[:, None]
        noisy, per_unit = per_unit.isfinite(), per_unit.nan_to_num(posinf=1.0)
        steps = []
        for (forward, backward, efficiency), expected in zip(matrices, trues, strict=True):
            expected += flat
            measured = torch.where(noisy, torch.poisson(expected * per_unit, self.draw.generator) / per_unit, expected)
            seen = efficiency.expand(-1, self.projector.n_timing_bins, -1, -1).reshape(-1, depth)
            steps.append(
                (forward, backward, measured, flat / efficiency, modelled(backward @ seen.contiguous())[:, None])
            )

        estimate = torch.ones_like(columns) * columns.mean()
        for forward, backward, measured, background, sensitivity in steps * self.iterations:
            ratio = measured / project(forward, modelled(estimate)).add_(background)
            update = modelled(backward @ ratio.view(-1, n * depth))
            estimate = estimate * (update.unflatten(1, (n, depth)) / sensitivity).flatten(1)
        return self._blur(to_images(estimate), *self.filter_mm)
