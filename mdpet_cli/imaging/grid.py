"""Where voxels lie in the patient."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

type Shape = tuple[int, int, int]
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

    def matches(self, other: Grid, tolerance_mm: float = 0.1) -> bool:
        """Whether both grids put the same array index at the same place."""
        return self.shape == other.shape and bool(np.abs(self.corners_mm - other.corners_mm).max() <= tolerance_mm)


@dataclass(frozen=True)
class AxialView:
    """The swaps and flips that bring a grid's array axes closest to superior, posterior and left. Nothing is resampled."""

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

    def apply(self, stored: np.ndarray) -> np.ndarray:
        """A view of an array whose last three axes are the stored grid's."""
        return self._flip(np.moveaxis(stored, [axis - 3 for axis in self.order], (-3, -2, -1)))

    def undo(self, axial: np.ndarray) -> np.ndarray:
        """The inverse of `apply`, also a view."""
        return np.moveaxis(self._flip(axial), (-3, -2, -1), [axis - 3 for axis in self.order])

    def _flip(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, [axis - 3 for axis in range(3) if self.flipped[axis]])
