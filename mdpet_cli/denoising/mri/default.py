"""The default method: predict the PET from the MRI, then give back whatever noise cannot explain."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.denoising.mri.alignment import remaining_motion
from mdpet_cli.denoising.mri.anatomy import Anatomy
from mdpet_cli.denoising.mri.noise import Noise
from mdpet_cli.denoising.mri.prior import MAX_STEPS, Prior
from mdpet_cli.denoising.mri.spots import Spots
from mdpet_cli.denoising.mri.subject import Mri, Pet, blur_mm
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.progress import Progress, no_progress

_BANDS_MM = 0.0, 1.6, 2.6, 4.0, 6.5
_STEP = "Fitting to the PET"
DEBUG = {}


@dataclass(frozen=True, eq=False)
class Guided:
    image: Tensor
    steps: int
    motion: np.ndarray
    """By which the MRI was moved further."""
    spots: Spots


def denoise_guided(
    pet: Pet, mri: Mri, mask: Tensor, limit: int | None = None, seed: int = 0, progress: Progress = no_progress
) -> Guided:
    """`mri` is aligned to within a voxel or so. The fit stops by itself, or after `limit` steps."""
    limit = limit or MAX_STEPS
    progress(_STEP, 0)
    prior = Prior(pet, mask, Anatomy.of(mri, pet.grid), seed)
    prior.advance(min(150, (limit + 3) // 4))
    progress(_STEP, 0.2)

    predicted = prior.image()
    inner = blur_mm(mask.float(), 3.0, pet.grid) > 0.95
    motion = remaining_motion(pet, predicted, inner / (predicted + 0.3))
    anatomy = Anatomy.of(mri.moved(motion), pet.grid)
    prior.look_at(anatomy)
    prior.advance(min(50, limit // 4))
    progress(_STEP, 0.4)

    # Spots are sought early, before the network has bent toward them and made them too faint to find.
    spots = Spots(pet.values, mask, anatomy.islands, pet.grid)
    spots.update(prior.image(), rounds=1)
    prior.leave_out(spots.image())
    prior.converge(limit, lambda done: progress(_STEP, 0.5 + 0.4 * done))
    predicted = prior.image()
    spots.update(predicted, rounds=3)
    image = restore_texture(pet.values, (predicted + spots.image()).clamp_min(0), mask, pet.grid)
    DEBUG.update(predicted=predicted, anatomy=anatomy, spots=spots)
    progress(_STEP, 1)
    return Guided(image, prior.steps, motion, spots)


def restore_texture(values: Tensor, predicted: Tensor, mask: Tensor, grid: Grid) -> Tensor:
    """Add each band of the residual by its local Wiener gain, and all that is coarser than the bands in full."""
    residual = (values - predicted) * mask
    noise = Noise(residual, predicted, mask, grid)
    image = predicted.clone()
    shares = noise.noise_shares(residual, _BANDS_MM)
    DEBUG.update(shares=np.round(shares, 2))
    finer = torch.stack([residual, noise.clipped])
    for sigma, coarser_sigma, share in zip(_BANDS_MM, _BANDS_MM[1:], shares, strict=False):
        coarser = blur_mm(torch.stack([residual, noise.clipped]), coarser_sigma, grid)
        (band, clipped), finer = finer - coarser, coarser
        energy = blur_mm((clipped / noise.spread(clipped, sigma)).square(), max(4.0, K['w'] * coarser_sigma), grid)
        image += band * (1 - min(K['m'] * share, 1) / (energy / (K['e'] if sigma else K['e0'])).clamp_min(1))
    image = image.clamp_min(0)
    uptake = (image + 0.02) ** K['p'] * mask
    image += uptake * blur_mm((values - image) * mask, K['s'], grid) / (blur_mm(uptake, K['s'], grid) + 1e-6)
    return image.clamp_min(0)
K=dict(w=1.5,m=1.15,e=2,e0=4,p=1,s=6.5)
