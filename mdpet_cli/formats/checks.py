"""What must hold for a set of images to be the gates of one scan."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.formats.source import MAX_GATES, Source, check_size, describe_grid
from mdpet_cli.imaging.grid import AxialView
from mdpet_cli.imaging.images import GatedStudy
from mdpet_cli.imaging.regions import body_threshold

GRID_TOLERANCE_MM = 0.2


def check_agreement(sources: Sequence[Source], *, as_partners: bool = False) -> None:
    """One patient, one grid and one unit, within the size limits."""
    first, n_gates = sources[0], sum(source.n_volumes for source in sources)
    if not as_partners:
        if n_gates > MAX_GATES:
            raise InputError(f"The input holds {n_gates} volumes, but at most {MAX_GATES} gates are supported.")
        check_size(first.name, first.grid.shape, n_gates)
    with_unit = next((source for source in sources if source.unit), first)
    for source in sources[1:]:
        if source.dicom and first.dicom and source.patient_key != first.patient_key:
            raise InputError(f"{first.name} and {source.name} are of two patients. Give the images of one.")
        if source.n_volumes > 1 and not as_partners:
            raise InputError(f"{source.name} holds {source.n_volumes} gates. Give it alone, or one image per gate.")
        if not source.grid.matches(first.grid, GRID_TOLERANCE_MM):
            raise InputError(f"The gates are on different grids: {_difference(source, first)}. Put all on one grid.")
        if source.unit and source.unit != with_unit.unit:
            raise InputError(
                f"The gates are in different units: {source.name} is in {source.unit} but {with_unit.name} is in "
                f"{with_unit.unit}. Export all in one unit."
            )


def _difference(source: Source, first: Source) -> str:
    if describe_grid(source.grid) != describe_grid(first.grid):
        return f"{source.name} has {describe_grid(source.grid)} but {first.name} has {describe_grid(first.grid)}"
    distance = np.linalg.norm(source.grid.corners_mm - first.grid.corners_mm, axis=1).max()
    return f"the voxels of {source.name} lie up to {distance:.1f} mm from those of {first.name}"


def check_voxels(study: GatedStudy, names: Sequence[str]) -> np.ndarray:
    """Refuse empty gates, infinities and holes in the body. Returns each gate's total."""
    view, totals = AxialView.of(study.grid), []
    for gate, name in zip(study.gates, names, strict=True):
        with np.errstate(invalid="ignore"):
            total = gate.sum(dtype=np.float64)
        if not np.isfinite(total):
            if np.isinf(gate).any():
                raise InputError(f"{name} holds infinite values. Reconstruct or export it again.")
            missing = np.isnan(gate)
            total = gate.sum(dtype=np.float64, where=~missing)
            if total > 0 and (count := _holes_in_body(view.apply(gate), view.apply(missing))):
                raise InputError(
                    f"{name} has {count} NaN voxel{'s' * (count > 1)} inside the body. NaN may only mark what lies "
                    "outside the field of view. Reconstruct or export it again."
                )
        if total <= 0:
            raise InputError(
                f"{name} is empty: its voxels add up to {total:.3g}. Leave it out, or check that it is PET."
            )
        totals.append(total)
    return np.array(totals)


def _holes_in_body(axial: np.ndarray, missing: np.ndarray) -> int:
    """NaN voxels beside tissue, in a region that does not reach the sides or that cuts the volume in two."""
    from scipy import ndimage

    regions, _ = ndimage.label(missing)
    holes = missing & ~np.isin(regions, np.union1d(regions[:, [0, -1]], regions[:, :, [0, -1]]))
    filled = np.flatnonzero(~missing.all((1, 2)))
    holes[np.setdiff1d(np.arange(filled[0], filled[-1]), filled)] = True
    if not holes.any():
        return 0
    beside_tissue = holes & ndimage.binary_dilation(axial > 2 * body_threshold(axial))
    return int((holes & np.isin(regions, np.unique(regions[beside_tissue]))).sum())
