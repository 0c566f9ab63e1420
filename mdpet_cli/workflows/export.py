"""Write a correction's images and fields in the formats asked for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mdpet_cli.errors import InputError
from mdpet_cli.formats.nifti import write_field, write_nifti
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.images import GatedStudy, Volume

if TYPE_CHECKING:
    from mdpet_cli.correction import Correction
    from mdpet_cli.formats.dicom.write import SeriesWriter

OUTPUTS = ("denoised.nii.gz", "average.nii.gz", "fields", "aligned", "dicom", "report.json", "report.html")
"""All that a run can write. With `force`, those that an earlier run left go, so that two runs are never mixed."""
_OUR_ENTRIES = re.compile(r"gate-\d\d\.nii\.gz|denoised|average|aligned|registration\.dcm|\.DS_Store")


@dataclass(frozen=True)
class ExportOptions:
    format: Literal["auto", "nifti", "dicom", "both"] = "auto"
    """`auto` is both for a study from DICOM, and NIfTI otherwise. Fields are always written as NIfTI."""
    aligned: bool = False
    """Also write each gate at the reference position."""
    dicom_fields: bool = False
    """Also write the fields as a Deformable Spatial Registration object."""
    patient_from: Path | None = None
    """A DICOM file whose patient and study the output joins, for a study that is not from DICOM."""


DEFAULT_EXPORT = ExportOptions()


def foreign_folders(output: Path) -> list[str]:
    """Folders in `output` that have the name of one of ours, such as `dicom`, but hold the user's own files."""
    folders = (output / name for name in OUTPUTS if (output / name).is_dir())
    return [folder.name for folder in folders if not all(_OUR_ENTRIES.fullmatch(p.name) for p in folder.iterdir())]


def refuse_to_replace(output: Path, wanted: dict[str, object]) -> None:
    """`wanted` says for each folder name whether this run writes it. Not even `force` replaces a foreign folder."""
    for name in filter(wanted.get, foreign_folders(output)):
        raise InputError(f"{output / name} holds files that mdpet did not write. Choose another output folder.")


def dicom_writer(study: GatedStudy, options: ExportOptions) -> SeriesWriter | None:
    """None if no DICOM is to be written. Call it before the long work, as it refuses what cannot be done."""
    if options.dicom_fields and (not study.dicom or options.format == "nifti"):
        raise InputError("--dicom-fields refers to the gates' DICOM images, so it needs DICOM input and output.")
    if options.format == "nifti" or (options.format == "auto" and not study.dicom and not options.patient_from):
        return None
    from mdpet_cli.formats.dicom.write import SeriesWriter

    return SeriesWriter(study, options.patient_from)


def export_jobs(
    folder: Path, study: GatedStudy, correction: Correction, options: ExportOptions, dicom: SeriesWriter | None
) -> Iterator[Callable[[], object]]:
    """Independent jobs that together write every output."""
    motion, as_nifti = correction.motion, options.format != "dicom"
    done = f"motion-corrected to gate {motion.reference_gate}, " if motion else ""
    images = {"denoised": correction.denoised, "average": correction.average if motion else None}
    for name, image in images.items():
        if image and as_nifti:
            yield partial(write_nifti, folder / f"{name}.nii.gz", image, suv_factor=study.suv_factor)
        if image and dicom:
            yield partial(dicom.write, folder / "dicom" / name, [image], name, done + name)
    if not motion:
        return
    (folder / "fields").mkdir()
    for index in range(study.n_gates):
        yield partial(_write_gate_field, gate_path(folder / "fields", index), study, motion, index)
    if options.aligned:
        yield partial(_write_aligned, folder, study, motion, as_nifti, dicom)
    if options.dicom_fields and dicom:
        from mdpet_cli.formats.dicom.registration import write_registration

        yield partial(write_registration, folder / "dicom" / "registration.dcm", study, motion)


def gate_path(folder: Path, index: int) -> Path:
    return folder / f"gate-{index + 1:02d}.nii.gz"


def _write_gate_field(path: Path, study: GatedStudy, motion: MotionField, index: int) -> None:
    from mdpet_cli.imaging.warp import field_on

    write_field(path, field_on(motion, study.grid, index), study.grid)


def _write_aligned(
    folder: Path, study: GatedStudy, motion: MotionField, as_nifti: bool, dicom: SeriesWriter | None
) -> None:
    from mdpet_cli.imaging.warp import warp_volume

    def aligned() -> Iterator[Volume]:
        for index in range(study.n_gates):
            gate = warp_volume(study.volume(index), motion, index)
            if as_nifti:
                (folder / "aligned").mkdir(exist_ok=True)
                write_nifti(gate_path(folder / "aligned", index), gate, suv_factor=study.suv_factor)
            yield gate

    if dicom:
        done = f"gates aligned to gate {motion.reference_gate}"
        dicom.write(folder / "dicom" / "aligned", aligned(), "aligned", done, gated=True)
    else:
        for _ in aligned():
            pass
