"""A breathing signal, whatever recorded it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

type Inhale = Literal["up", "down"]

GRID_HZ = 50
"""The rate at which every trace is analysed."""

MAX_DURATION_S = 6 * 3600
_LONGEST_BRIDGE_S = 0.3


@dataclass(frozen=True, eq=False)
class Trace:
    """Samples of a breathing signal. `time_s` starts at 0 and rises; a missing or invalid `amplitude` is NaN."""

    time_s: np.ndarray
    amplitude: np.ndarray
    format: str
    name: str = "the trace"
    """What messages call it. It may be a file name, so it stays out of reports."""
    inhale: Inhale | None = None
    """Which way the amplitude goes on breathing in, where the format settles it."""
    clock_s: float | None = None
    """Time of day of the first sample, on the recorder's clock."""
    offset_s: float | None = None
    """Scan time of the first sample, where the file states it."""
    marks_s: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The recorder's own triggers."""

    @property
    def duration_s(self) -> float:
        return float(self.time_s[-1])

    @cached_property
    def rate_hz(self) -> float:
        """The mean rate outside gaps, which is steadier than the median step when time stamps jitter."""
        steps = np.diff(self.time_s)
        return float(1 / steps[steps < 3 * np.median(steps)].mean())

    @cached_property
    def wave(self) -> np.ndarray:
        """The amplitude at `GRID_HZ`. Short dropouts are bridged and longer gaps are NaN."""
        grid = np.arange(int(self.duration_s * GRID_HZ) + 1) / GRID_HZ
        known = np.isfinite(self.amplitude)
        if known.sum() < 2:
            return np.full(len(grid), np.nan)
        time, amplitude = self.time_s[known], self.amplitude[known]
        if self.rate_hz > 2 * GRID_HZ:  # or hum and noise would alias into the breathing band
            amplitude = smooth(amplitude, 0.5 * self.rate_hz / GRID_HZ)
        wave = np.interp(grid, time, amplitude, left=np.nan, right=np.nan)
        steps = np.diff(time)[np.clip(np.searchsorted(time, grid) - 1, 0, len(time) - 2)]
        wave[steps > max(_LONGEST_BRIDGE_S, 1.5 / self.rate_hz)] = np.nan
        return wave

    @cached_property
    def swing(self) -> np.ndarray:
        """`wave` without its drift and its fast noise."""
        return smooth(self.wave, 0.08 * GRID_HZ) - smooth(self.wave, 4 * GRID_HZ)

    def upright(self, inhale: Inhale) -> Trace:
        """The trace turned so that breathing in is up, given that it is now `inhale`."""
        return self if inhale == "up" else replace(self, amplitude=-self.amplitude, inhale="up")


def smooth(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter, `sigma` in samples, that leaves NaNs as they are and is not biased by them or by the ends."""
    known = np.isfinite(values)
    radius = int(4 * sigma) + 1
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    total, weight = (convolve(part, kernel)[radius:-radius] for part in (np.where(known, values, 0), known))
    return np.divide(total, weight, out=np.full(len(values), np.nan), where=known)


def convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Full convolution by FFT. Importing `scipy.signal` would take longer than gating a small scan."""
    length = len(first) + len(second) - 1
    size = 1 << (length - 1).bit_length()
    return np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size), size)[:length]
