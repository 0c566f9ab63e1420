"""PETSIRD, through its own library. An event block becomes a tag, the block without its events, and then its events."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import petsird

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.scan import SECTORS, SLABS, UNPLACED, Chunk, Part, Scan, Sink, TagContent, with_ending

_EVENT_LISTS = {"prompt_events": 2, "delayed_events": 2, "triple_events": 3, "quadruple_events": 4}
"""The depth to which each kind of event is nested by module type. Singles stay with the block, like any tag."""
_LARGEST_CHUNK = 1 << 16


class _Event(NamedTuple):
    kind: str
    module_types: tuple[int, ...]
    content: Any


class PetsirdScan(Scan):
    """Events have the time of their block, so gates are only as fine as the blocks."""

    format, can_locate = "PETSIRD", True

    def __init__(self, path: Path) -> None:
        self.path, self.inputs, self.suffix = path, [path], path.suffix or ".petsird"
        with self._reader() as reader:
            self._header = reader.read_header()
        exam = self._header.exam or petsird.ExamInformation()
        self._signal_types = {signal.id: signal.type for signal in exam.external_signals}
        self.dose_bq = sum(tracer.radionuclide_total_dose for tracer in exam.radiopharmaceuticals or []) * 1e6 or None
        self.thinning_scales = "dose" if self.dose_bq else "calibration"

    @contextmanager
    def _reader(self) -> Iterator[petsird.BinaryPETSIRDReader]:
        with self.path.open("rb") as file:
            try:
                yield petsird.BinaryPETSIRDReader(file, skip_completed_check=True)
            except RuntimeError:
                raise InputError(
                    f"{self.path} was not written by the version of PETSIRD that is installed, which reads only its "
                    "own files. Install the version of the petsird package that wrote it."
                ) from None
            except (EOFError, BufferError, IndexError, ValueError):
                raise InputError(f"{self.path} is cut off or damaged. Copy it again.") from None

    def chunks(self, size: int) -> Iterator[Chunk]:
        records: list[Any] = []
        tags: list[int] = []
        with self._reader() as reader:
            reader.read_header()
            for block in reader.read_time_blocks():
                tags.append(len(records))
                records.append(block)
                if _has_events(block):
                    for kind, depth in _EVENT_LISTS.items():
                        for types, events in _leaves(getattr(block.value, kind), depth):
                            records.extend(_Event(kind, types, event) for event in events)
                            events.clear()
                if len(records) >= min(size, _LARGEST_CHUNK):
                    yield _chunk(records, tags)
                    records, tags = [], []
        yield _chunk(records, tags)

    def count_prompts(self, chunk: Chunk) -> int:
        return sum(map(_is_prompt, chunk.records))

    def read_tags(self, chunk: Chunk) -> TagContent:
        counts: Counter[str] = Counter()
        wave_ms, wave, trigger_ms = [], [], []
        for block in chunk.records[chunk.tags]:
            kind = self._signal_types.get(getattr(block.value, "signal_id", None))
            start, stop = block.value.time_interval.start, block.value.time_interval.stop
            if kind == petsird.ExternalSignalTypeEnum.RESP_TRACE:
                values = block.value.signal_values
                wave_ms.extend(np.linspace(start, stop, len(values), endpoint=False) - self._first_ms)
                wave.extend(values)
                counts["breathing waveform"] += len(values)
            elif kind == petsird.ExternalSignalTypeEnum.RESP_TRIGGER:
                trigger_ms.append(start - self._first_ms)
                counts["breathing trigger"] += 1
            else:
                counts["time" if _has_events(block) else "other"] += 1
        return TagContent(counts, np.array(wave_ms), np.array(wave), np.array(trigger_ms))

    def locate(self, records: np.ndarray) -> np.ndarray:
        cells = np.full(len(records), UNPLACED)
        for i, record in enumerate(records):
            if _is_prompt(record):
                first, second = (
                    self._bin_places[module_type][detection_bin]
                    for module_type, detection_bin in zip(
                        record.module_types, record.content.detection_bins, strict=True
                    )
                )
                cells[i] = int((first[0] + second[0]) / 2) * SECTORS + first[1]
        return cells

    def create(self, stem: Path, part: Part) -> Sink:
        header = copy(self._header)
        if self.dose_bq:
            header.exam = deepcopy(header.exam)
            for tracer in header.exam.radiopharmaceuticals:
                tracer.radionuclide_total_dose *= part.keep
        else:
            header.scanner = copy(header.scanner)
            header.scanner.detection_efficiencies = copy(header.scanner.detection_efficiencies)
            header.scanner.detection_efficiencies.calibration_factor *= part.keep
        return _PetsirdSink(with_ending(stem, self.suffix), header)

    @cached_property
    def _first_ms(self) -> int:
        """The start of the first event block, which signal blocks may precede."""
        return next((int(chunk.tick_ms[0]) for chunk in self.chunks(1) if len(chunk.tick_ms)), 0)

    @cached_property
    def _bin_places(self) -> list[list[tuple[float, int]]]:
        """For each module type and detection bin, its height in slabs and its sector."""
        scanner, places = self._header.scanner, []
        for modules, edges in zip(
            scanner.scanner_geometry.replicated_modules, scanner.event_energy_bin_edges, strict=True
        ):
            outer = np.array([transform.matrix for transform in modules.transforms])
            inner = np.array([[*each.matrix[:, 3], 1] for each in modules.object.detecting_elements.transforms])
            places.append(np.repeat(np.einsum("mij,ej->mei", outer, inner).reshape(-1, 3), edges.number_of_bins(), 0))
        heights = np.concatenate(places)[:, 2]
        per_mm = SLABS / (np.ptp(heights) * 1.0001 + 1e-3)
        return [
            list(
                zip(
                    ((z - heights.min()) * per_mm).tolist(),
                    (np.floor(np.arctan2(y, x) / (2 * np.pi) * SECTORS).astype(int) % SECTORS).tolist(),
                    strict=True,
                )
            )
            for x, y, z in (place.T for place in places)
        ]


class _PetsirdSink(Sink):
    def __init__(self, path: Path, header: petsird.Header) -> None:
        self._file = path.open("wb")
        self._writer = petsird.BinaryPETSIRDWriter(self._file)
        self._writer.write_header(header)
        self._open_blocks: list[Any] = []

    def write(self, records: np.ndarray) -> None:
        for record in records:
            if isinstance(record, _Event):
                events = getattr(self._open_blocks[0].value, record.kind)
                for module_type in record.module_types:
                    events = events[module_type]
                events.append(record.content)
            else:
                self._writer.write_time_blocks(self._open_blocks)
                self._open_blocks = [_refillable(record)]

    def finish(self, new_duration_s: float | None) -> None:
        self._writer.write_time_blocks(self._open_blocks)
        self._writer.close()
        self._file.close()

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


def _has_events(block: Any) -> bool:
    return isinstance(block, petsird.TimeBlock.EventTimeBlock)


def _is_prompt(record: Any) -> bool:
    return isinstance(record, _Event) and record.kind == "prompt_events"


def _refillable(block: Any) -> Any:
    """A copy with event lists of its own, since every output shares the block that was read."""
    if not _has_events(block):
        return block
    value = copy(block.value)
    for kind in _EVENT_LISTS:
        setattr(value, kind, deepcopy(getattr(value, kind)))
    return petsird.TimeBlock.EventTimeBlock(value)


def _leaves(nested: list, depth: int, index: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], list]]:
    if depth == 0:
        yield index, nested
        return
    for i, inner in enumerate(nested):
        yield from _leaves(inner, depth - 1, (*index, i))


def _chunk(records: list[Any], tags: list[int]) -> Chunk:
    ticks = [tag for tag in tags if _has_events(records[tag])]
    tick_ms = np.array([records[tick].value.time_interval.start for tick in ticks], np.int64)
    objects = np.fromiter(records, object, len(records))
    return Chunk(objects, np.array(tags, np.intp), np.array(ticks, np.intp), tick_ms)
