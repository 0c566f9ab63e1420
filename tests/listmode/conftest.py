"""Scans are built here from the formats' descriptions, without the package's writers."""

import numpy as np
import pytest

from mdpet_cli.breathing.trace import Trace
from mdpet_cli.listmode.signals import SignalChoice
from mdpet_cli.simulation.listmode import simulate_scan


class Petlink:
    """Events are numbered in their address, so that each can be followed into the outputs."""

    @staticmethod
    def words(n_ms=20_000, per_ms=3, first_tick=0, tags=()):
        counts = np.random.default_rng(0).poisson(per_ms, n_ms)
        events = np.arange(counts.sum() + 5) | (np.arange(counts.sum() + 5) % 7 != 0) << 30
        starts = 5 + np.cumsum(counts) - counts
        tags = [*((ms, (1 << 31) + first_tick + ms) for ms in range(n_ms)), *tags]
        tags.sort(key=lambda tag: tag[0])
        return np.insert(events, starts[[ms for ms, _ in tags]], [word for _, word in tags]).astype("<u4")

    @staticmethod
    def header(count, duration_s=20, bits=32):
        return (
            "!INTERFILE:=\r\nname of data file := C:\\export\\scan.l\r\n%patient name:=Doe^Jane\r\n"
            "%study time (hh:mm:ss GMT+00:00):=12:00:00\r\nisotope gamma halflife (sec):=122.24\r\n"
            f"Tracer Activity at time of injection (Bq):=4e+008\r\nimage duration (sec):={duration_s}\r\n"
            f"%total listmode word counts:={count}\r\n%LM event and tag words format (bits):={bits}\r\n"
        )

    def write(self, folder, words, duration_s=20):
        words.tofile(folder / "scan.l")
        (folder / "scan.l.hdr").write_bytes(self.header(len(words), duration_s, 8 * words.itemsize).encode())
        return folder / "scan.l.hdr"

    @staticmethod
    def split(words):
        """The events, their scan times and the tags."""
        is_time = words >> 29 == 4
        ticks = words[is_time].astype(int) - int(words[is_time][0])
        times = np.append(0, ticks)[np.cumsum(is_time)]
        return words[words >> 31 == 0], times[words >> 31 == 0], words[words >> 31 == 1]


@pytest.fixture(scope="session")
def petlink():
    return Petlink()


@pytest.fixture(scope="session")
def steady():
    """Peaks at 1, 5, 9, 13 and 17 s of the scan, so with four phase gates second s is in gate (s - 1) % 4 + 1."""
    time_s = np.arange(500) / 25
    return SignalChoice(Trace(time_s, np.sin(np.pi * time_s / 4) ** 4, "text", inhale="up"), offset_s=-1)


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("DOE_JANE")
    return folder, simulate_scan(folder, duration_s=60, prompts_per_s=20_000, clock_error_s=7.3)
