"""`mdpet warp`: move other images with the fields that `mdpet correct` stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.formats.find import find_sources
from mdpet_cli.formats.interfile import write_like
from mdpet_cli.formats.nifti import read_field, write_nifti
from mdpet_cli.formats.options import DEFAULTS, ReadOptions
from mdpet_cli.formats.read import as_pet_gates, load_stored
from mdpet_cli.formats.source import Source, natural_key
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.warp import Interpolation, invert, warp_volume
from mdpet_cli.outputs import staged_folder
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.workflows.export import DEFAULT_EXPORT, ExportOptions, dicom_writer, gate_path, refuse_to_replace

_MOST_LABELS = 255


def warp_files(
    inputs: Sequence[Path],
    fields: Path,
    output: Path,
    *,
    gate: int | None = None,
    inverse: bool = False,
    interpolation: Literal["auto", "cubic", "linear", "nearest"] = "auto",
    high_dose: bool = False,
    read: ReadOptions = DEFAULTS,
    export: ExportOptions = DEFAULT_EXPORT,
    force: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Bring images from their gates to the reference position, or with `inverse` from there to the gates.

    `inputs` hold one image for each field, or a single image, which is moved by every field or by that of `gate`.
    Each image stays on its own grid. A full set of aligned gates is also averaged.
    """
    field_paths = _field_paths(Path(fields))
    if gate is not None and not 1 <= gate <= len(field_paths):
        raise InputError(f"--gate {gate} is out of range: {fields} holds the fields of gates 1 to {len(field_paths)}.")
    indices = range(len(field_paths)) if gate is None else [gate - 1]
    protected = [*map(Path, inputs), *field_paths]
    with staged_folder(Path(output), force=force, inputs=protected) as folder:
        sources = _sources(inputs, read, len(field_paths), high_dose)
        protected += [source.files[0] for source in sources]
        study = load_stored(sources)
        method = interpolation if interpolation != "auto" else _interpolation_for(study)
        is_pet_set = study.n_gates > 1 and method != "nearest" and _may_be_pet(study)
        study = as_pet_gates(study, sources, read) if is_pet_set else study
        averaged = is_pet_set and not inverse and gate is None
        if not averaged and export.format in ("dicom", "both"):
            raise InputError("DICOM is written only for a full set of PET gates moved to the reference position.")
        dicom = dicom_writer(study, export) if averaged else None
        refuse_to_replace(Path(output), {"dicom": dicom})
        for index in indices:
            progress("Warping", indices.index(index) / len(indices))
            moved = _moved(study.volume(index % study.n_gates), field_paths[index], inverse, method, sources[0].name)
            if averaged:
                study.gates[index] = moved.values
            if export.format != "dicom":
                write_nifti(gate_path(folder, index), moved, suv_factor=study.suv_factor)
            if (
                sources[0].format == "Interfile"
                and export.format == "auto"
                and sources[0].n_volumes == 1
                and not averaged
            ):
                write_like(folder / f"gate-{index + 1:02d}", moved.values, sources[0].files[0])
        if averaged and export.format != "dicom":
            write_nifti(folder / "average.nii.gz", study.mean(), suv_factor=study.suv_factor)
        if dicom:
            dicom.write(folder / "dicom" / "average", [study.mean()], "average", "motion-corrected, average")
            gates = map(study.volume, indices)
            dicom.write(folder / "dicom" / "aligned", gates, "aligned", "aligned gates", gated=True)
        outputs = sorted(path.name for path in folder.iterdir())
    facts = {"gates": [index + 1 for index in indices], "inverse": inverse, "interpolation": method}
    return facts | {"inputs": list(study.inputs), "notes": list(study.notes), "outputs": outputs}


def _field_paths(fields: Path) -> list[Path]:
    if fields.is_file():
        return [fields]
    folder = fields / "fields" if (fields / "fields").is_dir() else fields
    paths = sorted(folder.glob("gate-*.nii*"), key=natural_key)
    if not paths or [natural_key(path.name)[1:2] for path in paths] != [[n + 1] for n in range(len(paths))]:
        raise InputError(
            f"{fields} does not hold fields numbered from gate-01.nii.gz on. Give the output of mdpet correct."
        )
    return paths


def _sources(inputs: Sequence[Path], read: ReadOptions, n_fields: int, high_dose: bool) -> list[Source]:
    sources = find_sources(inputs, read, "any")
    if high_dose:
        if not sources[0].partner:
            raise InputError(f"{sources[0].name} holds no high-dose gates. Import them with mdpet import --high-dose.")
        sources = [sources[0].partner]
    if (count := sum(source.n_volumes for source in sources)) not in (1, n_fields):
        raise InputError(
            f"There are {count} images but {n_fields} fields. Give one image for each field, or a single one."
        )
    return sources


def _interpolation_for(study: GatedStudy) -> Interpolation:
    """Labels must stay labels. Cubic keeps a lesion's peak, but overshoots at the sharp edges of an attenuation map."""
    values = study.gates[0]
    if not study.unit and np.array_equal(values, values.round()) and len(np.unique(values)) <= _MOST_LABELS:
        return "nearest"
    return "cubic" if study.n_gates > 1 or study.suv_factors is not None else "linear"


def _may_be_pet(study: GatedStudy) -> bool:
    return bool(study.dicom.header) if study.dicom else study.unit != "1/cm" and np.nanmean(study.gates[0]) > 0


def _moved(volume: Volume, field: Path, inverse: bool, method: Interpolation, name: str) -> Volume:
    vectors, grid = read_field(field)
    if not _overlap(grid, volume.grid):
        raise InputError(f"{name} does not overlap {field} in patient coordinates. Give an image of the same scan.")
    motion = MotionField(vectors[None], grid, reference_gate=1)
    moved = warp_volume(volume, invert(motion) if inverse else motion, 0, method)
    if (
        method == "nearest"
        and np.abs(moved.values).max() < 2**15
        and np.array_equal(moved.values, moved.values.round())
    ):
        return replace(moved, values=moved.values.astype(np.int16))
    return moved


def _overlap(a: Grid, b: Grid) -> bool:
    return bool(
        (
            np.maximum(a.corners_mm.min(0), b.corners_mm.min(0)) < np.minimum(a.corners_mm.max(0), b.corners_mm.max(0))
        ).all()
    )
