"""Sort the planes of one series into gates, and find their grid."""

from __future__ import annotations

import filecmp
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.formats.dicom.planes import Plane
from mdpet_cli.formats.source import check_size
from mdpet_cli.imaging.grid import Grid

JITTER_MM = 0.2


def without_copies(planes: Sequence[Plane]) -> list[Plane]:
    """Leave out files that repeat another exactly."""
    kept: dict[tuple, list[Plane]] = defaultdict(list)
    for plane in planes:
        alike = kept[plane.text("SOPInstanceUID"), plane.frame, plane.text("ImagePositionPatient")]
        if not any(filecmp.cmp(plane.path, other.path, shallow=False) for other in alike):
            alike.append(plane)
    return [plane for alike in kept.values() for plane in alike]


def count_volumes(planes: Sequence[Plane]) -> int:
    """How often a position typically occurs, without any checks."""
    positions = (plane.text("ImagePositionPatient") or plane for plane in planes)
    by_text = round(float(np.median(list(Counter(positions).values()))))
    return max(by_text, len({plane.text("TriggerTime") for plane in planes}) * _is(planes[0], "GATED"))


def is_dynamic(planes: Sequence[Plane]) -> bool:
    """Whether positions repeat at different times. In a whole-body scan the time varies too, but with the position."""
    if _is(planes[0], "GATED") or len({plane.text("TriggerTime") for plane in planes}) > 1:
        return False
    positions = {plane.text("ImagePositionPatient") for plane in planes}
    moments = {tuple(map(p.text, ("ImagePositionPatient", "FrameReferenceTime", "AcquisitionTime"))) for p in planes}
    return len(planes if _is(planes[0], "DYNAMIC") else moments) > 1.5 * len(positions)


def split_into_gates(planes: Sequence[Plane], name: str) -> tuple[list[list[Plane]], Grid]:
    """Each gate's planes, in order along the slices' normal."""
    if is_dynamic(planes):
        raise InputError(
            f"{name} is a dynamic series: its volumes are time frames, not gates. Give a gated or static series."
        )
    in_plane = _in_plane_steps(planes, name)
    normal = np.cross(*in_plane)
    positions = np.array([plane.numbers("ImagePositionPatient", 3) for plane in planes])
    heights = positions @ normal / np.linalg.norm(normal)
    order = np.argsort(heights, kind="stable")
    level = np.empty(len(planes), int)
    level[order] = np.concatenate([[0], np.cumsum(np.diff(heights[order]) > JITTER_MM)])
    gates = _by_evidence([planes[n] for n in order], dict(zip(planes, level.tolist(), strict=True)), name)
    check_size(name, (level.max() + 1, *planes[0].shape), len(gates))
    row_of = {plane: n for n, plane in enumerate(planes)}
    rows = [[row_of[plane] for plane in gate] for gate in gates]
    for number, gate in enumerate(rows, 1):
        which = f"Gate {number} of {name}" if len(gates) > 1 else name
        found = np.bincount(level[gate], minlength=level.max() + 1)
        if len(gates) > 1 and len(gate) < len(found) / 1.9:
            raise _different_grids(name)
        if found.max() > 1:
            first, second, *_ = (planes[row].path for row in gate if level[row] == found.argmax())
            raise InputError(f"{which} has two different images at one position: {first} and {second}. Remove one.")
        if found.min() == 0:
            raise _missing(which, heights[level == found.argmin()][0])
    affine = np.eye(4)
    affine[:3] = np.transpose([*in_plane, _slice_step(positions[rows], normal, name), positions[rows[0][0]]])
    return gates, Grid((len(gates[0]), *planes[0].shape), affine)


def _is(plane: Plane, kind: str) -> bool:
    return plane.text("SeriesType").upper().startswith(kind)


def _in_plane_steps(planes: Sequence[Plane], name: str) -> np.ndarray:
    """From one column to the next and from one row to the next, in LPS mm."""
    keywords = ("Rows", "Columns", "PixelSpacing", "ImageOrientationPatient")
    distinct = list({tuple(map(plane.text, keywords)): plane for plane in planes}.values())
    cosines = np.array([plane.numbers("ImageOrientationPatient", 6) for plane in distinct]).reshape(-1, 2, 3)
    steps = cosines * np.array([plane.numbers("PixelSpacing", 2)[::-1] for plane in distinct])[:, :, None]
    shape = planes[0].shape
    if any(plane.shape != shape for plane in distinct) or np.ptp(steps, axis=0).max() * max(shape) > JITTER_MM:
        raise _different_grids(name)
    if not np.allclose(cosines[0] @ cosines[0].T, np.eye(2), atol=0.01) or not np.cross(*steps[0]).any():
        raise InputError(f"{name} has no valid orientation or pixel spacing. Export the series again.")
    return steps[0]


def _by_evidence(planes: list[Plane], level: dict[Plane, int], name: str) -> list[list[Plane]]:
    """Split by ImageIndex, else by TriggerTime, else by the order of the repeats at each position."""
    n_levels = max(level.values()) + 1
    if len(planes) == n_levels and not _is(planes[0], "GATED"):
        return [planes]
    if min(planes[0].number("NumberOfRRIntervals"), planes[0].number("NumberOfTimeSlots")) > 1:
        raise InputError(f"{name} is gated in two ways at once. Export the respiratory gates alone.")
    n_slices = planes[0].number("NumberOfSlices")
    keys: list[Callable[[Plane], float]] = [
        lambda plane: (plane.number("ImageIndex") - 1) // n_slices if n_slices else 0,
        lambda plane: plane.number("TriggerTime"),
    ]
    splits = [split for key in keys if 1 < len(split := _grouped(planes, key)) <= len(planes) / 2]
    if splits:
        whole = (split for split in splits if all([level[p] for p in gate] == [*range(n_levels)] for gate in split))
        return sorted(next(whole, splits[0]), key=lambda gate: gate[0].number("TriggerTime"))
    if len(planes) < 1.5 * n_levels:
        return [planes]
    repeats = [sorted(group, key=_instance_order) for group in _grouped(planes, level.__getitem__)]
    if any(len(set(map(_instance_order, group))) < len(group) for group in repeats):
        raise InputError(
            f"{name} repeats its positions, but nothing says which image is of which gate. Export a series per gate."
        )
    return [[group[n] for group in repeats if n < len(group)] for n in range(max(map(len, repeats)))]


def _instance_order(plane: Plane) -> tuple[float, int]:
    return plane.number("InstanceNumber"), plane.frame or 0


def _grouped(planes: Sequence[Plane], key: Callable[[Plane], float]) -> list[list[Plane]]:
    groups = defaultdict(list)
    for plane in planes:
        groups[key(plane)].append(plane)
    return [groups[value] for value in sorted(groups)]


def _slice_step(positions: np.ndarray, normal: np.ndarray, name: str) -> np.ndarray:
    """`positions` is `(n_gates, n_slices, 3)`."""
    normal = normal / np.linalg.norm(normal)
    heights = positions[0] @ normal
    gaps = np.diff(heights)
    if gaps.max() > 1.5 * gaps.min() and np.allclose(gaps / gaps.min(), np.round(gaps / gaps.min()), atol=0.25):
        raise _missing(name, heights[gaps.argmax()] + gaps.min())
    step = normal * gaps.mean()
    error = np.abs(positions - positions[0, 0] - np.arange(len(heights))[:, None] * step).max((1, 2))
    if error[0] > JITTER_MM:
        raise InputError(
            f"The slices of {name} are uneven or tilted, by up to {error[0]:.1f} mm. Resample them to a regular grid."
        )
    if error.max() > 2 * JITTER_MM:
        raise _different_grids(name)
    return step


def _missing(name: str, height_mm: float) -> InputError:
    return InputError(f"{name} is missing a slice, at {height_mm:.1f} mm. Copy or export the whole series again.")


def _different_grids(name: str) -> InputError:
    return InputError(f"The images of {name} are on different grids. Reconstruct all gates on one grid.")
