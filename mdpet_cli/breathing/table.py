"""Rows of numbers in a text file, however they were separated when it was last saved."""

from __future__ import annotations

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mdpet_cli.errors import InputError

_MISSING = {"", "n/a", "na", "nan", "null", "none", "#n/a", "-"}
_NUMBER = r"(?:[-+]?[.,]?\d[\d.,:e+-]*|nan?|#?n/a|-?inf(?:inity)?)"
_STARTS_WITH_NUMBER = re.compile(rf"""[\s"']*{_NUMBER}["']?\s*($|[,;\t|]|\s["']?{_NUMBER})""", re.I)
_HAS_CONTENT = re.compile(r"""[^\s,;|"']""")


@dataclass(frozen=True)
class Table:
    """The lines of a file from its first row of numbers on, and the text above them."""

    path: Path
    preamble: list[str]
    rows: list[list[str]]
    line_numbers: list[int]
    separator: str

    @classmethod
    def parse(cls, path: Path, lines: list[str], first: int = 0) -> Table:
        """Split `lines`, looking for the first row of numbers from index `first` on."""
        start = next((i for i in range(first, len(lines)) if _STARTS_WITH_NUMBER.match(lines[i])), len(lines))
        numbers = [i + 1 for i in range(start, len(lines)) if _HAS_CONTENT.search(lines[i]) and lines[i][0] != "#"]
        if len(numbers) < 3:
            raise InputError(f"{path} holds {len(numbers)} rows of numbers, so it is not a breathing trace.")
        body = [lines[number - 1] for number in numbers]
        sample = body[: min(50, len(body) - 1)]
        separator = next((mark for mark in "\t;|," if all(mark in line for line in sample)), " ")
        preamble = [line for line in lines[:start] if _HAS_CONTENT.search(line)]
        try:
            rows = _split(body, separator)
        except csv.Error as error:
            raise InputError(f"{path} cannot be read as a table: {error}.") from None
        if len(rows) != len(body):
            raise InputError(f"{path} has a quotation mark that is never closed. Remove it.")
        return cls(path, preamble, rows, numbers, separator)

    @property
    def width(self) -> int:
        """The number of columns, leaving out empty ones on the right."""
        return max(i + 1 for row in self.rows[:50] for i, cell in enumerate(row) if cell.strip())

    @property
    def names(self) -> list[str]:
        """The columns' names in lower case, if the line above the numbers has one for each."""
        if not self.preamble:
            return []
        header = self.preamble[-1].lstrip("# ")
        names = [name.strip().casefold() for name in _split([header], self.separator)[0]]
        if self.width == 1 and self.separator == " ":
            return [" ".join(names)]
        return names if len(names) >= self.width else []

    def text(self, column: int) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for row in self.rows]

    def numbers(self, column: int) -> np.ndarray:
        """A column as floats, with NaN where a value is missing."""
        with suppress(ValueError, IndexError):  # the usual case, and several times faster
            return np.array([float(row[column]) for row in self.rows])
        values = np.full(len(self.rows), np.nan)
        for i, cell in enumerate(self.text(column)):
            try:
                values[i] = to_number(cell)
            except ValueError:
                if cell.casefold() not in _MISSING:
                    raise InputError(
                        f"{self.path}, line {self.line_numbers[i]}: {cell[:40]!r} in column {column + 1} "
                        "is not a number. Correct or remove that line."
                    ) from None
        return values

    def rising(self, time: np.ndarray) -> np.ndarray:
        """`time` counted from its first value, once it is known to rise."""
        if len(missing := np.flatnonzero(~np.isfinite(time))):
            raise InputError(f"{self.path}, line {self.line_numbers[missing[0]]} has no time. Correct or remove it.")
        if len(wrong := np.flatnonzero(np.diff(time) <= 0)):
            i = wrong[0] + 1
            raise InputError(
                f"{self.path}, line {self.line_numbers[i]}: time goes from {time[i - 1]:g} to {time[i]:g}, "
                "but it must rise in every row. Check the time column."
            )
        return time - time[0]


def to_number(text: str) -> float:
    """A number with a decimal point or comma, or a time of day (hh:mm:ss.fff) in seconds."""
    text = text.replace(",", ".")
    if ":" in text:
        return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
    return float(text)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.strip().replace("\t", " ") for line in lines]
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
