"""One DICOM series as a `Source`."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.formats.dicom.gates import split_into_gates
from mdpet_cli.formats.dicom.planes import Plane, check_plane, stored_values
from mdpet_cli.formats.dicom.template import PER_SLICE, encoded_template
from mdpet_cli.formats.dicom.units import NoSuvError, dose_bq, suv_factors, unit_of
from mdpet_cli.formats.source import Source, anonymous_key
from mdpet_cli.imaging.images import DicomOrigin


def open_series(planes: Sequence[Plane], name: str) -> Source:
    for plane in planes:
        check_plane(plane)
    if len(by_unit := {plane.text("Units"): plane.path for plane in planes}) > 1:
        first, second, *_ = by_unit.values()
        raise InputError(
            f"The images of {name} are in different units, as {first} and {second} show. Export all in one."
        )
    gates, grid = split_into_gates(planes, name)
    first_plane, notes, factors = gates[0][0], [], None
    header = first_plane.header()
    is_pet = first_plane.text("Modality") == "PT"
    try:
        factors = suv_factors(header, gates[0]) if is_pet else None
    except NoSuvError as reason:
        notes.append(f"SUV is not known, since {reason}. Values stay in their stored unit.")
    for keyword, found in (("NumberOfSlices", len(gates[0])), ("NumberOfTimeSlots", len(gates))):
        if (stated := first_plane.number(keyword)) > found > 1 and stated != found * len(gates):
            notes.append(f"The series has room for {stated:g} ({keyword}) but holds {found}. Check that it is whole.")
    for plane in gates[0]:
        for keyword in ("FrameReferenceTime", "DecayFactor"):
            plane.number(keyword)  # refuse now what could not be written after the long work
    origin = DicomOrigin(
        encoded_template(header) if is_pet else b"",
        [{keyword: plane.text(keyword) for keyword in PER_SLICE if plane.text(keyword)} for plane in gates[0]],
        [_references(gate) for gate in gates],
    )
    return Source(
        name,
        "DICOM" if first_plane.frame is None else "Enhanced DICOM",
        list(dict.fromkeys(plane.path for gate in gates for plane in gate)),
        grid,
        partial(_load, gates),
        n_volumes=len(gates),
        unit=unit_of(header),
        durations_s=_durations_s(gates),
        counts=tuple(sum(plane.number("PrimaryPromptsCountsAccumulated") for plane in gate) for gate in gates),
        suv_factors=factors,
        dose_bq=dose_bq(header),
        patient_key=anonymous_key(*patient_of(first_plane)),
        notes=tuple(notes),
        dicom=origin,
        scaled=str(header.get("DerivationDescription")).startswith("mdpet "),
    )


def patient_of(plane: Plane) -> tuple[str, str]:
    return plane.text("PatientID"), plane.text("PatientName").rstrip("^= ").upper()


def _references(gate: list[Plane]) -> dict:
    return {
        "series": gate[0].text("SeriesInstanceUID"),
        "sop_class": gate[0].text("SOPClassUID"),
        "trigger_ms": gate[0].number("TriggerTime"),
        "instances": [plane.text("SOPInstanceUID") for plane in gate],
        "frames": [None if plane.frame is None else plane.frame + 1 for plane in gate],
    }


def _durations_s(gates: list[list[Plane]]) -> tuple[float, ...]:
    """Some scanners give every gate the whole scan's duration. Then the slots' lengths times their number tell."""
    frames = [float(np.median([plane.number("ActualFrameDuration") for plane in gate])) / 1000 for gate in gates]
    slots = [gate[0].number("FrameTime") * gate[0].number("IntervalsAcquired") / 1000 for gate in gates]
    return tuple(slots if len(set(frames)) == 1 and len(set(slots)) > 1 and min(slots) > 0 else frames)


def _load(gates: list[list[Plane]], out: np.ndarray) -> str:
    """The checksum is that of the files' bytes, joined in the order of gates and slices."""
    digest = hashlib.sha256()
    by_file: dict[Path, list[tuple[Plane, np.ndarray]]] = {}
    for gate, volume in zip(gates, out, strict=True):
        for plane, target in zip(gate, volume, strict=True):
            by_file.setdefault(plane.path, []).append((plane, target))
    for path, wanted in by_file.items():
        digest.update(content := path.read_bytes())
        frames = stored_values(wanted[0][0], content)
        for plane, target in wanted:
            np.multiply(frames[plane.frame or 0], np.float32(plane.number("RescaleSlope", 1)), out=target)
            if intercept := plane.number("RescaleIntercept"):
                target += intercept
    return digest.hexdigest()
