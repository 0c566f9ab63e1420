"""Derived PET series that a viewer files with their source and shows with the same SUV."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from mdpet_cli import __version__
from mdpet_cli.errors import InputError
from mdpet_cli.formats.dicom.planes import PHILIPS_FACTORS
from mdpet_cli.formats.dicom.template import new_template
from mdpet_cli.imaging.grid import AxialView, Grid
from mdpet_cli.imaging.images import GatedStudy, Volume

SERIES_OFFSETS = {"denoised": 1000, "average": 2000, "aligned": 3000, "registration": 4000}
"""Added to the source's series number."""
_LARGEST = 32767


def derived_uid(*facts: object) -> str:
    """A UUID-derived UID that depends on `facts` alone, so that the same result is the same file."""
    digest = hashlib.sha256(repr((__version__, facts)).encode()).digest()
    return f"2.25.{int.from_bytes(digest[:16]) | 1 << 127}"


def decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:z.9g}" for value in values]


def assign(dataset: Dataset, **attributes: Any) -> Dataset:
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def new_item(**attributes: Any) -> Dataset:
    return assign(Dataset(), **attributes)


def reference_to(gate: dict[str, Any], index: int) -> Dataset:
    """To the source image of one slice of a gate in `DicomOrigin.gates`."""
    item = new_item(ReferencedSOPClassUID=gate["sop_class"], ReferencedSOPInstanceUID=gate["instances"][index])
    if gate["frames"][index]:
        item.ReferencedFrameNumber = gate["frames"][index]
    return item


def save(path: Path, dataset: Dataset) -> None:
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    with path.open("wb") as file:
        pydicom.dcmwrite(file, dataset, enforce_file_format=True)


class SeriesWriter:
    """Writes images on a study's grid as series that derive from it."""

    def __init__(self, study: GatedStudy, patient_from: Path | None = None) -> None:
        self.study, self.origin = study, study.dicom
        self.identity = [entry["sha256"] for entry in study.inputs]
        self.view = AxialView((0, 1, 2), (False,) * 3) if self.origin else AxialView.of(study.grid)
        self.grid = self.view.grid(study.grid)
        cosines = self.grid.affine[:3, :3] / self.grid.spacing_mm[::-1]
        if not np.allclose(cosines.T @ cosines, np.eye(3), atol=0.01):
            raise InputError("The images' axes are not at right angles, which DICOM cannot hold. Use --format nifti.")
        if self.origin and patient_from:
            raise InputError("--patient-from is for input that is not DICOM. This input names its own patient.")
        if self.origin and not self.origin.header:
            raise InputError("Only PET can be written as DICOM. Use --format nifti.")
        self.template = (
            self.origin.header if self.origin else new_template(study.unit, derived_uid(self.identity), patient_from)
        )

    def write(self, folder: Path, volumes: Iterable[Volume], kind: str, how: str, *, gated: bool = False) -> None:
        """One volume as a static series, or the study's gates as a gated one. `kind` is a key of `SERIES_OFFSETS`."""
        stored = [_quantised(self.view.apply(volume.values)) for volume in volumes]
        content = hashlib.sha256()
        for pixels, slopes in stored:
            content.update(pixels.data)
            content.update(repr(slopes).encode())
        image = self._shared(kind, how, derived_uid(self.identity, self.template, kind, content.digest()), gated)
        folder.mkdir(parents=True)
        for gate, (pixels, slopes) in enumerate(stored):
            for index, (plane, slope) in enumerate(zip(pixels, slopes, strict=True)):
                number = gate * len(pixels) + index + 1
                self._place(image, index, gate if gated else None)
                image.SOPInstanceUID = f"{image.SeriesInstanceUID}.{number}"
                image.InstanceNumber = image.ImageIndex = number
                image.RescaleSlope = slope
                image.add_new("PixelData", "OW", plane.tobytes())
                save(folder / f"{number:05d}.dcm", image)

    def _shared(self, kind: str, how: str, series_uid: str, gated: bool) -> Dataset:
        image, grid = pydicom.dcmread(io.BytesIO(self.template), force=True), self.grid
        frame_time = image.get("FrameTime")
        image.pop("FrameTime", None)
        software = new_item(Manufacturer="mdpet", ManufacturerModelName="mdpet", SoftwareVersions=__version__)
        software.PurposeOfReferenceCodeSequence = [
            new_item(CodeValue="109102", CodingSchemeDesignator="DCM", CodeMeaning="Processing Equipment")
        ]
        assign(
            image,
            SOPClassUID=uid.PositronEmissionTomographyImageStorage,
            Modality="PT",
            FrameOfReferenceUID=image.get("FrameOfReferenceUID") or derived_uid(self.identity, "frame"),
            SeriesInstanceUID=series_uid,
            SeriesNumber=int(image.get("SeriesNumber") or 0) % 10**9 + SERIES_OFFSETS[kind],
            SeriesDescription=f"mdpet {how} (research)"[:64],
            SeriesType=["GATED" if gated else "STATIC", "IMAGE"],
            ImageType=["DERIVED", "PRIMARY"],
            DerivationDescription=f"mdpet {__version__}: {how}. For research use.",
            ContributingEquipmentSequence=[software],
            NumberOfSlices=grid.shape[0],
            Rows=grid.shape[1],
            Columns=grid.shape[2],
            PixelSpacing=decimals(grid.spacing_mm[1:]),
            SliceThickness=image.get("SliceThickness") or decimals(grid.spacing_mm)[0],
            ImageOrientationPatient=orientation_of(grid),
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=1,
            RescaleIntercept=0,
        )
        if gated:
            image.NumberOfRRIntervals, image.NumberOfTimeSlots = 1, self.study.n_gates
            image.FrameTime, image.BeatRejectionFlag = frame_time or 1, "N"
        pydicom.dcmwrite(file := io.BytesIO(), image, implicit_vr=False, little_endian=True)
        return pydicom.dcmread(io.BytesIO(file.getvalue()), force=True)  # unparsed elements are quicker to write

    def _place(self, image: Dataset, index: int, gate: int | None) -> None:
        """Set what differs from slice to slice, apart from the pixels."""
        image.ImagePositionPatient = decimals(self.grid.to_world(np.array([index, 0, 0])))
        sources: Sequence[dict[str, Any]] = self.origin.gates if self.origin else []
        if gate is not None:
            triggers = [source["trigger_ms"] for source in sources]
            image.TriggerTime = decimals([triggers[gate] if len(set(triggers)) == self.study.n_gates else gate])[0]
        if not self.origin:
            return
        for keyword, text in self.origin.slices[index].items():
            if keyword not in PHILIPS_FACTORS:
                setattr(image, keyword, text)
            elif "PHILIPS" in str(image.Manufacturer).upper():
                image.add_new(0x70530010, "LO", "Philips PET Private Group")
                image.add_new(PHILIPS_FACTORS[keyword], "DS", text)
        if gate is not None and len(set(durations_s := self.study.durations_s or ())) > 1:
            image.ActualFrameDuration = round(1000 * durations_s[gate])
        image.SourceImageSequence = [
            reference_to(source, index) for source in (sources if gate is None else [sources[gate]])
        ]


def orientation_of(grid: Grid) -> list[str]:
    return decimals((grid.affine[:3, :2] / grid.spacing_mm[:0:-1]).T.ravel())


def _quantised(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """16-bit values and each slice's slope, as it will be written. NaN becomes 0."""
    pixels, slopes = np.empty(values.shape, "<i2"), []
    for plane, target in zip(values, pixels, strict=True):
        plane = np.nan_to_num(plane.astype(np.float64))
        # ITK reads a whole series as integers if the first slope is a whole number, as 1 for an empty slice would be.
        slope = float(f"{max(np.abs(plane).max() / (_LARGEST - 1), 1e-30) if plane.any() else 0.5:.6e}")
        slopes.append(f"{slope * (1 + 1e-5 * slope.is_integer()):.9g}")
        target[:] = np.rint(plane / float(slopes[-1]))
    return pixels, slopes
