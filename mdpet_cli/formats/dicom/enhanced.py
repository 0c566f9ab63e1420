"""Enhanced images keep position, scale and timing in functional groups. This restates a frame in classic terms."""

from __future__ import annotations

from typing import Any

from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.valuerep import format_number_as_ds

_SAME_NAME = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "DecayFactor")
_PHASES = (
    "NominalRespiratoryTriggerDelayTime",
    "NominalPercentageOfRespiratoryPhase",
    "NominalCardiacTriggerDelayTime",
)
_UNITS = {
    "bq/ml": ("BQML", None),
    "{counts}": ("CNTS", None),
    "{propcounts}": ("PROPCNTS", None),
    "{counts}/s": ("CPS", None),
    "g/ml{suvbw}": ("GML", "BW"),
    "{suvbw}g/ml": ("GML", "BW"),
    "g/ml{suvlbm}": ("GML", "LBM"),
    "g/ml{suvlbm(james128)}": ("GML", "LBMJAMES128"),
    "g/ml{suvlbm(janma)}": ("GML", "LBMJANMA"),
    "g/ml{suvibw}": ("GML", "IBW"),
    "cm2/ml{suvbsa}": ("CM2ML", "BSA"),
}
_CORRECTIONS = {"DECY": "Decay", "ATTN": "Attenuation", "SCAT": "Scatter", "DTIM": "DeadTime", "RAN": "Randoms"}


def classic_elements(dataset: Dataset, frame: int) -> list[DataElement]:
    """What a classic image of this frame (from 0) would have in addition to the file's top-level attributes."""
    groups = [*dataset.get("SharedFunctionalGroupsSequence", ()), dataset.PerFrameFunctionalGroupsSequence[frame]]
    macros = [macro for group in groups for macro in group if macro.VR == "SQ" and macro.value]
    elements = {item.keyword: item for macro in macros for item in macro.value[0] if item.keyword and not item.is_empty}
    found = {keyword: element.value for keyword, element in elements.items()}
    # A legacy converted image keeps its classic attributes in groups of their own.
    kept = [item for macro in macros if "ConvertedAttributes" in macro.keyword for item in macro.value[0]]
    kept += [elements[keyword] for keyword in (*_SAME_NAME, "RescaleSlope", "RescaleIntercept") if keyword in found]
    new: dict[str, Any] = {}
    if "RealWorldValueSlope" in found and "MeasurementUnitsCodeSequence" in found:
        code = str(found["MeasurementUnitsCodeSequence"][0].get("CodeValue")).lower()
        if code in _UNITS:
            new["Units"], new["SUVType"] = _UNITS[code]
            new |= {
                "RescaleSlope": found["RealWorldValueSlope"],
                "RescaleIntercept": found.get("RealWorldValueIntercept", 0),
            }
    if "AttenuationCorrected" in dataset:
        new |= _pet_timing(dataset, found)
    return kept + [
        DataElement(keyword, dictionary_VR(keyword), format_number_as_ds(value) if isinstance(value, float) else value)
        for keyword, value in new.items()
        if value is not None
    ]


def _pet_timing(dataset: Dataset, found: dict[str, Any]) -> dict[str, Any]:
    phase = next((float(found[keyword]) for keyword in _PHASES if keyword in found), None)
    kind = "GATED" if phase is not None else "DYNAMIC" if "DYNAMIC" in dataset.get("ImageType", ()) else "STATIC"
    start = str(found.get("FrameAcquisitionDateTime") or dataset.get("AcquisitionDateTime") or "")
    new = {
        "SeriesType": [kind, "IMAGE"],
        "TriggerTime": phase,
        "ActualFrameDuration": round(found.get("FrameAcquisitionDuration", 0)) or None,
        "CorrectedImage": [code for code, name in _CORRECTIONS.items() if dataset.get(f"{name}Corrected") == "YES"],
        "DecayCorrection": "NONE" if dataset.get("DecayCorrected") == "NO" else None,
    }
    if dataset.get("DecayCorrected") == "YES" and (reference := str(dataset.get("DecayCorrectionDateTime") or "")):
        # Classic PET decays to the series' time, which readers distrust if it is later than the acquisition.
        new |= {"DecayCorrection": "START", "SeriesDate": reference[:8], "SeriesTime": _time_of(reference)}
        start = max(start, reference)
    return new | ({"AcquisitionDate": start[:8], "AcquisitionTime": _time_of(start)} if start else {})


def _time_of(date_time: str) -> str:
    return date_time[8:].split("+")[0].split("-")[0]
