"""The numbers in a correction's report. `docs/report.md` defines each."""

from __future__ import annotations

from typing import Any

import numpy as np

from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.hotspots import find_hot_spots, measure_spot
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.regions import ball, find_uniform_place, nearest_voxel, smooth
from mdpet_cli.imaging.warp import jacobian_determinant
from mdpet_cli.report.overview import Overview

NOISE_RADIUS_MM = 15.0
BEYOND_NOISE = 1.5
"""An excursion this many times what noise explains is motion."""
_NOISE_GRAIN_ML = 4.0
"""The volume over which noise is correlated in the smoothed gates."""
_TOO_FAINT_MM = 10.0
_END_MM = 20.0
"""Tissue this near the first and last slices leaves the field of view."""


def measure_motion(overview: Overview, motion: MotionField) -> dict[str, Any]:
    assert overview.vectors_mm is not None
    vectors = overview.vectors_mm[:, :, overview.body]
    lengths = np.sqrt(np.square(vectors).sum(1))
    reach = lengths.max(0)
    moving = reach >= np.percentile(reach, 90)
    jacobians = jacobian_determinant(motion)
    return {
        "largest_mm": np.percentile(reach, 99.9),
        "share_moving_over_2mm": np.mean(reach > 2),
        "folded_share": np.mean(jacobians <= 0, axis=(1, 2, 3)).max(),
        "smallest_jacobian": jacobians.min(),
        "gates": [
            {
                "gate": index + 1,
                "mean_mm": lengths[index].mean(),
                "largest_mm": np.percentile(lengths[index], 99.9),
                "superior_mm": vectors[index, 2, moving].mean(),
                "smallest_jacobian": jacobian.min(),
                "folded_share": np.mean(jacobian <= 0),
            }
            for index, jacobian in enumerate(jacobians)
        ],
    }


def measure_agreement(overview: Overview) -> dict[str, Any] | None:
    """How far each smoothed gate lies from the gates' median, before and after alignment."""
    if len(overview.gates) < 2:
        return None
    core = overview.body.copy()
    margin = min(round(_END_MM / overview.grid.spacing_mm[0]), len(core) // 4)
    core[:margin] = core[len(core) - margin :] = False
    core = core if core.any() else overview.body
    sample = np.flatnonzero(core)[:: 1 + core.sum() // 30_000]

    def distances(gates: np.ndarray) -> np.ndarray:
        values = smooth(gates, overview.grid, 7.0).reshape(len(gates), -1)[:, sample].astype(np.float64)
        centre = np.median(values, axis=0)
        level = np.abs(centre).mean() or 1.0
        # Poisson noise grows with the root of the uptake, so a hot bladder counts no more than it should.
        return np.sqrt(np.mean((values - centre) ** 2 / (level * np.maximum(centre, level / 2)), axis=1))

    before = distances(overview.gates)
    after = before if overview.aligned is overview.gates else distances(overview.aligned)
    in_noise_units = after * np.sqrt(overview.weights * len(after))
    return {
        "before": before.mean(),
        "after": after.mean(),
        "misfit": (in_noise_units / max(np.median(in_noise_units), 0.005)).tolist(),
    }


def measure_spots(overview: Overview, images: dict[str, Volume], study: GatedStudy) -> list[dict[str, Any]]:
    """For each hot spot its uptake in each of `images`, in SUV where that is known, and how far it travels."""
    spots = []
    soft = smooth(overview.aligned, overview.grid, 4.0) if overview.vectors_mm is not None else None
    for position in find_hot_spots(overview.result, overview.body):
        factor = _suv_factor_at(study, position)
        spot: dict[str, Any] = {"position_lps_mm": position.tolist(), "excursion_mm": None}
        drift = np.zeros(3)
        if overview.vectors_mm is not None and soft is not None:
            k, j, i = nearest_voxel(overview.grid, position)
            path = overview.vectors_mm[:, :, k, j, i]
            spot["excursion_mm"] = _excursion(path, soft, overview, position)
            drift = overview.weights @ path
        for name, image in images.items():
            uptake = measure_spot(image, position + drift * (name == "uncorrected"))
            spot[name] = {"max": uptake.maximum * factor, "peak": uptake.peak * factor, "volume_ml": uptake.volume_ml}
        spots.append(spot)
    return sorted(spots, key=lambda spot: -spot[list(images)[-1]]["peak"])


def _excursion(path: np.ndarray, soft: np.ndarray, overview: Overview, position: np.ndarray) -> dict[str, Any]:
    """How far a spot travels before and after alignment, and how far noise alone would make it seem to.

    What is left after alignment is measured on the images, by one least-squares shift of each gate against their mean.
    """
    box, distance = ball(overview.grid, position, 20.0)
    patches = soft[:, *box].astype(np.float64)
    mean = np.tensordot(overview.weights, patches, 1)
    unmeasured = {"before": _extent(path), "after": None, "from_noise": None}
    if min(mean.shape) < 2 or mean.max() <= 0:
        return unmeasured
    window = np.exp(-0.25 * (distance / 8.0) ** 2).ravel() / mean.max()
    slopes = np.gradient(mean, *overview.grid.spacing_mm)[::-1]
    design = np.stack([*slopes, mean]).reshape(4, -1) * window  # the last row allows for a change of brightness
    differences = (mean - patches).reshape(len(soft), -1) * window
    solver = np.linalg.pinv(design.T)
    fit = differences @ solver.T
    variance = np.square(differences - fit @ design).sum() / (len(soft) * np.square(window).sum())
    correlated = _NOISE_GRAIN_ML / overview.grid.voxel_ml
    from_noise = 3 * np.sqrt(variance * max(correlated, 1) * np.square(solver[:3] * window).sum())
    if from_noise > max(_TOO_FAINT_MM, _extent(fit[:, :3]) / BEYOND_NOISE):
        return unmeasured
    return {"before": _extent(path + fit[:, :3]), "after": _extent(fit[:, :3]), "from_noise": from_noise}


def _extent(path: np.ndarray) -> float:
    return float(np.linalg.norm(path[:, None] - path, axis=-1).max())


def measure_noise(overview: Overview, images: dict[str, Volume], study: GatedStudy) -> dict[str, Any] | None:
    """The mean, and the standard deviation over the mean, in one sphere of each image."""
    position = find_uniform_place(overview.result, overview.body)
    if position is None:
        return None
    box, distance = ball(study.grid, position, NOISE_RADIUS_MM)
    noise: dict[str, Any] = {"position_lps_mm": position.tolist(), "diameter_mm": 2 * NOISE_RADIUS_MM}
    for name, image in images.items():
        values = image.values[box][distance <= NOISE_RADIUS_MM].astype(np.float64)
        values = values[np.isfinite(values)]
        if len(values) < 8 or values.mean() <= 0:
            return None
        noise[name] = {"mean": values.mean() * _suv_factor_at(study, position), "cov": values.std() / values.mean()}
    return noise


def _suv_factor_at(study: GatedStudy, position: np.ndarray) -> float:
    return 1.0 if study.suv_factors is None else float(study.suv_factors[nearest_voxel(study.grid, position)[0]])
