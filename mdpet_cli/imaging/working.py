"""A study as the networks want it, and the way back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.errors import InputError
from mdpet_cli.imaging.grid import AxialView, Box, Grid
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.level import body_box, smoothed, tissue_level
from mdpet_cli.imaging.warp import as_tensor

MIN_EXTENT_MM = 16.0


@dataclass(frozen=True, eq=False)
class WorkingStudy:
    """The gates turned axial, cut to the body, without NaN, and in units of the tissue level. Nothing is resampled."""

    gates: Tensor
    grid: Grid
    weights: Tensor
    level: float
    """The tissue level in the study's units."""
    view: AxialView
    box: Box
    plain_mean: Volume
    """Of the study as it came, NaN included."""

    @classmethod
    def of(cls, study: GatedStudy, device: torch.device) -> WorkingStudy:
        view = AxialView.of(study.grid)
        grid = view.grid(study.grid)
        if min(np.multiply(grid.shape, grid.spacing_mm)) < MIN_EXTENT_MM or min(grid.shape) < 4:
            raise InputError(
                f"The image is {' x '.join(map(str, grid.shape[::-1]))} voxels, which is too thin. "
                f"It needs at least 4 voxels and {MIN_EXTENT_MM:g} mm along each axis."
            )
        weights = as_tensor(study.weights).to(device)
        gates = as_tensor(study.gates).to(device)
        mean = (weights @ gates.flatten(1)).view(study.grid.shape)
        smooth = smoothed(view.apply(mean).nan_to_num(0), grid.spacing_mm)
        peak = float(smooth.max())
        if not 0 < peak < np.inf:
            raise InputError("The image holds no positive uptake. Check that it is a reconstructed PET image.")
        smooth /= peak
        level = float(tissue_level(smooth))
        box = body_box(smooth, level, grid.spacing_mm)
        gates = (view.apply(gates)[:, *box] / (level * peak)).contiguous().nan_to_num_(0)
        return cls(
            gates, grid.crop(box), weights, level * peak, view, box, Volume(mean.cpu().numpy(), study.grid, study.unit)
        )

    def restore(self, image: Tensor) -> Volume:
        """Put an image back on the study's grid and in its units. The air around keeps the gates' plain mean."""
        values = self.plain_mean.values.copy()
        inside = self.view.apply(values)[self.box]
        np.copyto(inside, (image * self.level).cpu().numpy(), where=~np.isnan(inside))
        return Volume(values, self.plain_mean.grid, self.plain_mean.unit)
