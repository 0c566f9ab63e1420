"""Deal the milliseconds of a scan out to gates."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mdpet_cli.breathing.cycles import DEFAULT_TOLERANCE, Cycles
from mdpet_cli.breathing.trace import GRID_HZ
from mdpet_cli.errors import InputError

REJECTED = 0
"""The gate number of time that belongs to no gate."""

MAX_GATES = 64
_PHASE_STEPS = 100
_MOST_RANKED = 1_000_000
"""Long scans are ranked by amplitude in steps of a few milliseconds, to bound time and memory."""


@dataclass(frozen=True)
class Scheme:
    """How to gate.

    `phase` cuts each cycle into equal times, from peak inspiration on. `amplitude` makes bands of equal counts, from
    the fullest inspiration down. `quiescent` makes one gate, from the stillest `window` share of the cycle.
    """

    by: Literal["phase", "amplitude", "quiescent"] = "phase"
    gates: int = 6
    window: float = 0.5
    tolerance: float = DEFAULT_TOLERANCE

    def __post_init__(self) -> None:
        if not 1 <= self.gates <= MAX_GATES:
            raise InputError(f"The number of gates must be from 1 to {MAX_GATES}, not {self.gates}.")
        if not 0.01 <= self.window <= 1:
            raise InputError(f"The quiescent window must be from 1% to 100% of the cycle, not {self.window:.1%}.")

    @property
    def n_gates(self) -> int:
        return 1 if self.by == "quiescent" else self.gates


def assign_gates(cycles: Cycles, offset_s: float, counts: np.ndarray, scheme: Scheme) -> np.ndarray:
    """The gate, from 1, or `REJECTED`, of each millisecond of a scan that has `counts` events in each.

    `offset_s` is the scan time of the trace's first sample.
    """
    n_ms = len(counts)
    steps = {"phase": scheme.gates, "amplitude": 1, "quiescent": _PHASE_STEPS}[scheme.by]
    starts_s = cycles.peaks_s[:-1, None] + np.diff(cycles.peaks_s)[:, None] * np.arange(steps) / steps
    edges = np.clip(np.rint((np.append(starts_s, cycles.peaks_s[-1]) + offset_s) * 1000), 0, n_ms).astype(int)
    numbers = np.outer(cycles.accepted, np.arange(1, steps + 1))
    gates = np.repeat(np.r_[REJECTED, numbers.ravel(), REJECTED].astype(np.uint8), np.diff(np.r_[0, edges, n_ms]))
    if scheme.by == "phase":
        return gates
    step_ms = -(-n_ms // _MOST_RANKED)
    at_ms = np.arange(0, n_ms, step_ms)
    coarse = gates[at_ms]
    if (live := coarse != REJECTED).any():
        wave_ms = (np.arange(len(cycles.wave)) / GRID_HZ + offset_s) * 1000
        amplitude = np.interp(at_ms[live] + step_ms / 2, wave_ms, np.nan_to_num(cycles.wave))
        if scheme.by == "amplitude":
            coarse[live] = _equal_count_bands(amplitude, np.add.reduceat(counts, at_ms)[live], scheme.gates)
        else:
            coarse[live] = _stillest_steps(coarse[live] - 1, amplitude, scheme.window)[coarse[live] - 1]
    return np.repeat(coarse, step_ms)[:n_ms]


def mean_amplitudes(cycles: Cycles, start_s: np.ndarray, stop_s: np.ndarray) -> np.ndarray:
    """The mean of the smoothed trace over each interval, in trace time."""
    wave = np.nan_to_num(cycles.wave)
    time_s, area = np.arange(len(wave)) / GRID_HZ, np.r_[0, np.cumsum(wave[1:] + wave[:-1])] / (2 * GRID_HZ)
    return (np.interp(stop_s, time_s, area) - np.interp(start_s, time_s, area)) / (stop_s - start_s)


def _equal_count_bands(amplitude: np.ndarray, counts: np.ndarray, n_gates: int) -> np.ndarray:
    order = np.argsort(-amplitude, kind="stable")
    total = np.cumsum(counts[order], dtype=np.int64)
    cuts = np.searchsorted(total, total[-1] * np.arange(1, n_gates) / n_gates)
    bands = np.empty(len(order), np.uint8)
    for gate, part in enumerate(np.split(order, cuts), start=1):
        bands[part] = gate
    return bands


def _stillest_steps(step: np.ndarray, amplitude: np.ndarray, window: float) -> np.ndarray:
    """Flags for the run of phase steps over which the mean breath varies least, in the lower half of the breath."""
    samples = np.bincount(step, minlength=_PHASE_STEPS)
    seen = np.flatnonzero(samples)
    breath = np.interp(np.arange(_PHASE_STEPS), seen, np.bincount(step, amplitude)[seen] / samples[seen])
    width = round(window * _PHASE_STEPS)
    runs = np.lib.stride_tricks.sliding_window_view(breath, width)
    exhaled = runs.mean(axis=1) <= np.median(runs.mean(axis=1))
    start = np.argmin(np.where(exhaled, runs.var(axis=1), np.inf))
    return np.isin(np.arange(_PHASE_STEPS), np.arange(start, start + width))
