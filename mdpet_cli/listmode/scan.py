"""What gating and thinning need of a list-mode format, and the one loop that reads any of them."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.progress import Progress, no_progress

CHUNK_RECORDS = 1 << 20
"""Small enough to stay in the processor's cache between the passes over it."""

MAX_SCAN_MS = 4 * 3_600_000
SLABS, SECTORS = 32, 8
UNPLACED = SLABS * SECTORS
"""`Scan.locate` sorts prompts into axial slabs and transaxial sectors. Other records get this cell or a higher one."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive records of a scan. Each is an event or a tag, and events have the time of the tick before them."""

    records: np.ndarray
    tags: np.ndarray
    """Positions of the records that are not events."""
    ticks: np.ndarray
    """Positions from which the clock has a new reading: time tags, or events that carry their own time."""
    tick_ms: np.ndarray
    first: int = 0
    """The number of records before this chunk."""
    start_ms: int = 0
    """The time of the records before the first tick."""

    @property
    def n_events(self) -> int:
        return len(self.records) - len(self.tags)

    def with_events(self, picks: np.ndarray) -> Chunk:
        """Every tag, and those events whose positions are among the ascending `picks`."""
        at = np.searchsorted(picks, self.tags)
        is_picked = picks.take(at, mode="clip") == self.tags if len(picks) else np.zeros(len(at), bool)
        kept = np.insert(picks, at[~is_picked], self.tags[~is_picked])
        tags = at + np.cumsum(~is_picked) - ~is_picked
        ticks = tags if self.ticks is self.tags else np.searchsorted(kept, self.ticks)
        return replace(self, records=self.records.take(kept, axis=0), tags=tags, ticks=ticks)

    def positions_at(self, times_ms: np.ndarray) -> np.ndarray:
        """Where the records from each of these times on begin."""
        positions = np.append(self.ticks, len(self.records))[np.searchsorted(self.tick_ms, times_ms)]
        return np.where(times_ms <= self.start_ms, 0, positions)

    def times_at(self, positions: np.ndarray) -> np.ndarray:
        return np.append(self.start_ms, self.tick_ms)[np.searchsorted(self.ticks, positions, side="right")]

    @property
    def end_ms(self) -> int:
        """The time of the last record."""
        return int(self.tick_ms[-1]) if len(self.tick_ms) else self.start_ms


@dataclass(frozen=True)
class TagContent:
    """What the tags of one chunk say, with times in scan milliseconds."""

    counts: dict[str, int]
    wave_ms: np.ndarray = field(default_factory=lambda: np.empty(0))
    wave: np.ndarray = field(default_factory=lambda: np.empty(0))
    trigger_ms: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Part:
    """What a new file holds of its source: events kept with probability `keep`, from a `share` of the time."""

    keep: float = 1.0
    share: float = 1.0


class Sink(ABC):
    """A new file in a scan's own format."""

    @abstractmethod
    def write(self, records: np.ndarray) -> None: ...

    @abstractmethod
    def finish(self, new_duration_s: float | None) -> None:
        """Complete the file and its header. The duration is given only if it differs from the source's header."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the file, finished or not."""


class Scan(ABC):
    """A list-mode file whose header has been read."""

    format: str
    suffix: str
    """The ending of the file that a reconstructor is given."""
    data_suffix: str | None = None
    """The ending of the file with the events, if that is another."""
    path: Path
    inputs: list[Path]
    n_records: int = 0
    """0 if it is not known in advance."""
    scanner: str | None = None
    duration_s: float | None = None
    clock_s: float | None = None
    """The time of day at which the scan began."""
    dose_bq: float | None = None
    half_life_s: float | None = None
    thinning_scales: Literal["dose", "calibration"] | None = None
    """What in the header makes up for thinning, so that SUV stays right."""
    origin_ms: int | None = None
    """The clock's reading at the start, in formats whose events carry their own time. Otherwise the first tick."""
    shortfall: str | None = None
    """How the data fall short of the header, if that shows without reading them."""
    accept_short: bool = False
    can_locate: bool = False
    feet_direction: int = 0
    """1 if higher slabs lie towards the feet, -1 if towards the head, 0 if that is not known."""
    slab_sensitivity: np.ndarray = np.ones(SLABS)

    @abstractmethod
    def chunks(self, size: int) -> Iterator[Chunk]:
        """About `size` records at a time, with the file's own clock readings. Use `Reading`, which checks them."""

    @abstractmethod
    def count_prompts(self, chunk: Chunk) -> int: ...

    @abstractmethod
    def create(self, stem: Path, part: Part) -> Sink:
        """Start the file `stem` + `suffix`, and any companion."""

    def read_tags(self, chunk: Chunk) -> TagContent:
        return TagContent({"time": len(chunk.ticks), "other": len(chunk.tags) - len(chunk.ticks)})

    def locate(self, records: np.ndarray) -> np.ndarray:
        """The cell, `slab * SECTORS + sector`, of each record. Only called if `can_locate`."""
        raise NotImplementedError

    def refuse_short(self, shortfall: str) -> None:
        if not self.accept_short:
            raise InputError(
                f"{self.path} is cut off: {shortfall}. Copy it again, or pass --accept-short to use what is there."
            )


class Reading:
    """One pass over a scan, with time counted from its start. The totals are valid once the pass has ended."""

    def __init__(self, scan: Scan, step: str, progress: Progress = no_progress, size: int = CHUNK_RECORDS) -> None:
        self._scan, self._step, self._progress, self._size = scan, step, progress, size
        self.n_records = self.n_events = self.span_ms = 0
        self.first_tick_ms = scan.origin_ms
        self.shortfall = scan.shortfall

    def __iter__(self) -> Iterator[Chunk]:
        """Unless threads are limited to one, the next chunk is read while the caller works on this one."""
        chunks, total = self._checked_chunks(), self._scan.n_records
        for chunk in chunks if os.environ.get("OMP_NUM_THREADS") == "1" else _read_ahead(chunks):
            self._progress(self._step, chunk.first / total if total else 0)
            yield chunk

    def _checked_chunks(self) -> Iterator[Chunk]:
        scan, now_ms, shortest_ms = self._scan, 0, MAX_SCAN_MS
        for raw in scan.chunks(self._size):
            if self.first_tick_ms is None and len(raw.tick_ms):
                self.first_tick_ms = int(raw.tick_ms[0])
            tick_ms = raw.tick_ms.astype(np.int64) - (self.first_tick_ms or 0)
            chunk = replace(raw, tick_ms=tick_ms, first=self.n_records, start_ms=now_ms)
            steps = np.diff(tick_ms, prepend=now_ms)
            self._check_clock(chunk, steps)
            shortest_ms = int(steps.min(where=steps > 0, initial=shortest_ms))
            yield chunk
            now_ms = chunk.end_ms
            self.n_records += len(chunk.records)
            self.n_events += chunk.n_events
        if self.first_tick_ms is None or not self.n_records:
            raise InputError(f"{scan.path} has no time tags. Check that the data belong to this header.")
        claimed_ms = round((scan.duration_s or 0) * 1000)
        if scan.origin_ms is not None:
            self.span_ms = max(now_ms + 1, 0 if self.shortfall else min(claimed_ms, MAX_SCAN_MS))
            return
        self.span_ms = now_ms + (shortest_ms if now_ms else 1)
        if not self.shortfall and claimed_ms - self.span_ms > max(2000, claimed_ms / 100):
            self.shortfall = f"it lasts {self.span_ms / 1000:g} s, but its header says {scan.duration_s:g} s"
            scan.refuse_short(self.shortfall)

    @property
    def new_duration_s(self) -> float | None:
        """The true duration of a scan that was cut short, for the headers of files made from it."""
        return self.span_ms / 1000 if self.shortfall else None

    @property
    def duration_s(self) -> float:
        """The duration that files made from this scan claim."""
        return self.new_duration_s or self._scan.duration_s or self.span_ms / 1000

    @property
    def warnings(self) -> list[str]:
        return [f"The scan is cut off: {self.shortfall}. The new headers say what is there."] if self.shortfall else []

    def _check_clock(self, chunk: Chunk, steps: np.ndarray) -> None:
        if steps.min(initial=0) < 0:
            i = int(np.argmax(steps < 0))
            now_ms = chunk.tick_ms[i] + (self.first_tick_ms or 0)
            raise InputError(
                f"In {self._scan.path}, time runs backwards at record {chunk.first + chunk.ticks[i]:,}, from "
                f"{now_ms - steps[i]:,} to {now_ms:,} ms. The file is damaged or joins two scans: export it again."
            )
        if chunk.end_ms >= MAX_SCAN_MS:
            raise InputError(
                f"The clock in {self._scan.path} runs past {MAX_SCAN_MS // 3_600_000} hours, the longest scan that "
                "can be read. If the scan is shorter, the file is damaged: export it again."
            )


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while chunk := coming.result():
            coming = reader.submit(next, chunks, None)
            yield chunk


def with_ending(stem: Path, ending: str) -> Path:
    """Unlike `Path.with_suffix`, this leaves dots in the stem alone."""
    return stem.with_name(stem.name + ending)
