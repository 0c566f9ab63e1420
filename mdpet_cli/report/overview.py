"""A small copy of a study, upright and cropped to the body, from which the report is quick to make."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.regions import body_threshold, bounding_box, smooth
from mdpet_cli.imaging.warp import field_on, resample, warp_volume

_FINEST_MM = 4.0
_MOST_VOXELS = 3e6


@dataclass(frozen=True, eq=False)
class Overview:
    """Every array is on `result.grid`, whose axes run superior, posterior and left."""

    result: Volume
    body: np.ndarray
    gates: np.ndarray
    aligned: np.ndarray
    vectors_mm: np.ndarray | None
    weights: np.ndarray

    @property
    def grid(self) -> Grid:
        return self.result.grid

    @classmethod
    def of(cls, study: GatedStudy, result: Volume, motion: MotionField | None) -> Overview:
        def shrunk(values: np.ndarray, grid: Grid) -> Volume:
            values = np.nan_to_num(values) if np.isnan(values.max()) else values
            return resample(Volume(values, study.grid), grid)

        step_mm = max(_FINEST_MM, 10 * (result.values.size * study.grid.voxel_ml / _MOST_VOXELS) ** (1 / 3))
        whole = shrunk(result.values, study.grid.covering(step_mm))
        soft = smooth(whole.values, whole.grid, 6.0)
        body = soft >= min(body_threshold(soft), soft.max())
        box = bounding_box(body, (3, 3, 3))
        grid, body = whole.grid.crop(box), _filled(body[box])
        gates = aligned = np.stack([shrunk(gate, grid).values for gate in study.gates])
        vectors = None
        if motion:
            indices = range(study.n_gates)
            vectors = np.stack([field_on(motion, grid, index) for index in indices])
            aligned = np.stack([warp_volume(Volume(gates[n], grid), motion, n, "linear").values for n in indices])
        return cls(Volume(whole.values[box], grid), body, gates, aligned, vectors, study.weights)


def _filled(body: np.ndarray) -> np.ndarray:
    """With the lungs: whatever has tissue in front, behind, to the left and to the right."""
    sides = [
        np.flip(np.logical_or.accumulate(np.flip(body, flipped), axis), flipped)
        for axis in (1, 2)
        for flipped in ((), axis)
    ]
    return np.logical_and.reduce(sides)
