"""Read a breathing trace from any of the supported files."""

import gzip
import json
import re
import unicodedata
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from mdpet_cli.breathing.anzai import parse_anzai
from mdpet_cli.breathing.table import Table, to_number
from mdpet_cli.breathing.trace import MAX_DURATION_S, Trace
from mdpet_cli.errors import InputError

SUFFIXES = (".daf", ".vxp", ".resp", ".csv", ".tsv", ".tsv.gz", ".txt", ".dat", "_physio.json")
_MAX_BYTES = 200_000_000
_SLOWEST_HZ = 2
_DAY_S = 86_400


@dataclass(frozen=True)
class Columns:
    """What a plain table may not say about itself. Columns go by name or by number, counting from 1."""

    amplitude: str | None = None
    time: str | None = None
    time_unit: Literal["s", "ms"] | None = None
    rate_hz: float | None = None


def read_trace(path: Path, columns: Columns | None = None) -> Trace:
    """Read an Anzai, Varian, BIDS, Siemens PMU or plain text trace. The content tells which, not the name."""
    if path.name.casefold().endswith(".rawphase"):
        raise InputError(f"{path} is Anzai's raw phase file. Give the .daf file beside it.")
    if path.name.endswith("_physio.json"):
        path = path.with_suffix(".tsv.gz")
    text = _read_text(path)
    head, lines = text[:4000].casefold(), text.splitlines()
    if "az733" in head or "data time(msec)" in head:
        trace = parse_anzai(path, lines)
    elif "data_layout" in head:
        trace = _parse_varian(path, lines)
    elif "logstartmdhtime" in text[-4000:].casefold() or path.suffix.casefold() == ".resp":
        trace = _parse_pmu(path, text)
    elif re.search(r"_physio\.tsv(\.gz)?$", path.name, re.I):
        trace = _parse_bids(path, lines)
    else:
        trace = _parse_plain(Table.parse(path, lines), columns or Columns())
    if trace.rate_hz < _SLOWEST_HZ:
        raise InputError(
            f"{path} has a sample every {1 / trace.rate_hz:g} s, too few to follow breathing. "
            "If its times are in milliseconds, pass --time-unit ms."
        )
    if trace.duration_s > MAX_DURATION_S:
        raise InputError(f"{path} lasts {trace.duration_s / 3600:.1f} hours. Cut it to 6 hours or less.")
    return trace


def _read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.casefold() == ".gz" else open)(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is not a whole gzip file. Copy it again.") from None
    if len(content) > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES // 10**6} MB, too large for a breathing trace.")
    if b"\0" in content[:4000]:
        raise InputError(f"{path} is binary or UTF-16, but a trace is plain text. Save it as UTF-8 text or CSV.")
    return unicodedata.normalize("NFKC", content.decode("utf-8-sig", errors="replace"))


def _parse_varian(path: Path, lines: list[str]) -> Trace:
    table = Table.parse(path, lines)
    head = "\n".join(table.preamble).casefold()
    layout = re.search(r"data_layout\W*(.*)", head)
    names = re.findall(r"\w+", layout[1]) if layout else []
    if not {"amplitude", "timestamp"} <= set(names):
        raise InputError(f"{path} has no amplitude and timestamp in its Data_layout. Give the .vxp as exported.")
    time_s = table.rising(table.numbers(names.index("timestamp"))) / 1000
    scale = re.search(r"scale_factor\W*(\d+(?:[.,]\d+)?)", head)
    amplitude = table.numbers(names.index("amplitude")) * (to_number(scale[1]) if scale else 1)
    if "validflag" in names:
        # -2 covers whole, clean breaths in real files, so it is left to our own test of the cycles.
        amplitude[~np.isin(table.numbers(names.index("validflag")), (0, -2))] = np.nan
    marks = [mark.upper() == "Z" for mark in table.text(names.index("mark"))] if "mark" in names else []
    return Trace(time_s, amplitude, "Varian", str(path), inhale="down", marks_s=time_s[np.flatnonzero(marks)])


def _parse_bids(path: Path, lines: list[str]) -> Trace:
    sidecar = path.with_name(re.sub(r"\.tsv(\.gz)?$", ".json", path.name, flags=re.I))
    try:
        facts = json.loads(sidecar.read_bytes())
        rate_hz, start_s = float(facts["SamplingFrequency"]), float(facts["StartTime"])
        column = [str(name).casefold() for name in facts["Columns"]].index("respiratory")
        if not (0 < rate_hz < np.inf and np.isfinite(start_s)):
            raise ValueError
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} needs {sidecar.name} beside it, with SamplingFrequency, StartTime and a column 'respiratory'."
        ) from None
    amplitude = Table.parse(path, lines).numbers(column)
    return Trace(np.arange(len(amplitude)) / rate_hz, amplitude, "BIDS physio", str(path), offset_s=start_s)


def _parse_pmu(path: Path, text: str) -> Trace:
    start, stop = (re.search(rf"log{end}mdhtime\W*(\d+)", text[-4000:], re.I) for end in ("start", "stop"))
    body, *footer = re.split(r"\b5003\b", re.sub(r"\b5002\b.*?\b6002\b", " ", text, flags=re.S), maxsplit=1)
    tokens = np.array(re.findall(r"\b\d{1,10}\b", body)[4:], dtype=np.int64)
    is_sample = tokens < 4096
    if not (start and stop and footer) or start[1] == stop[1] or is_sample.sum() < 3:
        raise InputError(f"{path} lacks the samples or the closing times of a Siemens .resp log. It may be cut off.")
    amplitude = tokens[is_sample].astype(float)
    step_s = (int(stop[1]) - int(start[1])) / 1000 % _DAY_S / len(amplitude)
    time_s, marks_s = np.arange(len(amplitude)) * step_s, np.cumsum(is_sample)[tokens == 5000] * step_s
    return Trace(time_s, amplitude, "Siemens PMU", str(path), clock_s=int(start[1]) / 1000, marks_s=marks_s)


def _parse_plain(table: Table, columns: Columns) -> Trace:
    names, path = table.names, table.path
    stated = re.search(r"sampl\w* (?:rate|frequency)\W*(?:hz)?\W*(\d+(?:\.\d+)?)", "\n".join(table.preamble), re.I)
    rate_hz = columns.rate_hz or (float(stated[1]) if stated else None)
    time = None if columns.rate_hz else _find_column(table, columns.time, r"^t\b|^t_|time|^sec|^m?s$")
    amplitude = _find_column(table, columns.amplitude, r"resp|breath|ampl|signal|level|belt", besides=time)
    if time is None and not rate_hz and table.width == 2:
        time = 1 if amplitude == 0 else 0
    if amplitude is None:
        others = [column for column in range(table.width) if column != time]
        if not others:
            raise InputError(f"{path} has times but no breathing values. Export it again with both.")
        if len(others) > 1:
            raise InputError(
                f"{path} has {table.width} columns, and their names do not tell which holds the breathing. "
                "Pass --column, with a name or a number. (A single column must use decimal points, not commas.)"
            )
        amplitude = others[0]
    if time is None:
        if not rate_hz:
            raise InputError(f"{path} has no time column and states no rate. Pass --time-column or --rate.")
        if table.width == 1:  # an empty line is a missing sample
            rows = np.array(table.line_numbers) - table.line_numbers[0]
            rows = rows // np.diff(rows).min()
        else:
            rows = np.arange(len(table.rows))
        return Trace(rows / rate_hz, table.numbers(amplitude), "text", str(path))
    values = table.numbers(time)
    if table.text(time)[0].count(":") == 2:
        values = np.unwrap(values, period=_DAY_S)
        return Trace(table.rising(values), table.numbers(amplitude), "text", str(path), clock_s=float(values[0]))
    named_ms = names and re.search(r"(?<![a-z])(ms|msec|millisec\w*)(?![a-z])", names[time])
    per_second = 1000 if (columns.time_unit or ("ms" if named_ms else "s")) == "ms" else 1
    return Trace(table.rising(values) / per_second, table.numbers(amplitude), "text", str(path))


def _find_column(table: Table, asked: str | None, pattern: str, besides: int | None = None) -> int | None:
    """The column that was asked for, or else the only one whose name matches `pattern`."""
    names = table.names
    if asked is None:
        found = [i for i, name in enumerate(names[: table.width]) if i != besides and re.search(pattern, name)]
        return found[0] if len(found) == 1 else None
    if asked.casefold() in names:
        return names.index(asked.casefold())
    if asked.isdecimal() and 1 <= int(asked) <= table.width:
        return int(asked) - 1
    raise InputError(f"{table.path} has no column {asked!r}. It has: {', '.join(names) or f'1 to {table.width}'}.")
