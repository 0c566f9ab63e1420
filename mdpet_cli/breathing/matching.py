"""Cross-correlation of a trace with a signal that is already on the scan's clock."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mdpet_cli.breathing.trace import GRID_HZ, Trace, convolve

SHORTEST_OVERLAP_S = 15
GOOD_CORRELATION = 0.6
_MAIN_LOBE_S = 0.6


@dataclass(frozen=True)
class Match:
    """The correlation at every offset (the scan time of the trace's first sample) that leaves enough overlap."""

    offset_s: np.ndarray
    correlation: np.ndarray
    overlap_s: np.ndarray

    @classmethod
    def between(cls, trace: Trace, reference: Trace) -> Match | None:
        """None if the two can never overlap for long enough."""
        a, b = reference.swing, trace.swing[::-1]
        in_a, in_b = np.isfinite(a), np.isfinite(b)
        a, b = _tamed(a), _tamed(b)
        overlap_s = convolve(in_a, in_b) / GRID_HZ
        energy = convolve(a * a, in_b) * convolve(in_a, b * b)
        enough = (overlap_s >= SHORTEST_OVERLAP_S) & (energy > 1e-9 * energy.max())
        if not enough.any():
            return None
        offset_s = (np.flatnonzero(enough) - (len(b) - 1)) / GRID_HZ + (reference.offset_s or 0)
        return cls(offset_s, convolve(a, b)[enough] / np.sqrt(energy[enough]), overlap_s[enough])

    def clear_winner(self, sign: int | None = None) -> int | None:
        """The index of the best offset, if no other comes close. `sign` admits correlations of that sign only.

        Breathing repeats, so being a breath off, or half a breath off and upside down, also correlates well. Offsets
        are compared by log likelihood, counting one independent sample a second.
        """
        correlation = self.correlation if sign is None else np.maximum(sign * self.correlation, 0)
        evidence = -0.5 * self.overlap_s * np.log1p(-np.minimum(correlation**2, 0.9999))
        best = int(np.argmax(evidence))
        rival = evidence[np.abs(self.offset_s - self.offset_s[best]) > _MAIN_LOBE_S].max(initial=0)
        clear = abs(correlation[best]) >= GOOD_CORRELATION and evidence[best] > 1.2 * rival + 6
        return best if clear else None

    def best_near(self, offset_s: float, within_s: float, sign: int) -> int | None:
        """The index of the best offset with that sign near `offset_s`; None if the two barely overlap there."""
        near = np.flatnonzero(np.abs(self.offset_s - offset_s) <= within_s)
        return int(near[np.argmax(sign * self.correlation[near])]) if len(near) else None


def _tamed(swing: np.ndarray) -> np.ndarray:
    """Gaps as zeros, and coughs and jolts clipped so that they do not decide the match."""
    limit = 1.5 * np.nanpercentile(np.abs(swing), 95)
    return np.nan_to_num(np.clip(swing, -limit, limit))
