"""From noisy gates to one sharp image: estimate the motion, align, average and denoise."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from mdpet_cli.denoising.apply import denoise_pooled
from mdpet_cli.denoising.noise import Pooled, reference_nearness, smear_voxels
from mdpet_cli.devices import choose_device, flushed_denormals
from mdpet_cli.errors import InputError
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.sampling import regrid
from mdpet_cli.imaging.warp import as_tensor, in_voxels, slab_depth, warped_slabs
from mdpet_cli.imaging.working import WorkingStudy
from mdpet_cli.motion.estimate import estimate_motion
from mdpet_cli.networks.weights import load_weights
from mdpet_cli.progress import Progress, no_progress


@dataclass(frozen=True, eq=False)
class Correction:
    """What `correct_study` and `denoise_study` found. Images are on the input's grid and in its units."""

    average: Volume
    """The weighted mean of the aligned gates."""
    denoised: Volume | None
    motion: MotionField | None
    """None when only denoising was asked for. All zero when the gates show no motion."""
    model: dict[str, Any]
    """Name, checksum and training origin of the weights, and the device."""
    seconds: dict[str, float] = field(default_factory=dict)


def correct_study(
    study: GatedStudy,
    *,
    reference_gate: int | None = None,
    denoise: bool = True,
    model: str = "default",
    device: str = "auto",
    progress: Progress = no_progress,
) -> Correction:
    """Align the gates to `reference_gate` (from 1; end-expiration if None), average them and denoise the average."""
    if study.n_gates < 2:
        raise InputError("Found a single gate, but correcting motion needs 2 or more. For one image use mdpet denoise.")
    if reference_gate is not None and not 1 <= reference_gate <= study.n_gates:
        raise InputError(f"--reference {reference_gate} is out of range. Choose a gate from 1 to {study.n_gates}.")
    return _process(study, True, reference_gate, denoise, model, device, progress)


def denoise_study(
    study: GatedStudy, *, model: str = "default", device: str = "auto", progress: Progress = no_progress
) -> Correction:
    """Denoise the mean of gates that are already aligned, or one static image."""
    return _process(study, False, None, True, model, device, progress)


@torch.inference_mode()
@flushed_denormals()
def _process(
    study: GatedStudy,
    align: bool,
    reference_gate: int | None,
    denoise: bool,
    name: str,
    device: str,
    progress: Progress,
) -> Correction:
    processor = choose_device(device)
    loaded = load_weights(name, processor)
    seconds: dict[str, float] = {}

    @contextmanager
    def step(key: str, label: str) -> Iterator[None]:
        progress(label, 0)
        start = time.perf_counter()
        yield
        seconds[key] = time.perf_counter() - start

    with step("prepare", "Preparing"):
        working = WorkingStudy.of(study, processor)
    motion = denoised = None
    if align:
        with step("motion", "Estimating motion"):
            motion = estimate_motion(working.gates, working.grid, loaded.model, reference_gate)
    with step("warp", "Averaging"):
        pooled, smear = _pool(working, motion)
        average = working.restore(pooled.mean[0, 0])
    if denoise:
        with step("denoise", "Denoising"):
            image = denoise_pooled(pooled, study.n_gates, smear, working.grid.spacing_mm, loaded.model)
            denoised = working.restore(image[0, 0])
    return Correction(average, denoised, motion, loaded.facts | {"device": processor.type}, seconds)


def _pool(working: WorkingStudy, motion: MotionField | None) -> tuple[Pooled, torch.Tensor]:
    """The aligned gates' mean and noise, and the blur that motion within the gates leaves in it."""
    gates, halved = working.gates[:, None], working.grid.halved()
    if motion is None or not motion.vectors_mm.any():
        slabs = iter(gates.split(slab_depth(gates), 2))
        smear = gates.new_zeros(1, 6, *halved.shape)
        nearness = torch.ones_like(working.weights[None])
    else:
        vectors = as_tensor(motion.vectors_mm).to(gates.device)
        slabs = warped_slabs(gates, working.grid, vectors, motion.grid)
        smear = regrid(smear_voxels(in_voxels(vectors, working.grid)[None]), motion.grid, halved)
        nearness = reference_nearness(vectors[None])
    return Pooled.stack([Pooled.of(slab.transpose(0, 1), working.weights[None], nearness) for slab in slabs]), smear
