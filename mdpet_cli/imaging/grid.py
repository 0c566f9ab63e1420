"""Where voxels lie in the patient."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

type Shape = tuple[int, int, int]
type Box = tuple[slice, slice, slice]
type Spacing = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxel centres.

    Arrays on it are indexed `[k, j, i]` (slice, row, column) and `shape` is in that order. `affine` takes
    `(i, j, k, 1)` to LPS millimetres, as in DICOM and ITK. Any orientation is allowed.
    """

    shape: Shape
    affine: np.ndarray

    @classmethod
    def axial(cls, shape: Shape, spacing_mm: Spacing) -> Grid:
        """A grid whose array axes run superior, posterior and left, with its first voxel at the origin."""
        return cls(shape, np.diag([*spacing_mm[::-1], 1.0]))

    @property
    def spacing_mm(self) -> Spacing:
        """Voxel size along the array axes."""
        i, j, k = np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
        return k, j, i

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def corners_mm(self) -> np.ndarray:
        """LPS positions of the eight corner voxels, (8, 3)."""
        return self.to_world(np.array(list(itertools.product(*((0, n - 1) for n in self.shape)))))

    def to_world(self, index: np.ndarray) -> np.ndarray:
        """Array indices `(..., 3)` as `(k, j, i)` to LPS mm."""
        return np.asarray(index)[..., ::-1] @ self.affine[:3, :3].T + self.affine[:3, 3]

    def crop(self, box: Box) -> Grid:
        """The grid of `array[box]`."""
        k, j, i = (range(n)[part] for n, part in zip(self.shape, box, strict=True))
        affine = self.affine.copy()
        affine[:3, 3] = self.to_world(np.array([k.start, j.start, i.start]))
        return Grid((len(k), len(j), len(i)), affine)

    def covering(self, spacing_mm: float, multiple: int = 1) -> Grid:
        """An axial grid of cubic voxels around this one. Each of its sizes is divisible by `multiple`."""
        extent = np.abs(self.affine[:3, :3]) @ self.shape[::-1]
        size = np.maximum(np.ceil(extent / (spacing_mm * multiple) - 0.01), 1).astype(int) * multiple
        affine = np.diag([spacing_mm] * 3 + [1.0])
        affine[:3, 3] = self.corners_mm.mean(0) - (size - 1) / 2 * spacing_mm
        i, j, k = size.tolist()
        return Grid((k, j, i), affine)

    def halved(self) -> Grid:
        """The grid whose voxels are this one's blocks of 2 x 2 x 2."""
        k, j, i = ((n + 1) // 2 for n in self.shape)
        affine = self.affine @ np.diag([2.0, 2, 2, 1])
        affine[:3, 3] = self.to_world(np.full(3, 0.5))
        return Grid((k, j, i), affine)

    def matches(self, other: Grid, tolerance_mm: float = 0.1) -> bool:
        """Whether both grids put the same array index at the same place."""
        return self.shape == other.shape and bool(np.abs(self.corners_mm - other.corners_mm).max() <= tolerance_mm)


@dataclass(frozen=True)
class AxialView:
    """The swaps and flips that bring a grid's array axes closest to superior, posterior and left."""

    order: tuple[int, ...]
    flipped: tuple[bool, ...]

    @classmethod
    def of(cls, grid: Grid) -> AxialView:
        cosines = grid.affine[:3, :3][::-1, ::-1] / grid.spacing_mm  # rows S, P, L; columns k, j, i
        order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
        return cls(order, tuple(bool(c < 0) for c in cosines[range(3), order]))

    def grid(self, stored: Grid) -> Grid:
        """The grid of an array after `apply`."""
        steps, first = stored.affine[:3, :3][:, ::-1][:, self.order], stored.affine[:3, 3]
        k, j, i = (stored.shape[axis] for axis in self.order)
        affine = np.eye(4)
        affine[:3, 3] = first + steps @ ((np.array([k, j, i]) - 1) * self.flipped)
        affine[:3, :3] = (steps * np.where(self.flipped, -1, 1))[:, ::-1]
        return Grid((k, j, i), affine)

    def apply[Array: (np.ndarray, Tensor)](self, stored: Array) -> Array:
        """Turn an array whose last three axes are the stored grid's. A NumPy array gives a view."""
        source = [axis - 3 for axis in self.order]
        flips = tuple(axis - 3 for axis in range(3) if self.flipped[axis])
        if isinstance(stored, np.ndarray):
            return np.flip(np.moveaxis(stored, source, (-3, -2, -1)), flips)
        turned = stored.movedim(source, [-3, -2, -1])
        return turned.flip(flips) if flips else turned

    def undo(self, axial: np.ndarray) -> np.ndarray:
        """The inverse of `apply`, as a view."""
        unflipped = np.flip(axial, tuple(axis - 3 for axis in range(3) if self.flipped[axis]))
        return np.moveaxis(unflipped, (-3, -2, -1), [axis - 3 for axis in self.order])
