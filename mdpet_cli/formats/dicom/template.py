"""The header that all slices of a derived series share."""

from __future__ import annotations

import io
from contextlib import suppress
from pathlib import Path

import pydicom
from pydicom import uid
from pydicom.dataset import Dataset

from mdpet_cli.errors import InputError
from mdpet_cli.formats.dicom.planes import PHILIPS_FACTORS, parsing, read_planes
from mdpet_cli.formats.dicom.units import GE_SCAN_TIME, SUV_NAMES, UNIT_NAMES, dose_bq

PER_SLICE = (
    "AcquisitionDate",
    "AcquisitionTime",
    "FrameReferenceTime",
    "ActualFrameDuration",
    "DecayFactor",
    *PHILIPS_FACTORS,
)

# By module of the PET Image IOD. What is not listed describes the source's own pixels or gating, and is left behind.
PATIENT_AND_STUDY = """
    PatientName PatientID IssuerOfPatientID IssuerOfPatientIDQualifiersSequence OtherPatientIDsSequence
    PatientBirthDate PatientSex PatientAge PatientSize PatientWeight PatientIdentityRemoved DeidentificationMethod
    DeidentificationMethodCodeSequence StudyInstanceUID StudyDate StudyTime StudyID StudyDescription AccessionNumber
    IssuerOfAccessionNumberSequence ReferringPhysicianName ProcedureCodeSequence TimezoneOffsetFromUTC
    LongitudinalTemporalInformationModified
"""
_SERIES = """
    SeriesDate SeriesTime SeriesNumber ContentDate ContentTime ProtocolName BodyPartExamined Laterality
    PatientPosition FrameOfReferenceUID PositionReferenceIndicator Manufacturer ManufacturerModelName InstitutionName
    StationName DeviceSerialNumber SoftwareVersions Units SUVType CountsSource CorrectedImage DecayCorrection
    RandomsCorrectionMethod AttenuationCorrectionMethod ScatterCorrectionMethod ReconstructionMethod
    ReconstructionDiameter ConvolutionKernel CollimatorType EnergyWindowRangeSequence
    RadiopharmaceuticalInformationSequence PatientOrientationCodeSequence PatientGantryRelationshipCodeSequence
    SliceThickness LossyImageCompression FrameTime
"""
_PRESENT_EVEN_IF_EMPTY = """
    PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber
    ReferringPhysicianName PositionReferenceIndicator Manufacturer CorrectedImage CollimatorType
    RadiopharmaceuticalInformationSequence PatientOrientationCodeSequence PatientGantryRelationshipCodeSequence
    SliceThickness AcquisitionDate AcquisitionTime ActualFrameDuration
"""


def encoded_template(source: Dataset) -> bytes:
    """What a derived series keeps of the PET header `source`."""
    header = copy_of(source, PATIENT_AND_STUDY + _SERIES)
    with suppress(KeyError):
        group, offset, creator = GE_SCAN_TIME
        scan_time = source.get_private_item(*GE_SCAN_TIME)
        header.private_block(group, creator, create=True).add_new(offset, scan_time.VR, scan_time.value)
    if source.get("SOPClassUID") == uid.EnhancedPETImageStorage:
        _to_classic(header)
    return _encoded(header)


def new_template(unit: str, study_uid: str, patient_from: Path | None) -> bytes:
    """For images that did not come from DICOM. It has no dose or times, so no viewer can show a wrong SUV."""
    header = Dataset()
    if patient_from:
        if not (planes := read_planes(patient_from)):
            raise InputError(f"--patient-from needs a DICOM file, which {patient_from} is not.")
        header = copy_of(planes[0].header(), PATIENT_AND_STUDY)
    else:
        header.PatientName, header.PatientID = "Anonymous", f"mdpet-{study_uid[-10:]}"
    codes = {name: code for code, name in UNIT_NAMES.items()}
    header.Units = codes.get(unit, "PROPCNTS")
    if kind := next((kind for kind, name in SUV_NAMES.items() if name == unit), None):
        header.Units, header.SUVType = "CM2ML" if kind == "BSA" else "GML", kind
    header.StudyInstanceUID = header.get("StudyInstanceUID") or study_uid
    header.SeriesDate, header.SeriesTime = header.get("StudyDate") or "19000101", header.get("StudyTime") or "000000"
    header.CountsSource, header.DecayCorrection, header.FrameReferenceTime, header.Laterality = (
        "EMISSION",
        "NONE",
        0,
        "",
    )
    return _encoded(header)


def copy_of(source: Dataset, keywords: str) -> Dataset:
    """Those attributes, as far as they can be read, with their text in UTF-8 if it was not ASCII."""
    header = Dataset()
    for keyword in keywords.split():
        with suppress(InputError), parsing(Path(keyword)):
            element = source[keyword]
            parts = Dataset({element.tag: element}).iterall()
            if not any(part.VR in ("DS", "IS") and isinstance(part.value, str) and part.value for part in parts):
                header.add(element)  # pydicom gives a number that it cannot read as text
    if not all(str(item.value).isascii() for item in header.iterall() if item.VR != "SQ"):
        header.SpecificCharacterSet = "ISO_IR 192"
    for item in header.iterall():
        if item.VR == "PN" and item.value:
            item.value = str(item.value)  # forgets the source's encoding
    return header


def _to_classic(header: Dataset) -> None:
    if dose := dose_bq(header):  # Enhanced PET states it in MBq
        header.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose = f"{dose:.10g}"
    for tracer in header.get("RadiopharmaceuticalInformationSequence", ()):
        if start := str(tracer.get("RadiopharmaceuticalStartDateTime") or "")[8:14]:
            tracer.RadiopharmaceuticalStartTime = start
        tracer.pop("RadiopharmaceuticalAgentNumber", None)
    header.pop("PatientPosition", None)  # classic PET states it in the orientation codes
    header.FrameReferenceTime = 0


def _encoded(header: Dataset) -> bytes:
    for keyword in _PRESENT_EVEN_IF_EMPTY.split():
        if not (keyword.endswith("CodeSequence") and "PatientPosition" in header):  # they exclude each other
            header.setdefault(keyword, None)
    for element in header.iterall():
        element.is_undefined_length = False  # so that it is read back unparsed, and is quick to write for each slice
    pydicom.dcmwrite(file := io.BytesIO(), header, implicit_vr=False, little_endian=True)
    return file.getvalue()
