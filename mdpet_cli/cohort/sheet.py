"""Read a list of studies as people save it: CSV with any usual separator and encoding, or an Excel workbook."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from charset_normalizer import from_bytes

from mdpet_cli.errors import InputError

MAX_STUDIES = 50_000
MAX_BYTES = 50_000_000
_TITLE_ROWS, _MAX_COLUMNS = 50, 500

type Rows = list[list[str]]


@dataclass(frozen=True)
class Sheet:
    path: Path
    headings: list[str]
    rows: dict[int, list[str]]
    """The rows that hold anything, by the number that a spreadsheet shows. None is shorter than `headings`."""


def plain(heading: str) -> str:
    """`Time unit`, `time_unit` and `--time-unit` are one heading."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def read_sheet(path: Path, known: Collection[str]) -> Sheet:
    """The table under the row with the most `known` headings. Titles above it, and empty rows, are passed over."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, too large for a list of studies.")
    content = path.read_bytes()
    tables = _worksheets(path, content) if content.startswith((b"PK\x03\x04", b"\xd0\xcf")) else _splits(path, content)
    candidates = (
        (sum(plain(cell) in known for cell in row), index, rows)
        for rows in tables
        for index, row in enumerate(rows[:_TITLE_ROWS])
    )
    score, index, rows = max(candidates, key=lambda candidate: candidate[0], default=(0, 0, []))
    if not score:
        raise InputError(f"{path} has no row of headings. Start it with one, such as: study,input")
    headings = rows[index]
    body = {
        number: row + [""] * (len(headings) - len(row))
        for number, row in enumerate(rows[index + 1 :], index + 2)
        if any(row) and row != headings and not row[0].startswith("# ")
    }
    if not body:
        raise InputError(f"{path} has headings, but no study under them.")
    if len(body) > MAX_STUDIES:
        raise InputError(f"{path} lists over {MAX_STUDIES:,} studies. Split it.")
    return Sheet(path, headings, body)


def _splits(path: Path, content: bytes) -> Iterator[Rows]:
    """The text as split by each separator. Tabs come first, so that a single column keeps its commas."""
    decoded = from_bytes(content, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as CSV UTF-8 or as .xlsx.")
    for separator in "\t,;|":
        reader = csv.reader(io.StringIO(str(decoded), newline=""), delimiter=separator, skipinitialspace=True)
        try:
            yield [[cell.strip() for cell in row] for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}, cannot be read as a table: {error}.") from None


def _worksheets(path: Path, content: bytes) -> list[Rows]:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and drop-down lists, which do not matter here
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            tables = []
            for sheet in sorted(book.worksheets, key=lambda sheet: sheet is not book.active):
                sheet.reset_dimensions()
                rows = islice(sheet.iter_rows(values_only=True), 2 * MAX_STUDIES)
                tables.append([[_text(value) for value in row[:_MAX_COLUMNS]] for row in rows])
            return tables
    except (BadZipFile, KeyError, OSError, ParseError, ValueError):
        raise InputError(f"{path} is not a whole, unprotected .xlsx workbook. Save it as .xlsx or as CSV.") from None


def _text(value: object) -> str:
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value).strip()
