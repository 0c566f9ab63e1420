"""Images with their meaning attached."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mdpet_cli.imaging.grid import Grid


@dataclass(frozen=True, eq=False)
class Volume:
    """One image: float32 `values` of shape `grid.shape`."""

    values: np.ndarray
    grid: Grid
    unit: str = ""


@dataclass(frozen=True)
class DicomOrigin:
    """What a derived series needs from its source. It names the patient, so it goes into no report."""

    header: bytes = field(repr=False)
    """A DICOM file without pixels that holds what all slices share."""
    slices: list[dict[str, str]] = field(repr=False)
    """The timing of each slice, by DICOM keyword."""
    gates: list[dict[str, Any]] = field(repr=False)
    """For each gate: `series`, `sop_class`, `trigger_ms`, and for each slice its `instances` and `frames`."""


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
    counts: tuple[float, ...] | None = None
    shares: tuple[float, ...] | None = None
    """The share of the scan time that each gate has been divided by, if any has."""
    suv_factors: np.ndarray | None = None
    """One per slice: values times this are body-weight SUV. They differ only where decay is not corrected."""
    dose_bq: float | None = None
    """The injected activity that the values stand for, which thinning lowers."""
    patient_key: str = ""
    """A hash that is the same for all studies known to be of one patient."""
    inputs: tuple[dict[str, Any], ...] = ()
    """`format`, `sha256`, `n_files` and `n_volumes` of each file or series that was read."""
    notes: tuple[str, ...] = ()
    """What was assumed or applied while reading. Never holds a file name or free text from a header."""
    dicom: DicomOrigin | None = None

    @property
    def n_gates(self) -> int:
        return len(self.gates)

    @property
    def weights(self) -> np.ndarray:
        """Each gate's share of the counts, which sums to 1."""
        # Some scanners give every gate the duration of the whole scan. Then only the counts tell them apart.
        telling = (amounts for amounts in (self.durations_s, self.counts) if amounts and len(set(amounts)) > 1)
        amounts = np.array(next(telling, [1.0] * self.n_gates))
        return amounts / amounts.sum()

    @property
    def suv_factor(self) -> float | None:
        """The factor to body-weight SUV, where one serves for all slices."""
        if self.suv_factors is None or np.ptp(self.suv_factors) > 1e-6 * self.suv_factors.max():
            return None
        return float(self.suv_factors[0])

    def volume(self, index: int) -> Volume:
        """The gate at `index` (from 0), without a copy."""
        return Volume(self.gates[index], self.grid, self.unit)

    def mean(self) -> Volume:
        """The weighted mean of the gates as they lie: the image without motion correction."""
        return Volume(np.tensordot(self.weights.astype(np.float32), self.gates, 1), self.grid, self.unit)
