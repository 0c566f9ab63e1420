"""`mdpet evaluate`: compare images with a reference, and measure uptake in a mask."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from mdpet_cli.errors import InputError
from mdpet_cli.formats.checks import GRID_TOLERANCE_MM
from mdpet_cli.formats.find import find_sources
from mdpet_cli.formats.options import DEFAULTS, ReadOptions
from mdpet_cli.formats.read import load_stored, read_image, read_volume
from mdpet_cli.formats.source import Source, describe_grid
from mdpet_cli.imaging import metrics
from mdpet_cli.imaging.grid import AxialView, Grid
from mdpet_cli.imaging.hotspots import highest_sphere_mean
from mdpet_cli.imaging.images import GatedStudy, Volume

MAX_LABELS = 1000


def evaluate_files(
    images: Sequence[Path],
    reference: Path | None = None,
    *,
    mask: Path | None = None,
    within: Path | None = None,
    resample: bool = False,
    suv_factor: float | None = None,
    read: ReadOptions = DEFAULTS,
) -> dict[str, Any]:
    """Score each volume in `images` against `reference` (inside `within`, if given), and measure each label of `mask`.

    Values are SUVbw if every image gives its factor or `suv_factor` does. Images are named by position and checksum.
    """
    if not reference and not mask:
        raise InputError("Give --reference to compare with, --mask to measure in, or both.")
    opened = [find_sources([path], read, "PT") for path in images]
    target = read_image(reference, replace(read, series=None), wanted="PT") if reference else None
    headers: list[Source | GatedStudy] = [
        *(source for sources in opened for source in sources),
        *([target] if target else []),
    ]
    in_suv = bool(suv_factor) or all(header.suv_factors is not None for header in headers)
    units = sorted(
        {header.unit for header in headers if header.unit and not (in_suv and header.suv_factors is not None)}
    )
    if len(units) > 1:
        raise InputError(
            f"The images are in different units ({' and '.join(units)}), and not all give an SUV. Use one unit."
        )

    def calibrated(study: GatedStudy, index: int) -> Volume:
        factors = study.suv_factors[:, None, None] if study.suv_factors is not None else np.array(suv_factor)
        return Volume(study.gates[index] * factors.astype(np.float32), study.grid) if in_suv else study.volume(index)

    truth = calibrated(target, 0) if target else None
    grid = (target or opened[0][0]).grid
    labels = _labels(mask, grid, read) if mask else None
    region = _labels(within, grid, read) > 0 if within else None
    if truth and not (truth.values > 0)[region].any():
        raise InputError(f"{reference} has no positive voxel where it is to be compared. Check it, and --within.")
    rows = []
    for number, sources in enumerate(opened, 1):
        volumes = ((study, index) for study in (load_stored([s]) for s in sources) for index in range(study.n_gates))
        for gate, (study, index) in enumerate(volumes, 1):
            values = _on_grid(calibrated(study, index), grid, sources[0].name, resample)
            row: dict[str, Any] = {"image": number, "gate": gate if len(sources) * study.n_gates > 1 else None}
            row["sha256"] = study.inputs[0]["sha256"]
            if truth:
                scores = (metrics.nmae, metrics.ssim, metrics.psnr, metrics.rmse)
                row |= {score.__name__: _finite(score(values, truth.values, region)) for score in scores}
            rows.append(row | {"regions": list(_statistics(values, truth, labels, grid)) if labels is not None else []})
    unit = "SUVbw" if in_suv else "".join(units)
    return {
        "format": "mdpet-evaluation",
        "version": 1,
        "unit": unit,
        "reference": target and target.inputs[0]["sha256"],
        "images": rows,
    }


def flat_rows(result: dict[str, Any]) -> list[dict[str, Any]]:
    """One row for each image and label, as in the CSV file."""
    return [
        {key: value for key, value in image.items() if key != "regions"} | region | {"unit": result["unit"]}
        for image in result["images"]
        for region in image["regions"] or [{}]
    ]


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _reordered(volume: Volume, grid: Grid) -> np.ndarray | None:
    """The values on `grid`, if it has the same voxels in another order."""
    own, other = AxialView.of(volume.grid), AxialView.of(grid)
    is_same = own.grid(volume.grid).matches(other.grid(grid), GRID_TOLERANCE_MM)
    return other.undo(own.apply(volume.values)) if is_same else None


def _on_grid(volume: Volume, grid: Grid, name: str, may_resample: bool) -> np.ndarray:
    if (values := _reordered(volume, grid)) is not None:
        return values
    if not may_resample:
        raise InputError(
            f"{name} ({describe_grid(volume.grid)}) is not on the grid it is compared on ({describe_grid(grid)}). "
            "Pass --resample, which smooths it a little."
        )
    values = _resampled(volume, grid, order=1, outside=np.nan)
    if np.isnan(values).all():
        raise InputError(f"{name} does not overlap the reference in patient coordinates. Give images of one scan.")
    return values


def _resampled(volume: Volume, grid: Grid, *, order: int, outside: float) -> np.ndarray:
    """Unlike `imaging.warp.resample`, this makes up nothing outside the volume."""
    to_source = (np.linalg.inv(volume.grid.affine) @ grid.affine)[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])]
    return ndimage.affine_transform(
        volume.values, to_source, 0, grid.shape, order=order, mode="grid-constant", cval=outside
    )


def _labels(path: Path, grid: Grid, read: ReadOptions) -> np.ndarray:
    volume = read_volume(path, replace(read, series=None))
    values = _reordered(volume, grid)
    values = np.nan_to_num(_resampled(volume, grid, order=0, outside=0) if values is None else values)
    distinct = np.unique(values)
    if (
        not np.array_equal(distinct, distinct.round())
        or len(distinct) > MAX_LABELS
        or not 0 <= distinct[0] <= distinct[-1] < 2**16
    ):
        raise InputError(f"{path} is not a mask. It should hold 0 and up to {MAX_LABELS} whole, positive labels.")
    if not values.any():
        raise InputError(f"{path} marks no voxel of the images. Check that it is of the same scan.")
    return values.astype(np.int32)


def _statistics(values: np.ndarray, truth: Volume | None, labels: np.ndarray, grid: Grid) -> Iterator[dict[str, Any]]:
    margins = [round(7 / step) + 1 for step in grid.spacing_mm]  # room for the peak's sphere
    for label, tight in enumerate(ndimage.find_objects(labels), 1):
        if tight is None:
            continue
        box = tuple(slice(max(s.start - margin, 0), s.stop + margin) for s, margin in zip(tight, margins, strict=True))
        inside = (labels[box] == label) & np.isfinite(values[box])
        row: dict[str, Any] = {"label": label, "volume_ml": float(inside.sum() * grid.voxel_ml)}
        found = values[box][inside].astype(np.float64)
        summaries: dict[str, Any] = {"mean": np.mean, "sd": np.std, "min": np.min, "median": np.median, "max": np.max}
        row |= {name: _finite(summary(found)) if found.size else None for name, summary in summaries.items()}
        row["peak"] = highest_sphere_mean(values[box], inside, grid) if found.size else None
        if truth:
            expected = truth.values[box][inside].sum(dtype=np.float64)
            row["recovery"] = _finite(found.sum() / expected) if expected else None
        yield row
