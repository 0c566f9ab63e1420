"""From a PET header to the factor that gives body-weight SUV."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.valuerep import DT

from mdpet_cli.formats.dicom.planes import Plane
from mdpet_cli.imaging.suv import body_weight_factor, decay_to_frame_mean_s, normalising_mass_kg

UNIT_NAMES = {
    "BQML": "Bq/ml",
    "CNTS": "counts",
    "PROPCNTS": "proportional counts",
    "CPS": "counts/s",
    "PROPCPS": "proportional counts/s",
    "1CM": "1/cm",
}
SUV_NAMES = {
    "BW": "SUVbw",
    "BSA": "SUVbsa",
    "IBW": "SUVibw",
    "LBM": "SUVlbm",
    "LBMJAMES128": "SUVlbm (James 128)",
    "LBMJANMA": "SUVlbm (Janma)",
}
GE_SCAN_TIME = (0x0009, 0x0D, "GEMS_PETD_01")


class NoSuvError(Exception):
    """The message is the reason, and repeats no text from the header."""


def unit_of(header: Dataset) -> str:
    """One of a fixed set of names, since free text from a header could identify the patient."""
    units = str(header.get("Units") or "").upper()
    if units in ("GML", "CM2ML"):
        return SUV_NAMES.get(_suv_type(header), "SUV")
    return UNIT_NAMES.get(units, "other units" if units else "")


def dose_bq(header: Dataset) -> float | None:
    """Nobody is given 10 kBq or 10 GBq, so a smaller number is in MBq."""
    dose = _positive(_tracer(header).get("RadionuclideTotalDose"))
    return dose * 1e6 if dose and dose < 1e4 else dose


def suv_factors(header: Dataset, planes: Sequence[Plane]) -> np.ndarray:
    """One factor for each plane. Raises `NoSuvError` rather than guess."""
    units = str(header.get("Units") or "").upper()
    if units in ("GML", "CM2ML"):
        return np.full(len(planes), _from_other_suv(header))
    if units == "BQML":
        return _from_concentration(header, planes)
    if units == "CNTS" and "PHILIPS" in str(header.get("Manufacturer")).upper():
        if (factors := np.array([plane.number("PhilipsSUVFactor") for plane in planes])).min() > 0:
            return factors
        if (factors := np.array([plane.number("PhilipsActivityFactor") for plane in planes])).min() > 0:
            return factors * _from_concentration(header, planes)
    raise NoSuvError("the values are not calibrated" if units else "the header gives no unit")


def _suv_type(header: Dataset) -> str:
    return "BSA" if header.get("Units") == "CM2ML" else str(header.get("SUVType") or "BW").upper()


def _tracer(header: Dataset) -> Dataset:
    return (header.get("RadiopharmaceuticalInformationSequence") or [Dataset()])[0]


def _positive(value: Any) -> float | None:
    try:
        return float(value) if 0 < float(value) < np.inf else None
    except (TypeError, ValueError):
        return None


def _needed(value: float | None, what: str) -> float:
    if not value:
        raise NoSuvError(f"the header gives no {what}")
    return value


def _weight_kg(header: Dataset) -> float:
    weight = _needed(_positive(header.get("PatientWeight")), "weight")
    return weight / 1000 if weight >= 1000 else weight


def _from_other_suv(header: Dataset) -> float:
    if (kind := _suv_type(header)) == "BW":
        return 1.0
    weight, size = _weight_kg(header), _needed(_positive(header.get("PatientSize")), "height")
    mass = normalising_mass_kg(kind, weight, size * 100 if size < 3 else size, str(header.get("PatientSex")))
    return weight / _needed(mass, "sex, or no known kind of SUV")


def _from_concentration(header: Dataset, planes: Sequence[Plane]) -> np.ndarray:
    weight, dose = _weight_kg(header), _needed(dose_bq(header), "dose")
    decay = str(header.get("DecayCorrection") or "").upper()
    if decay == "ADMIN":
        return np.full(len(planes), body_weight_factor(weight, dose, 0, 1))
    half_life = _needed(_positive(_tracer(header).get("RadionuclideHalfLife")), "half-life")
    if decay == "START":
        moments = [_scan_start(header, planes, half_life)] * len(planes)
    elif decay == "NONE":
        moments = [_acquired(header, plane) + _to_frame_mean(plane, half_life) for plane in planes]
    else:
        raise NoSuvError("the header does not say how decay was corrected")
    injection = _injection(header, min(moments), half_life)
    delays = np.array([(moment - injection).total_seconds() for moment in moments])
    if not -3600 <= delays.min() <= delays.max() <= 15 * half_life:
        raise NoSuvError("the times of injection and scan do not fit together")
    return np.array([body_weight_factor(weight, dose, delay, half_life) for delay in delays])


def _moment(date: object, time: object = "") -> datetime | None:
    """A DICOM date and time, or one date-time. The zone is dropped: all of a header's times are in the same one."""
    text = f"{date or ''}{time or ''}".replace(":", "").strip(" \0")
    try:
        return datetime.combine(DT(text).date(), DT(text).time()) if len(text) >= 10 else None
    except (ValueError, OverflowError):
        return None


def _acquired(header: Dataset, plane: Plane) -> datetime:
    moment = _moment(plane.text("AcquisitionDate") or header.get("SeriesDate"), plane.text("AcquisitionTime"))
    if not moment:
        raise NoSuvError("the header gives no time of acquisition")
    return moment


def _to_frame_mean(plane: Plane, half_life: float) -> timedelta:
    duration_ms = _needed(_positive(plane.text("ActualFrameDuration")), "frame duration")
    return timedelta(seconds=decay_to_frame_mean_s(duration_ms / 1000, half_life))


def _scan_start(header: Dataset, planes: Sequence[Plane], half_life: float) -> datetime:
    """The series' time, unless later processing has rewritten it."""
    series = _moment(header.get("SeriesDate"), header.get("SeriesTime"))
    timed = {(p.text("AcquisitionDate"), p.text("AcquisitionTime"), p.text("FrameReferenceTime")): p for p in planes}
    if series and not all(time for _, time, _ in timed):
        return series
    first = min(timed.values(), key=lambda plane: (_acquired(header, plane), plane.number("FrameReferenceTime")))
    if series and series <= _acquired(header, first) + timedelta(seconds=1):
        return series
    if private := _ge_scan_time(header):
        return private
    # FrameReferenceTime runs from the decay reference to the frame's start at GE, and to its mean activity elsewhere.
    offset = timedelta(milliseconds=first.number("FrameReferenceTime"))
    if offset and not str(header.get("Manufacturer")).upper().startswith("GE"):
        offset -= _to_frame_mean(first, half_life)
    return _acquired(header, first) - offset


def _ge_scan_time(header: Dataset) -> datetime | None:
    try:
        value = header.get_private_item(*GE_SCAN_TIME).value
    except KeyError:
        return None
    return _moment(value.decode("latin-1") if isinstance(value, bytes) else value)


def _injection(header: Dataset, scan: datetime, half_life: float) -> datetime:
    tracer = _tracer(header)
    stated = _moment(tracer.get("RadiopharmaceuticalStartDateTime"))
    if stated and -3600 <= (scan - stated).total_seconds() <= 15 * half_life:
        return stated
    # De-identification often shifts one date and not the other. The time of day is enough for a short-lived tracer.
    moment = _moment(f"{scan:%Y%m%d}", tracer.get("RadiopharmaceuticalStartTime") or (stated and f"{stated:%H%M%S}"))
    if not moment or half_life > 4 * 3600:
        raise NoSuvError("the header gives no usable date and time of injection")
    return moment - timedelta(days=moment > scan + timedelta(hours=1))
