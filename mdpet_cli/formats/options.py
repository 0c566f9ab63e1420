"""What a user can tell the readers where the files do not say."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

GateValues = Literal["auto", "concentration", "counts"]
PatientPosition = Literal["HFS", "FFS", "HFP", "FFP"]


@dataclass(frozen=True)
class ReadOptions:
    series: str | None = None
    """DICOM series numbers or UIDs, such as `4`, `3,5,7` or `3-8`."""
    spacing_mm: tuple[float, float, float] | None = None
    """Voxel size as x, y, z, for Interfile and for HDF5 without geometry."""
    patient_position: PatientPosition | None = None
    """For the same formats."""
    durations_s: tuple[float, ...] | None = None
    gates_json: Path | None = None
    """The side file of `mdpet gate`, if it is not beside the images."""
    gate_values: GateValues = "auto"
    """`counts` if each gate is low by its share of the time, `concentration` if it is not."""


DEFAULTS = ReadOptions()
