"""Running a denoiser over an image of any size."""

import torch
from torch import Tensor

from mdpet_cli.denoising.noise import Hints, Pooled
from mdpet_cli.imaging.filters import blur, halve, pad_to_multiple, resize
from mdpet_cli.imaging.grid import Spacing
from mdpet_cli.networks.model import Model

TILE_VOXELS = 24_000_000
_HALO = 48
"""Slices of overlap on each side of a tile; a multiple of the pyramid's coarsest step."""
_REGION_MM = 20.0


def denoise_pooled(pooled: Pooled, n_gates: int, smear: Tensor, spacing_mm: Spacing, model: Model) -> Tensor:
    """Denoise `pooled.mean`, in axial tiles if it is large. `smear` is from `smear_voxels`, on the halved grid."""
    k, j, i = pooled.mean.shape[2:]
    image = pad_to_multiple(pooled.mean, 2)
    sigma = pooled.sigma() if n_gates > 1 else None
    hints = Hints(
        image.new_tensor([spacing_mm]), image.new_tensor([n_gates]), sigma, pad_to_multiple(pooled.focus, 2), smear
    )
    depth = k + 1 if image.numel() <= TILE_VOXELS else max(TILE_VOXELS // (j * i) // 16 * 16 - 2 * _HALO, _HALO)
    denoised = torch.empty_like(image)
    for start in range(0, k, depth):
        first, last = max(start - _HALO, 0), start + depth + _HALO
        tile = model.denoise(image[:, :, first:last], hints.slices(first, last))
        denoised[:, :, start : start + depth] = tile[:, :, start - first : start - first + depth]
    if model.safeguarded:
        _restore_regional_uptake(denoised, image, spacing_mm)
    return denoised[..., :k, :j, :i]


def _restore_regional_uptake(denoised: Tensor, image: Tensor, spacing_mm: Spacing) -> None:
    """Over a few centimetres the noisy image is already precise, so give back what was lost or gained at that scale.

    It is shared out by how much each place was changed, which keeps a hot organ's rounding out of its neighbours.
    """
    removed = image - denoised
    sigmas = [_REGION_MM / (2 * step) for step in spacing_mm]
    changed = blur(halve(removed.abs()), 1.0)
    denoised += resize(changed * blur(halve(removed), sigmas) / (blur(changed, sigmas) + 1e-12), image.shape[2:])
