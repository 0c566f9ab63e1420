"""PETLINK words in Siemens' DICOM wrappers: `.dcm` or `.ima`, with or without a `.bf` beside it, and `.ptd`."""

import os
import re
from copy import deepcopy
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.formats.flat import FlatSink
from mdpet_cli.listmode.formats.petlink import WORD_COUNT, PetlinkScan
from mdpet_cli.listmode.header import MAX_HEADER_BYTES, Header
from mdpet_cli.listmode.scan import Part, Sink, with_ending

_HEADER_TAGS = (0x0029_1010, 0x0029_1110)
_WORDS_TAG = 0x7FE1_1010
_PTD_END = b"LARGE_PET_LM_RAWDATA"
_XML_DOSE = re.compile(r"(?<=<InjectedDose>)\s*\d[\d.eE+]*\s*(?=</InjectedDose>)")


class WrappedScan(PetlinkScan):
    """PETLINK whose Interfile header is inside a DICOM object."""

    def __init__(self, path: Path, dataset: pydicom.Dataset, data: Path, offset: int, n_bytes: int) -> None:
        super().__init__(_header(path, dataset), data, offset, n_bytes)
        self._dataset = dataset

    def wrapper(self, data_name: str, part: Part, count: int, duration_s: float | None) -> pydicom.Dataset:
        """The DICOM object for a part of this scan, with every copy of the dose scaled, and identifiers of its own."""
        dataset = deepcopy(self._dataset)
        for element in dataset.iterall():
            value = element.value
            if element.keyword == "RadionuclideTotalDose" and value and part.keep < 1:
                element.value = f"{float(value) * part.keep:.9g}"
            elif isinstance(value, bytes | str) and element.tag.is_private:
                text = old = os.fsdecode(value)
                if element.tag in _HEADER_TAGS and _is_header(text):
                    text = self.updated(Header(self.path, text), data_name, part, count, duration_s).text
                if part.keep < 1:
                    text = _XML_DOSE.sub(partial(_scaled_at_same_width, part.keep), text)
                if text != old:
                    raw = os.fsencode(text)
                    element.value = text if isinstance(value, str) else raw + b"\0" * (len(raw) % 2)
        for keyword in ("SeriesInstanceUID", "SOPInstanceUID"):
            sources = [keyword, dataset.get(keyword), ascii(data_name), part, count]
            setattr(dataset, keyword, generate_uid(entropy_srcs=list(map(str, sources))))
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        return dataset


class DicomScan(WrappedScan):
    """The words are in the `.bf` file of the same name, or else inside the DICOM file."""

    data_suffix = ".bf"

    def __init__(self, path: Path, dataset: pydicom.Dataset) -> None:
        self.suffix = path.suffix if path.suffix.casefold() in (".dcm", ".ima") else ".dcm"
        beside = [other for ending in (".bf", ".BF") if (other := path.with_suffix(ending)).is_file()]
        inside = dataset.get_item(_WORDS_TAG, keep_deferred=True)
        declared = 4 * _header(path, dataset).number(WORD_COUNT)
        self._embedded = False
        if isinstance(inside, RawDataElement) and inside.length in (declared, 2 * declared) and declared:
            self._embedded = True
            del dataset[_WORDS_TAG]
            n_bytes = min(inside.length, path.stat().st_size - inside.value_tell)
            super().__init__(path, dataset, path, inside.value_tell, n_bytes)
        elif beside:
            super().__init__(path, dataset, beside[0], 0, beside[0].stat().st_size)
        else:
            raise InputError(f"{path} holds only a header. Put its data, {path.with_suffix('.bf').name}, beside it.")
        self.format += " in DICOM" if self._embedded else " in DICOM and .bf"

    def create(self, stem: Path, part: Part) -> Sink:
        data, path = with_ending(stem, ".bf"), with_ending(stem, self.suffix)

        def write_wrapper(count: int, duration_s: float | None) -> None:
            dataset = self.wrapper(data.name, part, count, duration_s)
            with data.open("rb") as words:
                if self._embedded:
                    dataset.add_new(_WORDS_TAG, "OB", words)
                dataset.save_as(path)
            if self._embedded:
                data.unlink()

        return FlatSink(data, write_wrapper)


class PtdScan(WrappedScan):
    """The words, then a DICOM file, its length and a closing text. Some tools leave out the last two."""

    suffix, data_suffix = ".ptd", None

    def __init__(self, path: Path) -> None:
        size = path.stat().st_size
        with path.open("rb") as file:
            file.seek(max(0, size - 16 * MAX_HEADER_BYTES))
            tail = file.read()
        self._closed = tail.endswith(_PTD_END)
        if self._closed:
            stop = len(tail) - len(_PTD_END) - 4
            start = stop - int.from_bytes(tail[stop : stop + 4], "little")
        else:
            start, stop = tail.rfind(bytes(128) + b"DICM"), len(tail)
        dataset = _read_dicom(BytesIO(tail[start:stop])) if start >= 0 else None
        if dataset is None:
            raise InputError(f"{path} does not end in the header of a .ptd file, so it is cut off. Copy it again.")
        if not _is_list_mode(dataset):
            kind = _image_type(dataset)[-1:] or ["something else"]
            raise InputError(f"{path} holds {kind[0]}, not list-mode. Give the .ptd file of type PET_LISTMODE.")
        super().__init__(path, dataset, path, 0, size - len(tail) + start)
        self.format += " in .ptd"

    def create(self, stem: Path, part: Part) -> Sink:
        path = with_ending(stem, self.suffix)

        def append_wrapper(count: int, duration_s: float | None) -> None:
            self.wrapper(stem.name + ".l", part, count, duration_s).save_as(dicom := BytesIO())
            closing = len(dicom.getvalue()).to_bytes(4, "little") + _PTD_END
            with path.open("ab") as file:
                file.write(dicom.getvalue() + closing * self._closed)

        return FlatSink(path, append_wrapper)


def open_dicom(path: Path) -> DicomScan | None:
    """None for any DICOM file that is not list-mode."""
    dataset = _read_dicom(path)
    return DicomScan(path, dataset) if dataset is not None and _is_list_mode(dataset) else None


def _read_dicom(source: Path | BinaryIO) -> pydicom.Dataset | None:
    try:
        return pydicom.dcmread(source, defer_size=MAX_HEADER_BYTES if isinstance(source, Path) else None)
    except (InvalidDicomError, EOFError, ValueError, NotImplementedError):
        return None


def _image_type(dataset: pydicom.Dataset) -> list[str]:
    return re.findall(r"\w+", str(dataset.get("ImageType", "")))


def _is_list_mode(dataset: pydicom.Dataset) -> bool:
    return "PET_LISTMODE" in _image_type(dataset)


def _is_header(text: str) -> bool:
    return ":=" in text and not text.startswith("SV10")


def _header(path: Path, dataset: pydicom.Dataset) -> Header:
    for tag in _HEADER_TAGS:
        if tag in dataset and _is_header(text := os.fsdecode(dataset[tag].value or b"")):
            return Header(path, text)
    raise InputError(f"{path} has lost its private header (0029,1010). Export it again, keeping private tags.")


def _scaled_at_same_width(keep: float, found: re.Match[str]) -> str:
    """Siemens' tools are reported to fail if the number of digits changes. It does only where precision needs it."""
    old = found[0].strip()
    value = float(old) * keep
    same = f"{value:0{len(old)}.{len(old.partition('.')[2])}f}"
    return same if abs(float(same) - value) <= 1e-4 * value else f"{value:.9g}"
