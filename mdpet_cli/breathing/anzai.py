"""Anzai AZ-733 `.daf` files."""

import re
from pathlib import Path

import numpy as np

from mdpet_cli.breathing.table import Table, to_number
from mdpet_cli.breathing.trace import Trace
from mdpet_cli.errors import InputError

INTERVAL_MS = 25
_COLUMNS = "DataNo., RespLevel, RespPhase, RespGate, EcgLevel, EcgPeak, EcgGate, GateOut, BeamIn"
_RISING, _PEAK, _FALLING = 1, 2, 3


def parse_anzai(path: Path, lines: list[str]) -> Trace:
    """Read the level, the start time and the device's peak marks."""
    at = next((i for i, line in enumerate(lines) if "resplevel" in line.casefold()), 0)
    head = "\n".join(lines[:at])
    interval = re.search(r"data time\(msec\)\W*(\d+(?:\.\d+)?)", head, re.I)
    if not interval or not float(interval[1]):
        raise InputError(f"{path} lacks Anzai's 'Data Time(msec)' line or column names. Give the .daf as exported.")
    names = [name.strip('*" ') for name in re.split(r'[,;\t|]|(?<=[\w."]) +', lines[at].casefold())]
    table = Table.parse(path, lines, at + 1)
    number = table.numbers(0)
    time_s = table.rising(number) * float(interval[1]) / 1000
    amplitude = table.numbers(names.index("resplevel") if "resplevel" in names else 1)
    amplitude[number == 0] = np.nan  # a dummy row of zeros
    last = re.search(r"^\W*sample\W*(\d+)", head, re.I | re.M)
    if last and number[-1] < int(last[1]):
        raise InputError(
            f"{path} ends at row {number[-1]:.0f}, but its header says {last[1]}: the file is cut off. "
            "Copy it again, or correct its 'Sample' line."
        )
    marks = table.numbers(names.index("respphase")) == _PEAK if "respphase" in names else np.zeros(len(number), bool)
    start = re.search(r"start\(hh:mm:ss\)\W*(\d+:\d+:\d+(?:[.,]\d+)?)", head, re.I)
    clock_s = to_number(start[1]) + number[0] * float(interval[1]) / 1000 if start else None
    return Trace(time_s, amplitude, "Anzai", str(path), inhale="up", clock_s=clock_s, marks_s=time_s[marks])


def write_anzai(path: Path, level: np.ndarray, peaks_s: np.ndarray, date: str, clock_s: float) -> None:
    """Write levels, nominally 0 to 100 and `INTERVAL_MS` apart, that start at `clock_s` on `date` (yyyy/mm/dd)."""
    phase = np.where(np.gradient(level) > 0, _RISING, _FALLING)
    phase[np.rint(peaks_s * 1000 / INTERVAL_MS).astype(int)] = _PEAK
    minutes, milliseconds = divmod(round(clock_s * 1000) % 86_400_000, 60_000)
    lines = [
        '"AZ733V","Version 3.0AW3 "',
        f'"Date:","{date}"',
        f'"Start(hh:mm:ss):","{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"',
        f'"Sample:",{len(level) - 1}',
        '"Comment:","Simulated by mdpet"',
        f'"Data Time(msec):",{INTERVAL_MS}',
        f'"***{_COLUMNS}, Error Message(Inter Lock)[Magn/Posi]***"',
        '"***Data start***"',
        *(f'{i},{round(level[i])},{phase[i]},0,0,0,0,0,0,"(0)[1.00/ 0]"' for i in range(len(level))),
    ]
    path.write_text("\n".join(lines) + "\n")
