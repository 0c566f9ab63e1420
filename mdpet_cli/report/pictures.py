"""The report's pictures, as data URLs. Drawn with NumPy, since importing a plotting library would take longer."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from mdpet_cli.imaging.grid import AxialView, Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.regions import index_of, nearest_voxel, smooth
from mdpet_cli.report.overview import Overview

MOTION_COLOURS = np.array([[255, 255, 255], [254, 217, 118], [253, 141, 60], [227, 26, 28], [128, 0, 110]])
"""From no motion to the most, evenly spaced."""
_LOOP_MS = 2000


@dataclass(frozen=True)
class Picture:
    url: str
    width_mm: float
    height_mm: float
    marks: tuple[tuple[str, float, float], ...] = ()
    """A label, and its distance from the left and top edges in percent."""


def window_top(overview: Overview) -> float:
    """The value shown as black in every picture: enough to show organs, with the hottest spots saturated."""
    return max(1.3 * float(np.percentile(overview.result.values[overview.body], 99)), float(np.finfo(np.float32).tiny))


def views(image: Volume, overview: Overview, through_mm: np.ndarray, top: float, marks: dict) -> dict[str, Picture]:
    """Coronal and sagittal slices and a coronal MIP at full resolution. `marks` labels LPS positions on the MIP."""
    view = AxialView.of(image.grid)
    grid = view.grid(image.grid)
    first, last = (nearest_voxel(grid, corner) for corner in overview.grid.corners_mm[[0, -1]])
    k, j, i = (slice(a, b + 1) for a, b in zip(first, last, strict=True))
    values, grid = view.apply(image.values)[k, j, i], grid.crop((k, j, i))
    _, row, column = nearest_voxel(grid, through_mm)
    places = {label: (index_of(grid, position) + 0.5) / grid.shape * 100 for label, position in marks.items()}
    on_mip = tuple((label, place[2], 100 - place[0]) for label, place in places.items())
    return {
        "Coronal": _picture([_grey(values[:, row], top)], grid, 2),
        "Sagittal": _picture([_grey(values[:, :, column], top)], grid, 1),
        "MIP": _picture([_grey(np.fmax.reduce(values, axis=1), top)], grid, 2, on_mip),
    }


def loop(gates: np.ndarray, grid: Grid, through_mm: np.ndarray, top: float) -> Picture:
    """The gates in turn, as a lightly smoothed coronal slab, with a bar that shows which gate it is."""
    row = nearest_voxel(grid, through_mm)[1]
    slabs = smooth(gates[:, :, max(row - 1, 0) : row + 2].mean(2, keepdims=True), grid, 2.5)[:, :, 0]
    frames = [_grey(slab, top) for slab in slabs]
    for number, frame in enumerate(frames):
        np.array_split(frame[0], len(frames))[number][:] = 0
    return _picture(frames, grid, 2)


def motion_maps(overview: Overview, through_mm: np.ndarray, top: float, top_mm: float) -> dict[str, Picture]:
    """The furthest that each place in the body moves from the reference, in colour over the anatomy."""
    assert overview.vectors_mm is not None
    _, row, column = nearest_voxel(overview.grid, through_mm)
    maps = {}
    for name, cut, across in (("Coronal", np.s_[..., row, :], 2), ("Sagittal", np.s_[..., column], 1)):
        reach = np.linalg.norm(overview.vectors_mm[cut], axis=1).max(0) * overview.body[cut]
        levels = np.linspace(0, top_mm, len(MOTION_COLOURS))
        colours = np.stack([np.interp(reach, levels, channel) for channel in MOTION_COLOURS.T], -1)
        shade = 0.45 + 0.55 / 255 * _grey(overview.result.values[cut], top)
        maps[name] = _picture([(colours * shade[..., None]).astype(np.uint8)], overview.grid, across)
    return maps


def _grey(values: np.ndarray, top: float) -> np.ndarray:
    return np.round(255 * (1 - np.nan_to_num(values).clip(0, top) / top)).astype(np.uint8)


def _picture(frames: list[np.ndarray], grid: Grid, across: int, marks: tuple = ()) -> Picture:
    """`frames` have the inferior row first, and run along the grid's axis `across`."""
    first, *others = (Image.fromarray(frame[::-1]) for frame in frames)
    animation: dict[str, Any] = {"append_images": others, "duration": _LOOP_MS // len(frames), "loop": 0}
    kind, file = "gif" if others else "png", io.BytesIO()
    first.save(file, kind, **(animation | {"save_all": True} if others else {"compress_level": 3}))
    url = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    return Picture(url, first.width * grid.spacing_mm[across], first.height * grid.spacing_mm[0], marks)
