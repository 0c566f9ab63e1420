"""Text headers of `key := value` lines, which can be edited while every other byte stays as it was."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from mdpet_cli.errors import InputError

DOSE = "tracer activity at time of injection (Bq)"
DATA_FILE = "name of data file"
MAX_HEADER_BYTES = 1 << 20


@dataclass(frozen=True)
class Header:
    """Keys match whatever their case, their spaces, and a leading `!` or `%`."""

    path: Path
    text: str
    separator: str = ":="

    @classmethod
    def read(cls, path: Path, separator: str = ":=") -> Header:
        with path.open("rb") as file:
            return cls(path, os.fsdecode(file.read(MAX_HEADER_BYTES)).removeprefix("\ufeff"), separator)

    def __bytes__(self) -> bytes:
        return os.fsencode(self.text)

    def get(self, key: str) -> str:
        """The value, or an empty string."""
        found = self._pattern(key).search(self.text)
        return found[2].strip() if found else ""

    def numbers(self, key: str) -> list[float]:
        """A value such as `{64, 63, 63}`; empty if the key is absent."""
        try:
            values = [float(part) for part in self.get(key).strip("{}").split(",") if part.strip()]
            if all(map(math.isfinite, values)):
                return values
        except ValueError:
            pass
        raise InputError(f"In {self.path}, '{key}' is {self.get(key)[:40]!r}, which is not a number.")

    def number(self, key: str) -> float:
        """0 if the key is absent."""
        values = self.numbers(key) or [0]
        if len(values) > 1 or values[0] < 0:
            raise InputError(f"In {self.path}, '{key}' is {self.get(key)[:40]!r}. Write one number, 0 or more.")
        return values[0]

    def with_values(self, values: dict[str, str | float]) -> Header:
        """A copy with new values for those keys that it has."""
        text = self.text
        for key, value in values.items():
            written = value if isinstance(value, str) else f"{value:.15g}"
            text = self._pattern(key).sub(r"\g<1>" + written.replace("\\", r"\\"), text)
        return replace(self, text=text)

    def data_file(self, key: str = DATA_FILE) -> Path:
        """The file that the header names. It may have been written with a Windows path, or renamed with the header."""
        named, folder = self.get(key), self.path.parent
        for path in (folder / named, folder / PureWindowsPath(named).name, self.path.with_suffix("")):
            if path != self.path and path.is_file():
                return path
        raise InputError(f"{self.path} names the data file {named!r}, which is not there. Put it beside the header.")

    def _pattern(self, key: str) -> re.Pattern[str]:
        letters = r"[ \t]*".join(map(re.escape, key.replace(" ", "")))
        value = r"([^\r\n\0;]*)" if self.separator == ":=" else r"([^\r\n#]*)"
        return re.compile(rf"((?:^|(?<=\r))[ \t!%]*{letters}[ \t]*{self.separator}[ \t]*){value}", re.I | re.M)
