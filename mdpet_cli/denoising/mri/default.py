"""The default method: predict the PET from the MRI, then give back whatever noise cannot explain."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.denoising.mri.alignment import remaining_motion
from mdpet_cli.denoising.mri.anatomy import Anatomy, fill_islands
from mdpet_cli.denoising.mri.noise import Noise
from mdpet_cli.denoising.mri.prior import MAX_STEPS, Prior
from mdpet_cli.denoising.mri.spots import Spots
from mdpet_cli.denoising.mri.subject import Mri, Pet, blur_mm
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.progress import Progress, no_progress

FITTING = "Fitting to the PET"
_BANDS_MM = 0.0, 1.6, 2.6, 4.0, 6.5
"""Standard deviations of the Gaussians between which the bands lie."""
_ONE_ML_MM = 2.82
"""The Gaussian that lowers noise as much as a mean over 1 ml does."""
_NOISE_MARGIN = 1.15
"""The noise model is this uncertain, and keeping noise costs more than losing as much texture."""


@dataclass(frozen=True, eq=False)
class Guided:
    image: Tensor
    motion: np.ndarray
    """By which the MRI was moved further."""
    facts: dict[str, Any]


def denoise_guided(
    pet: Pet, mri: Mri, mask: Tensor, limit: int | None = None, seed: int = 0, progress: Progress = no_progress
) -> Guided:
    """`mri` is aligned to within a voxel or so. The fit stops by itself, or after `limit` steps."""
    limit = limit or MAX_STEPS
    progress(FITTING, 0)
    prior = Prior(pet, mask, Anatomy.of(mri, pet.grid), seed)
    prior.advance(min(150, (limit + 3) // 4))
    progress(FITTING, 0.15)

    predicted = prior.image()
    motion = remaining_motion(pet, predicted, mask)
    anatomy = Anatomy.of(mri.moved(motion), pet.grid)
    noise = Noise((pet.values - predicted) * mask, predicted, mask, pet.grid)
    per_ml = noise.spread(blur_mm(noise.clipped, _ONE_ML_MM, pet.grid), _ONE_ML_MM)
    n_filled = fill_islands(anatomy, pet.values, predicted, per_ml)
    prior.look_at(anatomy)
    prior.advance(min(50, limit // 4))
    progress(FITTING, 0.35)

    spots = Spots(pet.values, mask, pet.grid)
    spots.update(prior.image(), rounds=1)  # early, before the network bends toward them and makes them hard to find
    prior.converge(limit, lambda done: progress(FITTING, 0.4 + 0.4 * done))
    predicted = prior.image()
    spots.update(predicted, rounds=3)
    progress(FITTING, 0.95)
    image = restore_texture(pet.values, (predicted + spots.image()).clamp_min(0), mask, spots.extent(), pet.grid)
    progress(FITTING, 1)
    facts = {"iterations": prior.steps, "mri_patches_filled": n_filled, "spots": spots.describe()}
    return Guided(spots.match_means(image), motion, facts)


def restore_texture(values: Tensor, predicted: Tensor, mask: Tensor, in_spots: Tensor, grid: Grid) -> Tensor:
    """Add each band of the residual by its Wiener gain, and all that is coarser than the bands in full.

    The gain also rises where the residual is unusually strong. Spots are not really ellipsoids, so within them all but
    the finest detail comes from the PET.
    """
    residual = (values - predicted) * mask
    noise = Noise(residual, predicted, mask, grid)
    image = predicted.clone()
    finer = both = torch.stack([residual, noise.clipped])
    for (sigma, coarser_sigma), share in zip(pairwise(_BANDS_MM), noise.noise_shares(residual, _BANDS_MM), strict=True):
        coarser = blur_mm(both, coarser_sigma, grid)
        (band, clipped), finer = finer - coarser, coarser
        energy = blur_mm((clipped / noise.spread(clipped, sigma)).square(), max(4.0, 1.5 * coarser_sigma), grid)
        gain = 1 - min(_NOISE_MARGIN * share, 1) / (energy / (2 if sigma else 4)).clamp_min(1)
        image += band * (torch.maximum(gain, in_spots) if sigma else gain)
    uptake = (image.clamp_min_(0) + 0.02) * mask
    missing, present = blur_mm(torch.stack([(values - image) * mask, uptake]), _BANDS_MM[-1], grid)
    return (image + uptake * missing / (present + 1e-6)).clamp_min(0)
