"""Images with their meaning attached."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mdpet_cli.imaging.grid import Grid


@dataclass(frozen=True, eq=False)
class Volume:
    """One image: float32 `values` of shape `grid.shape`."""

    values: np.ndarray
    grid: Grid
    unit: str = ""


@dataclass(frozen=True, eq=False)
class GatedStudy:
    """Reconstructed gates on one grid and one scale. A static image is a study with one gate."""

    gates: np.ndarray
    """float32, `(n_gates, *grid.shape)`. NaN marks voxels outside the field of view."""
    grid: Grid
    unit: str = ""
    durations_s: tuple[float, ...] | None = None
    high_dose: np.ndarray | None = None
    """Partners of `gates` with more counts, on the same scale, for training."""

    @property
    def n_gates(self) -> int:
        return len(self.gates)

    @property
    def weights(self) -> np.ndarray:
        """Each gate's share of the counts, which sums to 1."""
        durations = np.array(self.durations_s or [1.0] * self.n_gates)
        return durations / durations.sum()
