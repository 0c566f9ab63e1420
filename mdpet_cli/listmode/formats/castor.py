"""CASToR list-mode: a `.Cdh` text header and a `.Cdf` file of events that carry their own time."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.formats.flat import FlatSink, read_records
from mdpet_cli.listmode.header import Header
from mdpet_cli.listmode.scan import Chunk, Part, Scan, Sink, with_ending

_DATA, _COUNT, _DURATION, _CALIBRATION = "Data filename", "Number of events", "Duration (s)", "Calibration factor"
_RATES = ("Scatter correction", "Random correction")


class CastorScan(Scan):
    """The header has no dose, so thinning raises the calibration factor instead."""

    format, suffix, data_suffix, thinning_scales = "CASToR", ".Cdh", ".Cdf", "calibration"

    def __init__(self, path: Path) -> None:
        self._header = header = Header.read(path, ":")
        if (header.get("Data mode").casefold(), header.get("Data type").casefold()) != ("list-mode", "pet"):
            raise InputError(f"{path} must say 'Data mode: list-mode' and 'Data type: PET'. Give a list-mode file.")
        self._data = header.data_file(_DATA)
        self.path, self.inputs = path, [path, self._data]
        self.duration_s = header.number(_DURATION) or None
        self.origin_ms = round(header.number("Start time (s)") * 1000)
        declared, size = int(header.number(_COUNT)), self._data.stat().st_size
        # The width of a float is chosen when CASToR is compiled, and shows only in the size of the file.
        single, double = (_record_type(header, float_type) for float_type in ("<f4", "<f8"))
        self._dtype = double if size == declared * double.itemsize else single
        self.n_records = size // self._dtype.itemsize
        if size > declared * self._dtype.itemsize:
            raise InputError(
                f"{self._data} has {size:,} bytes, which is not {declared:,} events of the {single.itemsize} or "
                f"{double.itemsize} bytes that {path.name} describes. It is cut off, or has fields of a newer CASToR."
            )
        if self.n_records < declared:
            self.shortfall = f"it holds {self.n_records:,} events, but its header says {declared:,}"

    def chunks(self, size: int) -> Iterator[Chunk]:
        for records in read_records(self._data, self._dtype, 0, self.n_records, size):
            time_ms = records["time"]
            ticks = np.append(0, np.flatnonzero(time_ms[1:] != time_ms[:-1]) + 1)
            yield Chunk(records, np.empty(0, np.intp), ticks, time_ms[ticks])

    def count_prompts(self, chunk: Chunk) -> int:
        return len(chunk.records)

    def create(self, stem: Path, part: Part) -> Sink:
        data = with_ending(stem, ".Cdf")

        def write_header(count: int, duration_s: float | None) -> None:
            header = self._header.with_values({_DATA: data.name, _COUNT: count})
            if duration_s:
                header = header.with_values({_DURATION: duration_s})
            if part.keep < 1:
                if not header.get(_CALIBRATION):
                    header = Header(header.path, f"{header.text.rstrip()}\n{_CALIBRATION}: 1\n", ":")
                header = header.with_values({_CALIBRATION: header.number(_CALIBRATION) / part.keep})
            with_ending(stem, self.suffix).write_bytes(bytes(header))

        return _ScalingSink(data, write_header, part.keep * part.share)


class _ScalingSink(FlatSink):
    """The duration stays, so the scatter and random rates of each event fall with the share of events that is left."""

    def __init__(self, path: Path, wrap: Callable[[int, float | None], object], factor: float) -> None:
        super().__init__(path, wrap)
        self._factor = factor

    def write(self, records: np.ndarray) -> None:
        if rates := [name for name in _RATES if name in (records.dtype.names or ())]:
            records = records.copy()
            for name in rates:
                records[name] *= self._factor
        super().write(records)


def _record_type(header: Header, float_type: str) -> np.dtype:
    optional = {
        "Attenuation correction": float_type,
        "Coincidence kind": "u1",
        **dict.fromkeys((*_RATES, "Normalization correction", "TOF information"), float_type),
    }
    fields: list[tuple] = [("time", "<u4")]
    fields += [(name, kind) for name, kind in optional.items() if header.number(f"{name} flag")]
    if directions := sum(map(bool, header.numbers("POI correction flag"))):
        fields.append(("position in crystal", float_type, (2 * directions,)))
    lines = max(1, int(header.number("Maximum number of lines per event")))
    if lines > 1:
        fields.append(("lines used", "<u2"))
    return np.dtype([*fields, ("crystals", "<u4", (lines, 2))])
