"""A breathing signal from the events alone: the main way in which a very coarse sinogram changes at breathing rates.

Each frame's share of prompts per cell is scaled so that counting noise is the same in every cell. The signal is the
leading principal component of those frames in the breathing band.
"""

from dataclasses import dataclass

import numpy as np

from mdpet_cli.breathing.alignment import EVENTS
from mdpet_cli.breathing.trace import Inhale, Trace
from mdpet_cli.listmode.scan import SECTORS, SLABS, Scan
from mdpet_cli.listmode.survey import FRAME_MS

USABLE_STRENGTH = 1.5
SHORTEST_SCAN_S = 20
_FRAME_HZ = 1000 / FRAME_MS
_BREATHING_HZ, _SIGNAL_HZ = (0.1, 0.6), (0.04, 0.95)
"""The pattern is learnt in a band that excludes the heart. The signal keeps the harmonics that shape a breath."""
_UPSAMPLING, _FOLDS, _CANDIDATES, _PADDING = 5, 4, 3, 100


@dataclass(frozen=True)
class EventSignal:
    """`strength` is the ratio of signal to counting noise in the breathing band; 0 means noise alone."""

    trace: Trace | None
    strength: float

    @property
    def usable(self) -> Trace | None:
        return self.trace if self.strength >= USABLE_STRENGTH else None


def derive_signal(frames: np.ndarray, scan: Scan) -> EventSignal:
    """Find the breathing in `Survey.frames`."""
    totals = frames.sum(axis=1)
    filled = totals > 0.05 * totals.mean() if len(totals) else totals > 0
    if filled.sum() < SHORTEST_SCAN_S * _FRAME_HZ or filled.mean() < 0.8:
        return EventSignal(None, 0.0)
    mean = (frames.sum(axis=0, dtype=float) / totals.sum(dtype=float)).astype(np.float32)
    per_count = np.divide(1, totals, out=np.zeros_like(totals), where=filled)
    per_noise = np.divide(1, np.sqrt(mean), out=np.zeros_like(mean), where=mean > 0)
    breathing = np.empty_like(frames)
    for cells in np.split(np.arange(frames.shape[1]), SLABS // 4):
        change = (frames[:, cells] * per_count[:, None] - np.outer(filled, mean[cells])) * per_noise[cells]
        breathing[:, cells] = _band_pass(change.T, _BREATHING_HZ).T
    folds = np.array_split(breathing, _FOLDS)
    products = [fold.T @ fold for fold in folds]
    pattern = _steadiest_component(total := np.sum(products, axis=0), folds)

    # A pattern always finds something in the frames it was learnt from, so strength is measured on the others.
    held_out = [
        fold @ _steadiest_component(total - products[i], folds[:i] + folds[i + 1 :]) for i, fold in enumerate(folds)
    ]
    band_share = np.mean(_gain(np.linspace(0, _FRAME_HZ / 2, 1000), _BREATHING_HZ) ** 2)
    noise_ratio = np.concatenate(held_out)[filled] / np.sqrt(band_share * per_count[filled])
    chance = 1 + 1.2 / np.sqrt(band_share * len(noise_ratio))  # one standard error of the spread of noise alone
    strength = float(np.sqrt(max((_spread(noise_ratio) / chance) ** 2 - 1, 0)))

    towards_feet = _axial_direction(pattern, mean, scan.slab_sensitivity) * scan.feet_direction
    weights = pattern * per_noise * (towards_feet or 1)
    signal = _band_pass(frames @ weights * per_count - filled * (mean @ weights), _SIGNAL_HZ, _UPSAMPLING)
    signal = np.where(np.repeat(filled, _UPSAMPLING), signal / (signal.std() or 1), np.nan)
    inhale: Inhale | None = "up" if towards_feet else None
    time_s = np.arange(len(signal)) / (_FRAME_HZ * _UPSAMPLING)
    trace = Trace(time_s, signal, EVENTS, "the signal from the events", inhale, offset_s=FRAME_MS / 2000)
    return EventSignal(trace, strength)


def _steadiest_component(product: np.ndarray, folds: list[np.ndarray]) -> np.ndarray:
    """Of the leading components, the largest at most times: a patient who shifts once can outweigh all breathing."""
    candidates = np.linalg.eigh(product)[1].T[-_CANDIDATES:]
    return max(candidates, key=lambda pattern: _spread(np.concatenate([fold @ pattern for fold in folds])))


def _spread(values: np.ndarray) -> float:
    """The standard deviation of normal noise with the same median size."""
    return float(np.median(np.abs(values)) / 0.6745)


def _gain(frequency_hz: np.ndarray, band_hz: tuple[float, float]) -> np.ndarray:
    rise = (frequency_hz / band_hz[0]) ** 4
    return rise / (1 + rise) / (1 + (frequency_hz / band_hz[1]) ** 12)


def _band_pass(values: np.ndarray, band_hz: tuple[float, float], upsampling: int = 1) -> np.ndarray:
    """Filter the last axis, with no shift in time."""
    n = values.shape[-1]
    size = -(-(n + 2 * _PADDING) // 512) * 512
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(_PADDING, size - n - _PADDING)], mode="symmetric")
    spectrum = np.fft.rfft(padded) * _gain(np.fft.rfftfreq(size, 1 / _FRAME_HZ), band_hz).astype(np.float32)
    return upsampling * np.fft.irfft(spectrum, size * upsampling)[..., _PADDING * upsampling :][..., : n * upsampling]


def _axial_direction(pattern: np.ndarray, mean: np.ndarray, sensitivity: np.ndarray) -> int:
    """1 if the pattern is that of activity moving to higher slabs, -1 if to lower ones, and 0 if it is neither."""
    mean = mean.reshape(SLABS, SECTORS)
    activity = mean / np.maximum(sensitivity, 1)[:, None]
    relative_slope = np.divide(np.gradient(activity, axis=0), activity, out=np.zeros(mean.shape), where=mean > 0)
    shift = (-relative_slope * np.sqrt(mean)).ravel()
    likeness = pattern @ shift / (np.linalg.norm(shift) or 1)
    return int(np.sign(likeness)) if abs(likeness) > 0.3 else 0
