"""Siemens PETLINK: 32-bit words or 64-bit packets, described by an Interfile header."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.formats.flat import FlatSink, read_records
from mdpet_cli.listmode.header import DATA_FILE, DOSE, Header
from mdpet_cli.listmode.scan import SECTORS, SLABS, UNPLACED, Chunk, Part, Scan, Sink, TagContent, with_ending

PROMPT, TIME_TAG = 1 << 30, 1 << 31
WORD_COUNT, WORD_BITS = "total listmode word counts", "LM event and tag words format (bits)"
_DURATION, _OFFSET = "image duration (sec)", "data offset in bytes"
_SCANNERS = {"2008": "Biograph mMR", "1104": "Biograph mCT", "1208": "Biograph Vision 600", "1232": "Vision Quadra"}
_WIDE_TAG = 0xFFFF_FFFF
"""Stands in for a 64-bit tag that does not wrap a 32-bit one."""


class PetlinkScan(Scan):
    """Words in a file of their own, beside their header. Other containers override `create`."""

    suffix = ".l.hdr"
    data_suffix: str | None = ".l"

    def __init__(self, header: Header, data: Path, offset: int | None = None, n_bytes: int | None = None) -> None:
        self.header, self.data, self.path, self.inputs = header, data, header.path, [header.path, data]
        bits = header.number(WORD_BITS)
        if bits not in (32, 64):
            raise InputError(f"{self.path} must say '%{WORD_BITS}:=32' or 64, but has {header.get(WORD_BITS)!r}.")
        self._dtype = np.dtype(f"<u{int(bits) // 8}")
        self._offset = int(header.number(_OFFSET)) if offset is None else offset
        n_bytes = max(0, data.stat().st_size - self._offset) if n_bytes is None else n_bytes
        self.n_records, spare = divmod(n_bytes, self._dtype.itemsize)
        declared = int(header.number(WORD_COUNT))
        # Whether a 64-bit header counts packets or their halves is not documented, so the file decides.
        self._counted_twice = bits == 64 and declared == 2 * self.n_records
        if declared > self.n_records and not self._counted_twice:
            self.shortfall = f"it holds {self.n_records:,} words, but its header says {declared:,}"
        elif spare:
            self.shortfall = "it ends in the middle of a word"
        self.format = f"PETLINK {bits:.0f}-bit"
        self.scanner = _SCANNERS.get(header.get("originating system"))
        self.duration_s = header.number(_DURATION) or None
        self.dose_bq = header.number(DOSE) or None
        self.half_life_s = header.number("isotope gamma halflife (sec)") or None
        self.thinning_scales = "dose" if self.dose_bq else None
        if start := re.match(r"(\d+):(\d+):(\d+)", header.get("study time (hh:mm:ss GMT+00:00)")):
            self.clock_s = int(start[1]) * 3600 + int(start[2]) * 60 + int(start[3])
        moving = "continuous" in header.get("horizontal bed translation").casefold()
        self.can_locate = bits == 32 and not moving and self._plane_size > 0 and len(self._plane_slabs) > 0
        if self.can_locate:
            self.feet_direction = {"HF": 1, "FF": -1}.get(header.get("patient orientation")[:2].upper(), 0)
            self.slab_sensitivity = np.bincount(self._plane_slabs, minlength=SLABS)

    def chunks(self, size: int) -> Iterator[Chunk]:
        for records in read_records(self.data, self._dtype, self._offset, self.n_records, size):
            if records.itemsize == 4:
                tags = np.flatnonzero(records.view("<i4") < 0)
            elif np.bitwise_or.reduce(records) >> 31 & 1 or not np.bitwise_and.reduce(records) >> 63:
                raise InputError(f"The 64-bit packets in {self.data} are out of step. Export the scan again.")
            else:
                tags = np.flatnonzero(records.astype(np.uint32) >= 1 << 30)
            words = _tag_words(records[tags])
            is_time = words >> 29 == 0b100
            yield Chunk(records, tags, tags if is_time.all() else tags[is_time], words[is_time] & (1 << 29) - 1)

    def count_prompts(self, chunk: Chunk) -> int:
        bit = 1 << (8 * chunk.records.itemsize - 2)
        return int(np.count_nonzero(chunk.records & bit) - np.count_nonzero(chunk.records[chunk.tags] & bit))

    def read_tags(self, chunk: Chunk) -> TagContent:
        if chunk.ticks is chunk.tags:
            return TagContent({"time": len(chunk.ticks)})
        words = _tag_words(chunk.records[chunk.tags])
        new_wave, old_wave = words & 0xFF007000 == 0xE1005000, words & 0xFF000040 == 0xE0000040
        trigger = words & 0xFF007000 == 0xE1001000
        kinds = {
            "singles": words >> 29 == 0b101,
            "bed": words >> 29 == 0b110,
            "breathing waveform": (wave := new_wave | old_wave),
            "breathing trigger": trigger,
        }
        counts = {"time": len(chunk.ticks)} | {kind: int(found.sum()) for kind, found in kinds.items()}
        return TagContent(
            counts | {"other": len(words) - sum(counts.values())},
            chunk.times_at(chunk.tags[wave]),
            np.where(new_wave, words & 0x3FF, words & 0x3F)[wave],
            chunk.times_at(chunk.tags[trigger & (words & 0x3FF != 1)]),  # the value 1 closes the gate that 0 opened
        )

    def locate(self, records: np.ndarray) -> np.ndarray:
        address = records - np.uint32(PROMPT)  # delayeds and tags land beyond the last sinogram
        plane = address // np.uint32(self._plane_size)
        address -= plane * np.uint32(self._plane_size)
        slabs, sectors = self._cell_tables
        return slabs.take(plane, mode="clip") + sectors.take(address, mode="clip")

    def create(self, stem: Path, part: Part) -> Sink:
        data = with_ending(stem, ".l")

        def write_header(count: int, duration_s: float | None) -> None:
            header = self.updated(self.header, data.name, part, count, duration_s).with_values({_OFFSET: 0})
            with_ending(stem, self.suffix).write_bytes(bytes(header))

        return FlatSink(data, write_header)

    def updated(self, header: Header, data_name: str, part: Part, count: int, duration_s: float | None) -> Header:
        """`header` as it must read for a part of this scan with `count` records."""
        values: dict[str, str | float] = {DATA_FILE: data_name, WORD_COUNT: count * (1 + self._counted_twice)}
        if self.dose_bq and part.keep < 1:
            values[DOSE] = self.dose_bq * part.keep
        if duration_s:
            values[_DURATION] = duration_s
            if header.get("preset unit").casefold() == "seconds":
                values["preset value"] = duration_s
        return header.with_values(values)

    @cached_property
    def _plane_size(self) -> int:
        size = int(self.header.number("number of projections") * self.header.number("number of views"))
        return size if size < 1 << 22 else 0

    @cached_property
    def _plane_slabs(self) -> np.ndarray:
        """The slab of each sinogram's middle. Without axial compression a segment has only every other slice."""
        rings = int(self.header.number("number of rings"))
        if self.header.number("axial compression") == 1 and 0 < rings < 1000:
            most = min(int(self.header.number("maximum ring difference")), rings - 1)
            differences = np.repeat(np.arange(most + 1), 2)[1:]
            slices = [np.arange(difference, 2 * rings - 1 - difference, 2) for difference in differences]
        else:
            sizes = [int(size) for size in self.header.numbers("segment table") if 0 < size < 2000]
            slices = [np.arange(size) + (max(sizes) - size) // 2 for size in sizes]
        joined = np.concatenate([np.empty(0, int), *slices])
        return joined * SLABS // (joined.max(initial=0) + 1)

    @cached_property
    def _cell_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Look-up tables from a sinogram's number to its first cell, and from a bin within it to its sector."""
        tof_bins = max(1, int(self.header.number("number of TOF time bins")))
        slabs = np.resize(self._plane_slabs, min(len(self._plane_slabs) * tof_bins, PROMPT // self._plane_size))
        n_radial = int(self.header.number("number of projections"))
        view, radial = np.divmod(np.arange(self._plane_size), n_radial)
        sectors = np.digitize(radial / n_radial, [0.41, 0.5, 0.59]) + 4 * (view > view[-1] / 2)
        return np.append(slabs * SECTORS, UNPLACED).astype(np.uint16), sectors.astype(np.uint16)


def _tag_words(tags: np.ndarray) -> np.ndarray:
    """Tags as 32-bit words. A 64-bit packet carries one in the low 16 bits of its two halves."""
    if tags.itemsize == 4:
        return tags
    return np.where(tags >> 62 & 1, _WIDE_TAG, tags & 0xFFFF | (tags >> 32 & 0xFFFF) << 16).astype(np.uint32)
