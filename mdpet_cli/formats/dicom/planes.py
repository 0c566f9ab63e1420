"""What a DICOM file says about each image plane in it.

A scanner's export has thousands of files, and pydicom takes a millisecond to parse each. So the common case is one
walk over a file's tags that picks out the few we sort by. pydicom reads everything else.
"""

from __future__ import annotations

import io
import math
import mmap
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.multival import MultiValue

from mdpet_cli.errors import InputError
from mdpet_cli.formats.dicom.enhanced import classic_elements
from mdpet_cli.formats.source import check_size, cut_off

PHILIPS_FACTORS = {"PhilipsSUVFactor": 0x70531000, "PhilipsActivityFactor": 0x70531009}
_KEYWORDS = """
    MediaStorageSOPClassUID TransferSyntaxUID SOPClassUID SOPInstanceUID Modality PatientID PatientName PatientBirthDate
    SeriesInstanceUID SeriesNumber SeriesDescription SeriesType FrameOfReferenceUID InstanceNumber ImageType
    ImagePositionPatient ImageOrientationPatient PixelSpacing Rows Columns NumberOfFrames SamplesPerPixel BitsAllocated
    BitsStored PixelRepresentation RescaleSlope RescaleIntercept Units CorrectedImage ImageIndex NumberOfSlices
    NumberOfTimeSlots NumberOfRRIntervals TriggerTime FrameTime IntervalsAcquired AcquisitionDate AcquisitionTime
    FrameReferenceTime ActualFrameDuration DecayFactor PrimaryPromptsCountsAccumulated
"""
_TAGS = {tag_for_keyword(word) or 0: word for word in _KEYWORDS.split()}
_BINARY = {tag for tag in _TAGS if dictionary_VR(tag) == "US"}
_TAGS |= {tag: word for word, tag in PHILIPS_FACTORS.items()}
_PIXELS, _PER_FRAME, _SEQUENCE_END, _UNDEFINED = 0x7FE00010, 0x52009230, 0xFFFEE0DD, 0xFFFFFFFF
_LONG = {code.encode() for code in pydicom.valuerep.EXPLICIT_VR_LENGTH_32}
_SHORT = {code.encode() for code in pydicom.valuerep.EXPLICIT_VR_LENGTH_16}
_PLAIN = ("", uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_NOT_WALKABLE = (uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
_element = struct.Struct("<HH2sH").unpack_from
_length = struct.Struct("<I").unpack_from


@dataclass(eq=False, slots=True)
class Plane:
    path: Path
    values: dict[str, str]
    """By the keyword of classic PET, as DICOM writes them in text."""
    frame: int | None = None
    """From 0, in a file with functional groups."""
    pixels_at: int = 0
    pixel_bytes: int = 0
    is_cut_off: bool = False

    def text(self, keyword: str) -> str:
        return self.values.get(keyword, "")

    def numbers(self, keyword: str, count: int) -> list[float]:
        try:
            numbers = [float(part) for part in self.text(keyword).split("\\")]
            if len(numbers) == count and math.isfinite(sum(numbers)):
                return numbers
        except ValueError:
            pass
        raise InputError(f"{self.path} has no valid {keyword}. Export the series again.")

    def number(self, keyword: str, default: float = 0) -> float:
        return self.numbers(keyword, 1)[0] if self.text(keyword) else default

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.number("Rows")), int(self.number("Columns"))

    def header(self) -> Dataset:
        """The whole header, with the attributes of a classic image."""
        with parsing(self.path):
            dataset = pydicom.dcmread(self.path, stop_before_pixels=True, force=True)
            if self.frame is not None:
                dataset.update({element.tag: element for element in classic_elements(dataset, self.frame)})
            for tracer in dataset.get("RadiopharmaceuticalInformationSequence") or ():
                list(tracer.iterall())  # pydicom parses on first use, which should be here
            return dataset


def read_planes(path: Path) -> list[Plane]:
    """Nothing for a file that is not DICOM."""
    plane = Plane(path, {})
    if not path.is_file():
        return []
    with path.open("rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < 132:
            return []
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            has_preamble = data[128:132] == b"DICM"
            if not has_preamble and data[:2] not in (b"\x02\x00", b"\x08\x00"):
                return []
            try:
                needs_pydicom = _walk(data, 132 * has_preamble, plane)
            except struct.error:
                plane.is_cut_off, needs_pydicom = True, False
    if needs_pydicom:
        try:
            return _with_pydicom(plane)
        except InputError:
            plane.is_cut_off = True
    return [plane] if has_preamble or plane.text("SOPClassUID") else []


def _walk(data: mmap.mmap, at: int, plane: Plane) -> bool:
    """Fill in `plane` from the top-level elements. Returns whether the file holds more than this can find."""
    values, end, depth = plane.values, len(data), 0
    explicit, in_meta, has_groups = True, True, False
    while at < end or depth:
        group, element, code, length = _element(data, at)
        if in_meta and group != 2:
            if values.get("TransferSyntaxUID") in _NOT_WALKABLE:
                return True
            explicit, in_meta = code in _SHORT or code in _LONG, False
        at += 8
        if not explicit or group == 0xFFFE or code not in _SHORT:
            at += 4 * (explicit and group != 0xFFFE and code in _LONG)
            (length,) = _length(data, at - 4)
        tag = group << 16 | element
        if depth:
            depth -= tag == _SEQUENCE_END
        elif tag in _TAGS and length < 1024:
            raw = data[at : at + length]
            text = str(int.from_bytes(raw, "little")) if raw and tag in _BINARY else raw.decode("latin-1")
            if at + length <= end:
                values[_TAGS[tag]] = text.strip(" \0")
        elif tag == _PER_FRAME:
            has_groups = True
        elif tag == _PIXELS:
            plane.pixels_at, plane.pixel_bytes = at, length
        if length == _UNDEFINED:
            depth += group != 0xFFFE
        else:
            at += length
        if plane.pixels_at and not depth:
            break
    plane.is_cut_off = at > end or not plane.pixels_at
    return has_groups and not plane.is_cut_off


def _with_pydicom(plane: Plane) -> list[Plane]:
    with parsing(plane.path):
        dataset = pydicom.dcmread(plane.path, stop_before_pixels=True, force=True)
        shared = plane.values | _as_text(dataset[tag] for tag in _TAGS if tag in dataset)
        if "PerFrameFunctionalGroupsSequence" not in dataset:
            return [Plane(plane.path, shared)]
        frames = range(len(dataset.PerFrameFunctionalGroupsSequence))
        return [
            Plane(plane.path, shared | _as_text(classic_elements(dataset, n)), n, 0, plane.pixel_bytes) for n in frames
        ]


def _as_text(elements: Iterable[DataElement]) -> dict[str, str]:
    return {
        _TAGS[item.tag]: "\\".join(map(str, item.value if isinstance(item.value, MultiValue) else [item.value]))
        for item in elements
        if item.tag in _TAGS and not item.is_empty
    }


def check_plane(plane: Plane) -> None:
    """That the file holds the pixels that its header claims."""
    if plane.is_cut_off:
        raise cut_off(plane.path)
    rows, columns = plane.shape
    if max(rows, columns) > 2048:
        check_size(str(plane.path), (2, rows, columns))
    if plane.number("SamplesPerPixel", 1) != 1:
        raise InputError(f"{plane.path} is a colour picture. Export the quantitative series.")
    n_frames = plane.number("NumberOfFrames", 1)
    if n_frames > 1 and plane.frame is None:
        raise InputError(f"{plane.path} holds several frames but not their positions. Export one file per slice.")
    needed = int(rows * columns * n_frames * plane.number("BitsAllocated")) // 8
    if plane.pixel_bytes not in (0, _UNDEFINED) and not 0 <= plane.pixel_bytes - needed < 2 * columns:
        raise InputError(
            f"{plane.path} claims a matrix of {columns} x {rows}, which needs {needed:,} bytes, but it holds "
            f"{plane.pixel_bytes:,}. Export the series again."
        )


def stored_values(plane: Plane, content: bytes) -> np.ndarray:
    """All frames of the file whose bytes are `content`, `(n_frames, rows, columns)`."""
    values = plane.values
    is_plain = plane.text("TransferSyntaxUID") in _PLAIN and plane.pixels_at
    with parsing(plane.path):
        if is_plain and values.get("BitsAllocated") == values.get("BitsStored") == "16":
            dtype = "<i2" if values.get("PixelRepresentation") == "1" else "<u2"
            return np.frombuffer(content, dtype, math.prod(plane.shape), plane.pixels_at).reshape(1, *plane.shape)
        dataset = pydicom.dcmread(io.BytesIO(content), force=True)
        syntax = dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value
        try:
            return dataset.pixel_array.reshape(-1, *plane.shape)
        except (NotImplementedError, RuntimeError) as error:
            raise InputError(
                f"The pixels of {plane.path} ({syntax.name}) cannot be decoded. Export the series uncompressed."
            ) from error


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """pydicom has no one exception for a damaged file."""
    try:
        yield
    except (
        *(InvalidDicomError, BytesLengthException, struct.error, zlib.error, NotImplementedError),
        *(AttributeError, EOFError, LookupError, OSError, TypeError, ValueError),
    ) as error:
        raise cut_off(path) from error
