"""What every format's reader returns: a checked header, and a way to load the voxels later."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.imaging.grid import Grid, Shape
from mdpet_cli.imaging.images import DicomOrigin

MAX_GATES = 24
MAX_AXIS = 4096
MAX_VOXELS = 2**31
"""In all gates together. A total-body study of 440 x 440 x 645 voxels and 8 gates has under half as many."""

# From the scanner's axes (x to the right and y down as seen from the bed, z out towards the bed) to LPS.
_SIGNS = {"HFS": (1, 1, -1), "FFS": (-1, 1, 1), "FFP": (1, -1, 1), "HFP": (-1, -1, -1)}


class SeveralSeriesError(InputError):
    """The message lists the candidates with their descriptions; `candidates` holds only what identifies nobody."""

    def __init__(self, message: str, candidates: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.candidates = list(candidates)


@dataclass(frozen=True, eq=False)
class Source:
    """A file or a series that holds one or more volumes on one grid. Other fields are as in `GatedStudy`."""

    name: str
    """For error messages only: it can identify the patient."""
    format: str
    files: Sequence[Path]
    grid: Grid
    load: Callable[[np.ndarray], str]
    """Fills a float32 array `(n_volumes, *grid.shape)` and returns the input's SHA-256."""
    n_volumes: int = 1
    unit: str = ""
    durations_s: tuple[float, ...] | None = None
    counts: tuple[float, ...] | None = None
    shares: tuple[float, ...] | None = None
    suv_factors: np.ndarray | None = None
    dose_bq: float | None = None
    patient_key: str = ""
    notes: tuple[str, ...] = ()
    dicom: DicomOrigin | None = None
    scaled: bool = False
    """Written by mdpet, so every factor has been applied already."""
    partner: Source | None = None
    """High-dose gates in the same file."""

    def __post_init__(self) -> None:
        check_size(self.name, self.grid.shape, self.n_volumes)
        if not (np.isfinite(self.grid.affine).all() and self.grid.voxel_ml > 0):
            raise InputError(f"{self.name} gives no usable voxel size or orientation. Export it again.")
        if not 0.01 <= min(self.grid.spacing_mm) <= max(self.grid.spacing_mm) <= 100:
            raise InputError(f"{self.name} has {describe_grid(self.grid)}. Check the unit of its voxel size.")


def check_size(name: str, shape: Sequence[int], n_volumes: int = 1) -> None:
    """Refuse a matrix past the limits, before any memory is taken for it."""
    matrix = " x ".join(map(str, shape[::-1]))
    if max(shape) > MAX_AXIS or math.prod(shape) * min(n_volumes, MAX_GATES) > MAX_VOXELS:
        raise InputError(
            f"{name} claims {n_volumes} x ({matrix}) voxels. The limits are {MAX_AXIS} along an axis and "
            f"{MAX_VOXELS:,} in all. If the header is right, crop the images; if not, export them again."
        )
    if n_volumes > MAX_GATES:
        raise InputError(f"{name} holds {n_volumes} volumes, but at most {MAX_GATES} gates are supported.")
    if min(shape) < 2 or n_volumes < 1:
        raise InputError(f"{name} has {matrix} voxels, which is not a volume. Give a 3D image.")


def describe_grid(grid: Grid) -> str:
    matrix = " x ".join(map(str, grid.shape[::-1]))
    return f"{matrix} voxels of {' x '.join(f'{step:.4g}' for step in grid.spacing_mm[::-1])} mm"


def scanner_grid(shape: Shape, spacing_xyz: Sequence[float], first_xyz: Sequence[float], position: str) -> Grid:
    """The grid of an image stored along the scanner's axes, for a patient who lies as `position` (such as HFS) says."""
    affine = np.diag([*spacing_xyz, 1.0])
    affine[:3, 3] = first_xyz
    return Grid(shape, np.diag([*_SIGNS[position], 1]) @ affine)


def read_raw(stream: BinaryIO, dtype: np.dtype, out: np.ndarray, name: str) -> None:
    """Fill the volumes of `out` from a stream, a few slices at a time so that no second copy is held."""
    for volume in out:
        for slab in np.array_split(volume, min(len(volume), 1 + volume.size // 2**20)):
            data = stream.read(slab.size * dtype.itemsize)
            if len(data) < slab.size * dtype.itemsize:
                raise cut_off(name)
            with np.errstate(over="ignore"):
                slab[:] = np.frombuffer(data, dtype).reshape(slab.shape)


def cut_off(name: object) -> InputError:
    return InputError(f"{name} is cut off or damaged: it does not hold what its header promises. Copy it again.")


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def anonymous_key(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def natural_key(text: object) -> list[str | int]:
    """Sorts `gate2` before `gate10`. Words are at the even places and numbers at the odd ones."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", str(text).casefold()))]


def name_pattern(text: object) -> tuple[str | int, ...]:
    """The same for names that differ only in their numbers."""
    return tuple(natural_key(text)[::2])
