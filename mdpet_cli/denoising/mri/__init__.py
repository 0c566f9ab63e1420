"""Denoising of a brain PET, guided by the patient's MRI. Nothing is trained beforehand: each study gets its own fit."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from mdpet_cli.correction import Correction
from mdpet_cli.denoising.mri import paper
from mdpet_cli.denoising.mri.alignment import describe_motion, find_motion
from mdpet_cli.denoising.mri.default import FITTING, denoise_guided
from mdpet_cli.denoising.mri.subject import Mri, Pet, covered_part
from mdpet_cli.devices import choose_device, flushed_denormals
from mdpet_cli.errors import InputError
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.progress import Progress, no_progress

METHODS = "default", "paper", "cnr-stop"


@flushed_denormals()
def denoise_with_mri(
    study: GatedStudy,
    mri: Volume,
    *,
    method: str = "default",
    roi: Volume | None = None,
    background: Volume | None = None,
    iterations: int | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Correction:
    """Denoise the mean of the study's gates. Voxels that the MRI does not reach are left as they are.

    The MRI may lie on any grid and is aligned rigidly. `cnr-stop` needs `roi` and `background`, masks on any grid in
    the PET's position. `iterations` is the most steps for the default, which stops by itself, and the number of steps
    for the other methods.
    """
    method = method.strip().lower()
    if method not in METHODS:
        raise InputError(f"--method {method} is not known. Use default, paper or cnr-stop.")
    if method == "cnr-stop" and not (roi and background):
        raise InputError("--method cnr-stop needs two masks. Give --roi and --background.")
    if method != "cnr-stop" and (roi or background):
        raise InputError("--roi and --background are only for --method cnr-stop. Leave them out, or choose that.")
    if iterations is not None and iterations < 1:
        raise InputError(f"--iterations {iterations} is too few. Give 1 or more.")
    processor, average, start = choose_device(device), study.mean(), time.perf_counter()

    progress("Aligning the MRI", 0)
    pet, anatomy = Pet.of(average, processor), Mri.of(mri, processor)
    regions = (pet.region(roi, "--roi"), pet.region(background, "--background")) if roi and background else None
    if regions and (regions[0] & regions[1]).any():
        raise InputError("The --roi and --background masks overlap. Give two separate regions.")
    motion = find_motion(pet, anatomy)
    anatomy = anatomy.moved(motion)
    mask, coverage = covered_part(pet, anatomy)
    aligned = time.perf_counter()

    facts: dict[str, Any] = {"name": "MRI-guided deep image prior", "trained_on": "this study alone"}
    facts |= {"method": method, "seed": seed, "device": processor.type}
    if method == "default":
        guided = denoise_guided(pet, anatomy, mask, iterations, seed, progress)
        image, motion = guided.image, guided.motion @ motion
        facts |= guided.facts
    else:
        steps = iterations or paper.STEPS
        fit = paper.fit_unet(pet, anatomy, mask, 0 if regions else paper.SSIM_WEIGHT, seed)
        images = _reporting(fit, steps, progress)
        kept, image = paper.highest_cnr(images, pet, *regions) if regions else (steps, deque(images, 1).pop())
        facts |= {"iterations": steps, "iteration_kept": kept}
    facts |= describe_motion(motion, pet) | {"mri_coverage": round(coverage, 3)}
    seconds = {"align": aligned - start, "denoise": time.perf_counter() - aligned}
    return Correction(average, pet.restore(image, mask), None, facts, seconds)


def _reporting(images: Iterator[Tensor], steps: int, progress: Progress) -> Iterator[Tensor]:
    for step, image in zip(range(1, steps + 1), images, strict=False):
        progress(FITTING, step / steps)
        yield image
