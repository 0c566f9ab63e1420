"""Which gate each stretch of a scan belongs to, and the pass that sorts the events accordingly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mdpet_cli.breathing.schemes import REJECTED
from mdpet_cli.listmode.scan import Chunk, Sink

LONGEST_TICK_MS = 100
"""Events whose time is known less well than this cannot be put in a gate."""


@dataclass(frozen=True)
class Timetable:
    """Stretch i runs from `edges_ms[i]` to `edges_ms[i + 1]` and belongs to `gates[i]`, which may be `REJECTED`."""

    edges_ms: np.ndarray
    gates: np.ndarray
    n_gates: int

    @classmethod
    def from_ms(cls, gate_of_ms: np.ndarray, n_gates: int) -> Timetable:
        starts = np.append(0, np.flatnonzero(gate_of_ms[1:] != gate_of_ms[:-1]) + 1)
        return cls(np.append(starts, len(gate_of_ms)), gate_of_ms[starts], n_gates)

    def totals(self, per_second: np.ndarray | float = 1.0) -> np.ndarray:
        """The integral over time of a value per stretch, by gate number. By default, the seconds in each gate."""
        return np.bincount(self.gates, np.diff(self.edges_ms) * per_second, self.n_gates + 1) / 1000

    def sort(self, chunk: Chunk, sinks: Sequence[Sink]) -> np.ndarray:
        """Write every tag to every sink and each event to its gate's. Gives the events by gate number."""
        first, last = self.edges_ms.searchsorted([chunk.start_ms, chunk.end_ms], side="right")
        gates = self.gates[first - 1 : last]
        cuts = np.r_[0, chunk.positions_at(self.edges_ms[first:last]), len(chunk.records)]
        tag_cuts, tags = chunk.tags.searchsorted(cuts), chunk.records[chunk.tags]
        written = [0] * len(sinks)
        for i in np.flatnonzero(gates != REJECTED):
            sink = sinks[gate := gates[i] - 1]
            sink.write(tags[written[gate] : tag_cuts[i]])
            sink.write(chunk.records[cuts[i] : cuts[i + 1]])
            written[gate] = tag_cuts[i + 1]
        for sink, done in zip(sinks, written, strict=True):
            sink.write(tags[done:])
        return np.bincount(gates, np.diff(cuts - tag_cuts), self.n_gates + 1).astype(np.int64)


def follow_ticks(gate_of_ms: np.ndarray, ticked: np.ndarray) -> None:
    """Where the clock skips, events carry the time of the tick before. Give each such stretch one gate, or none."""
    changes = np.flatnonzero(np.diff(ticked, append=True))
    for start, stop in zip(changes[::2].tolist(), (changes[1::2] + 1).tolist(), strict=True):
        gate_of_ms[start:stop] = gate_of_ms[(start + stop) // 2] if stop - start <= LONGEST_TICK_MS else REJECTED
