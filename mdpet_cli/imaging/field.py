"""Breathing motion as displacement fields."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mdpet_cli.imaging.grid import Grid


@dataclass(frozen=True, eq=False)
class MotionField:
    """Displacements from the reference gate into every gate: `aligned(p) = gate(p + vectors_mm(p))`.

    Motion is smooth, so `grid` may be coarser than the images'. `imaging.warp.field_on` gives it on any grid.
    """

    vectors_mm: np.ndarray
    """float32, `(n_gates, 3, *grid.shape)`, with the components in the order L, P, S."""
    grid: Grid
    reference_gate: int
    """Counts from 1."""

    @property
    def n_gates(self) -> int:
        return len(self.vectors_mm)
