"""HDF5: our study file, and the layout that the MDPET authors' training code reads."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.source import Source, file_checksum, scanner_grid
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import DicomOrigin, GatedStudy

FORMAT, VERSION = "mdpet-study", 1
_PER_GATE = ("durations_s", "counts", "shares")


def write_study(path: Path, study: GatedStudy) -> None:
    """`docs/image-formats.md` gives the layout. A study from DICOM keeps its header, and with it the patient's name."""
    # Through a Python file, so that a full disk is an ordinary OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format=FORMAT, version=VERSION, unit=study.unit, patient_key=study.patient_key)
        file.attrs.update(notes=json.dumps(study.notes), inputs=json.dumps(study.inputs))
        file.attrs.update({name: value for name in (*_PER_GATE, "dose_bq") if (value := getattr(study, name))})
        file["affine"] = study.grid.affine
        if study.suv_factors is not None:
            file["suv_factors"] = study.suv_factors
        for name, gates in (("gates", study.gates), ("high_dose", study.high_dose)):
            if gates is not None:
                file.create_dataset(name, data=gates, chunks=(1, 1, *gates.shape[2:]), fletcher32=True)
        if study.dicom:
            file["dicom/header"] = np.frombuffer(study.dicom.header, np.uint8)
            file["dicom/slices"], file["dicom/gates"] = json.dumps(study.dicom.slices), json.dumps(study.dicom.gates)


def open_hdf5(path: Path, options: ReadOptions) -> Source:
    with _open(path) as file:
        return _study(path, file) if str(file.attrs.get("format")) == FORMAT else _authors(path, file, options)


@contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, locking=False) as file:
            yield file
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is cut off or damaged: HDF5 cannot read it. Copy or import it again.") from error


def _loader(path: Path, names: list[str]) -> Callable[[np.ndarray], str]:
    def load(out: np.ndarray) -> str:
        with _open(path) as file:
            for name, part in zip(names, np.split(out, len(names)), strict=True):
                file[name].read_direct(part.reshape(file[name].shape))
        return file_checksum(path)

    return load


def _study(path: Path, file: h5py.File) -> Source:
    facts = file.attrs
    if facts["version"] != VERSION:
        raise InputError(f"{path} is a version {facts['version']} study, but this mdpet reads {VERSION}. Update mdpet.")
    n_gates, k, j, i = file["gates"].shape
    origin = None
    if "dicom" in file:
        slices, gates = (json.loads(file[f"dicom/{name}"][()]) for name in ("slices", "gates"))
        origin = DicomOrigin(file["dicom/header"][()].tobytes(), slices, gates)
    durations_s, counts, shares = (tuple(facts[name].tolist()) if name in facts else None for name in _PER_GATE)
    source = Source(
        str(path),
        "mdpet study",
        [path],
        Grid((k, j, i), file["affine"][()]),
        _loader(path, ["gates"]),
        n_volumes=n_gates,
        unit=facts["unit"],
        durations_s=durations_s,
        counts=counts,
        shares=shares,
        suv_factors=file["suv_factors"][()] if "suv_factors" in file else None,
        dose_bq=float(facts.get("dose_bq", 0)) or None,
        patient_key=facts["patient_key"],
        notes=tuple(json.loads(facts["notes"])),
        dicom=origin,
        scaled=True,
    )
    return (
        replace(source, partner=replace(source, load=_loader(path, ["high_dose"]))) if "high_dose" in file else source
    )


def _authors(path: Path, file: h5py.File, options: ReadOptions) -> Source:
    """Datasets G1LD, G2LD... and G1HD, G2HD..., whose first axis is the scanner's."""
    counts = {dose: sum(bool(re.fullmatch(rf"G\d+{dose}", name)) for name in file) for dose in ("LD", "HD")}
    groups = [[f"G{gate}{dose}" for gate in range(1, count + 1)] for dose, count in counts.items() if count]
    if not groups:
        raise InputError(f"{path} is neither a study from mdpet import nor has it the datasets G1LD, G2LD and so on.")
    names = [name for group in groups for name in group]
    if missing := [name for name in names if name not in file]:
        raise InputError(f"{path} lacks the dataset {missing[0]}. Number the gates from 1 without gaps.")
    shapes: set[Any] = {getattr(file[name], "shape", ()) for name in names}
    if len(shapes) > 1 or len(shape := shapes.pop()) != 3:
        raise InputError(f"The gates in {path} are not 3D arrays of one size. Put all on one grid.")
    if not options.spacing_mm:
        raise InputError(f"{path} holds no geometry. Pass the voxel size in mm, as in --spacing 2.04,2.04,2.03.")
    if options.patient_position:
        grid = scanner_grid(shape, options.spacing_mm, (0, 0, 0), options.patient_position)
        note = f"The arrays were taken as z, y, x in the scanner, with the patient {options.patient_position}."
    else:
        grid = Grid.axial(shape, options.spacing_mm[::-1])
        note = "The arrays' axes were taken to run superior, posterior and left. --patient-position changes that."
    low, *high = (
        Source(str(path), "MDPET HDF5", [path], grid, _loader(path, group), n_volumes=len(group), notes=(note,))
        for group in groups
    )
    return replace(low, partner=high[0]) if high else low
