"""One pass over a scan that gathers what gating decides from: counts over time, tags, and where the events lie."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mdpet_cli.breathing.alignment import TRIGGER_TAGS, WAVEFORM_TAGS
from mdpet_cli.breathing.trace import GRID_HZ, Trace
from mdpet_cli.listmode.scan import CHUNK_RECORDS, MAX_SCAN_MS, SECTORS, UNPLACED, Chunk, Reading, Scan
from mdpet_cli.progress import Progress, no_progress

FRAME_MS = 200


@dataclass(frozen=True)
class Survey:
    """`counts` and `ticked` have one entry per millisecond. `frames` holds located prompts, (frame, cell)."""

    reading: Reading
    counts: np.ndarray
    ticked: np.ndarray
    tag_counts: dict[str, int]
    frames: np.ndarray
    waveform: Trace | None
    triggers: Trace | None


def survey(
    scan: Scan, locate_every: int = 0, progress: Progress = no_progress, chunk_records: int = CHUNK_RECORDS
) -> Survey:
    """Read the whole scan. Every `locate_every`-th record is also placed in space; 0 places none."""
    # Memory that is never written to costs nothing, so these can be as long as the longest scan.
    counts, ticked = np.zeros(MAX_SCAN_MS, np.int32), np.zeros(MAX_SCAN_MS, bool)
    frames = np.zeros((MAX_SCAN_MS // FRAME_MS, UNPLACED), np.float32)
    tag_counts: Counter[str] = Counter()
    contents = []
    for chunk in (reading := Reading(scan, "Reading the scan", progress, chunk_records)):
        tags_before = np.arange(len(chunk.tags)) if chunk.ticks is chunk.tags else chunk.tags.searchsorted(chunk.ticks)
        between = np.diff(chunk.ticks - tags_before, prepend=0, append=chunk.n_events)
        np.add.at(counts, np.append(chunk.start_ms, chunk.tick_ms), between.astype(np.int32))
        ticked[chunk.tick_ms] = True
        if len(chunk.tags):
            contents.append(content := scan.read_tags(chunk))
            tag_counts.update(content.counts)
        if locate_every:
            _add_to_frames(frames, scan, chunk, locate_every)
    wave_ms, wave, trigger_ms = (
        np.concatenate([[], *(getattr(content, name) for content in contents)])
        for name in ("wave_ms", "wave", "trigger_ms")
    )
    return Survey(
        reading,
        counts[: reading.span_ms],
        ticked[: reading.span_ms],
        dict(+tag_counts),
        frames[: reading.span_ms // FRAME_MS],
        _waveform(wave_ms, wave),
        _trigger_wave(trigger_ms),
    )


def _add_to_frames(frames: np.ndarray, scan: Scan, chunk: Chunk, every: int) -> None:
    skip = -chunk.first % every
    cells = scan.locate(chunk.records[skip::every])
    numbers = np.arange(chunk.start_ms // FRAME_MS, chunk.end_ms // FRAME_MS + 1)
    cuts = -((skip - chunk.positions_at(numbers[1:] * FRAME_MS)) // every)
    for number, part in zip(numbers, np.split(cells, cuts), strict=True):
        frames[number] += np.bincount(part, minlength=UNPLACED + SECTORS)[:UNPLACED]


def _waveform(time_ms: np.ndarray, values: np.ndarray) -> Trace | None:
    """None unless a sensor was sending something: an idle input gives constant tags."""
    time_ms, first = np.unique(time_ms, return_index=True)
    if len(time_ms) < 10 or np.ptp(values) == 0 or np.median(np.diff(time_ms)) > 500:
        return None
    time_s = time_ms / 1000
    return Trace(time_s - time_s[0], values[first], WAVEFORM_TAGS, "the scan's waveform tags", offset_s=time_s[0])


def _trigger_wave(time_ms: np.ndarray) -> Trace | None:
    """A cosine that peaks at each trigger. It runs half a cycle past both ends, so that those count as peaks too."""
    time_s = np.unique(time_ms) / 1000
    if len(time_s) < 3:
        return None
    half_s = np.median(np.diff(time_s)) / 2
    knots_s, turns = np.r_[time_s[0] - half_s, time_s, time_s[-1] + half_s], np.arange(len(time_s))
    grid_s = np.arange(knots_s[0], knots_s[-1], 1 / GRID_HZ)
    wave = np.cos(2 * np.pi * np.interp(grid_s, knots_s, np.r_[-0.5, turns, turns[-1] + 0.5]))
    return Trace(grid_s - grid_s[0], wave, TRIGGER_TAGS, "the scan's triggers", inhale="up", offset_s=grid_s[0])
