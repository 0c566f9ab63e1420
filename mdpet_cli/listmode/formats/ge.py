"""Uncompressed GE RDF9 list-mode: an HDF5 file around a stream of records of 6, 8 or 16 bytes."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.scan import SECTORS, UNPLACED, Chunk, Part, Scan, Sink, with_ending

_STREAM = "ListData/listData"
_DURATION_MS, _PROMPTS = "HeaderData/AcqStats/frameDuration", "HeaderData/AcqStats/totalPrompts"
_DOSES = ("HeaderData/ExamData/tracerActivity", "HeaderData/ExamData/postInjectionActivity")
_LENGTHS = np.array([0, 3, 4, 8])
"""A record's length in 16-bit words, by its lowest two bits. In a chunk every record is padded to the longest."""
_COINCIDENCE, _KIND = 0b100, 0b111_1100
_WINDOW = 4096
_SPARE_BYTES = 1 << 23


class GeScan(Scan):
    """Every coincidence is a prompt. Which end of the scanner the feet are at is not described in public."""

    format, can_locate = "GE RDF9", True

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path, self.inputs, self.suffix = path, [path], path.suffix or ".BLF"
        if _number(file, "HeaderData/ListHeader/isListCompressed"):
            raise InputError(f"{path} is compressed in a way that GE has not published. Export it uncompressed.")
        version = _number(file, "HeaderData/RDFConfiguration/fileVersion/majorVersion")
        if version != 9 or file[_STREAM].ndim != 1:
            raise InputError(f"{path} is GE RDF version {version:g}, but only version 9 list-mode can be read.")
        self.n_records = file[_STREAM].nbytes // 6
        self.duration_s = _number(file, _DURATION_MS) / 1000 or None
        self.thinning_scales = "dose" if _number(file, _DOSES[0]) else None

    def chunks(self, size: int) -> Iterator[Chunk]:
        with h5py.File(self.path, "r") as file:
            stream, rest = file[_STREAM], np.empty(0, np.uint8)
            for start in range(0, len(stream), step := max(1, 6 * size // stream.dtype.itemsize)):
                data = np.concatenate([rest, stream[start : start + step].view(np.uint8)])
                records, used = self._split(data[: len(data) // 2 * 2].view("<u2"))
                rest = data[2 * used :]
                ticks = np.flatnonzero(records[:, 0] & _KIND == 0)
                tick_ms = records[ticks, 1] + (records[ticks, 2].astype(np.int64) << 16)
                yield Chunk(records, np.flatnonzero(records[:, 0] & _COINCIDENCE == 0), ticks, tick_ms)
            if len(rest):
                self.refuse_short("it ends in the middle of a record")

    def _split(self, words: np.ndarray) -> tuple[np.ndarray, int]:
        """The whole records in `words`, and how many words they take. Runs of one length are cut at once."""
        records, count, at = np.zeros((len(words) // 3, 8), "<u2"), 0, 0
        while at < len(words):
            if not (length := _LENGTHS[code := words[at] & 3]):
                raise InputError(f"{self.path} holds a record of no known length. Export it again, uncompressed.")
            if not (fit := min(_WINDOW, (len(words) - at) // length)):
                break
            run = words[at : at + fit * length].reshape(fit, length)
            n = int(np.argmax(np.append(run[:, 0] & 3 != code, True)))
            records[count : count + n, :length] = run[:n]
            count, at = count + n, at + n * length
        return records[:count], at

    def count_prompts(self, chunk: Chunk) -> int:
        return chunk.n_events

    def locate(self, records: np.ndarray) -> np.ndarray:
        slab = ((records[:, 1] & 63) + (records[:, 2] & 63)) >> 2
        return np.where(records[:, 0] & _COINCIDENCE, slab * SECTORS + (records[:, 1] >> 13), UNPLACED)

    def create(self, stem: Path, part: Part) -> Sink:
        return _GeSink(self.path, with_ending(stem, self.suffix), part.keep)


class _GeSink(Sink):
    def __init__(self, source: Path, path: Path, keep: float) -> None:
        self._path, self._prompts, self._pending = path, 0, bytearray()
        with h5py.File(source, "r") as old:
            self._need_room(source.stat().st_size - old[_STREAM].id.get_storage_size())
            self._file = h5py.File(path, "w", rdcc_nbytes=0)
            for group in (old, old["ListData"]):
                self._file.require_group(group.name).attrs.update(group.attrs)
                for item in group.values():
                    if not f"/{_STREAM}/".startswith(f"{item.name}/"):
                        old.copy(item, self._file, item.name)
            self._stream = self._file.create_dataset(
                _STREAM, (0,), old[_STREAM].dtype, maxshape=(None,), chunks=(1 << 18,)
            )
            self._stream.attrs.update(old[_STREAM].attrs)
        for name in _DOSES:
            self._set(name, _number(self._file, name) * keep)

    def write(self, records: np.ndarray) -> None:
        self._prompts += int(np.count_nonzero(records[:, 0] & _COINCIDENCE))
        self._pending += records[np.arange(8) < _LENGTHS[records[:, :1] & 3]].tobytes()
        self._flush(len(self._pending) >> 20 << 20)

    def finish(self, new_duration_s: float | None) -> None:
        self._flush(len(self._pending))
        self._set(_PROMPTS, self._prompts)
        if new_duration_s:
            self._set(_DURATION_MS, round(new_duration_s * 1000))
        self._file.close()

    def close(self) -> None:
        with suppress(OSError, RuntimeError):
            self._file.close()

    def _flush(self, n_bytes: int) -> None:
        if n_bytes:
            self._need_room(n_bytes)
            values = np.frombuffer(self._pending[:n_bytes], self._stream.dtype)
            self._stream.resize((len(self._stream) + len(values),))
            self._stream[-len(values) :] = values
            del self._pending[:n_bytes]

    def _need_room(self, n_bytes: int) -> None:
        """HDF5 cannot close a file cleanly once a write has failed, so a full disk must be seen coming."""
        if shutil.disk_usage(self._path.parent).free < n_bytes + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _set(self, name: str, value: float) -> None:
        if name in self._file:
            self._file[name][...] = value


def open_hdf5(path: Path) -> GeScan | None:
    """None for any HDF5 file that is not GE list-mode."""
    try:
        file = h5py.File(path, "r")
    except OSError:
        raise InputError(f"{path} is an HDF5 file that is cut off or damaged. Copy it again.") from None
    with file:
        return GeScan(path, file) if _STREAM in file else None


def _number(file: h5py.File, name: str) -> float:
    return float(np.ravel(file[name][()])[0]) if name in file else 0
