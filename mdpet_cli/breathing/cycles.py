"""Breathing cycles: from one peak of inspiration to the next."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mdpet_cli.breathing.trace import GRID_HZ, Inhale, Trace, smooth
from mdpet_cli.errors import InputError

DEFAULT_TOLERANCE = 0.5
_SHORTEST_S, _LONGEST_S = 1.0, 15.0
_SMALLEST_BREATH = 0.3
"""A rise or fall counts as half a breath from this share of the usual depth on."""


@dataclass(frozen=True)
class Cycles:
    """Cycle i runs from `peaks_s[i]` to `peaks_s[i + 1]`. `faults[i]` says why it is rejected, or is empty."""

    peaks_s: np.ndarray
    faults: np.ndarray
    wave: np.ndarray
    """The smoothed amplitude at `GRID_HZ`."""

    @property
    def accepted(self) -> np.ndarray:
        return self.faults == ""

    @property
    def period_s(self) -> float:
        """The median length of the cycles that have no gap."""
        return float(np.median(np.diff(self.peaks_s)[self.faults != "gap"]))


def find_cycles(trace: Trace, tolerance: float = DEFAULT_TOLERANCE) -> Cycles:
    """Find the peaks of a trace in which breathing in is up, and judge the cycles between them.

    A cycle is rejected if it has a gap, if its length differs from the median by more than a factor `1 + tolerance`,
    or if its fall or its rise differs from the median depth by more than a factor `1 + 2 * tolerance`.
    """
    check_not_flat(trace)
    period_s = _main_period_s(trace)
    sigma_s = float(np.clip(period_s / 35, 0.05, 0.2))
    wave = smooth(trace.wave, sigma_s * GRID_HZ)
    peaks = _find_peaks(wave, period_s)
    troughs = np.array([wave[start:stop].min() for start, stop in pairwise(peaks)])
    whole = np.isfinite(troughs)
    if not whole.any():
        raise InputError(f"There is no whole breath in {trace.name}. Check that it is the breathing signal.")
    lengths_s = np.diff(peaks) / GRID_HZ
    limbs = np.stack([wave[peaks[:-1]], wave[peaks[1:]]]) - troughs
    length_s, depth = np.median(lengths_s[whole]), np.median(limbs[:, whole])
    if depth < 5 * _noise(trace, sigma_s) or not _SHORTEST_S <= length_s <= _LONGEST_S:
        raise InputError(
            f"Found noise, or cycles of {length_s:.1f} s, but no breathing in {trace.name}. "
            "Check that the sensor was attached, and the column and the rate."
        )
    faults = {
        "gap": ~whole,
        "long": lengths_s > length_s * (1 + tolerance),
        "short": lengths_s < length_s / (1 + tolerance),
        "deep": limbs.max(axis=0) > depth * (1 + 2 * tolerance),
        "shallow": limbs.min(axis=0) < depth / (1 + 2 * tolerance),
    }
    return Cycles(peaks / GRID_HZ, np.select(list(faults.values()), list(faults), ""), wave)


def check_not_flat(trace: Trace) -> None:
    """Refuse a trace that has nothing in it to analyse."""
    known = trace.wave[np.isfinite(trace.wave)]
    if len(known) < GRID_HZ:
        raise InputError(f"There is less than a second of valid samples in {trace.name}. Check its column and rate.")
    if np.ptp(known) <= 1e-9 * np.abs(known).max():
        raise InputError(f"There is no breathing in {trace.name}: it is flat. Check that the sensor was attached.")


def inhale_from_shape(trace: Trace) -> Inhale | None:
    """Which way is breathing in, if the shape tells: people rest after breathing out, so inspiration is the tail."""
    swing = trace.swing[np.isfinite(trace.swing)]
    swing = np.clip(swing, *np.percentile(swing, [2, 98]))
    swing -= swing.mean()
    skewness = np.mean(swing**3) / max(np.mean(swing**2) ** 1.5, 1e-300)
    if len(swing) < 20 * GRID_HZ or abs(skewness) < 0.2:
        return None
    return "up" if skewness > 0 else "down"


def _main_period_s(trace: Trace) -> float:
    """The period at the median of the spectrum, which irregular breathing disturbs less than its peak."""
    power = np.abs(np.fft.rfft(np.nan_to_num(trace.swing), size := 1 << len(trace.swing).bit_length())) ** 2
    middle = np.searchsorted(np.cumsum(power), power.sum() / 2)
    return float(np.clip(size / GRID_HZ / max(middle, 1), _SHORTEST_S, _LONGEST_S))


def _noise(trace: Trace, sigma_s: float) -> float:
    """The standard deviation that the samples' white noise has after smoothing."""
    second = np.diff(trace.amplitude[np.isfinite(trace.amplitude)], 2)
    return float(second.std() / np.sqrt(6 * max(1, 2 * np.sqrt(np.pi) * sigma_s * trace.rate_hz)))


def _find_peaks(wave: np.ndarray, period_s: float) -> np.ndarray:
    """Indices of the maxima that have a real rise before them and a real fall after them.

    Breaths are told apart on a heavily smoothed copy. That shifts lopsided peaks, so each is then placed on `wave`.
    """
    reach = round(period_s / 12 * GRID_HZ)
    coarse = smooth(wave, reach)
    known = np.flatnonzero(np.isfinite(wave))
    pieces = np.array_split(coarse[known], max(1, int(len(known) / (1.5 * period_s * GRID_HZ))))
    depths = np.array([np.ptp(piece) for piece in pieces])
    step = _SMALLEST_BREATH * np.median(depths[depths >= 0.1 * np.percentile(depths, 90)])
    peaks = []
    for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
        turns = run[1:-1][np.diff(np.diff(coarse[run]) > 0)]
        low, top = coarse[run[0]], None
        for i in (*turns, run[-1]):
            if top is None:
                low = min(low, coarse[i])
                top = i if coarse[i] - low > step else None
            elif coarse[i] > coarse[top]:
                top = i
            elif coarse[top] - coarse[i] > step:
                near = np.arange(max(top - 2 * reach, run[0]), min(top + 2 * reach, run[-1]) + 1)
                # A clipped peak is flat, and its maximum may lie anywhere on it.
                peaks.append(round(np.median(near[wave[near] >= wave[near].max() - 0.02 * step])))
                low, top = coarse[i], None
    return np.unique(np.array(peaks, dtype=int))
