"""Running a denoiser over an image of any size."""

import torch
from torch import Tensor

from mdpet_cli.denoising.noise import Hints, Pooled
from mdpet_cli.imaging.filters import pad_to_multiple
from mdpet_cli.imaging.grid import Spacing
from mdpet_cli.networks.model import Model

TILE_VOXELS = 24_000_000
_HALO = 48
"""Slices of overlap on each side of a tile; a multiple of the pyramid's coarsest step."""


def denoise_pooled(pooled: Pooled, n_gates: int, smear: Tensor, spacing_mm: Spacing, model: Model) -> Tensor:
    """Denoise `pooled.mean`, in axial tiles if it is large. `smear` is from `smear_voxels`, on the halved grid."""
    k, j, i = pooled.mean.shape[2:]
    image, focus = pad_to_multiple(pooled.mean, 2), pad_to_multiple(pooled.focus, 2)
    sigma = pooled.sigma() if n_gates > 1 else None
    hints = Hints(image.new_tensor([spacing_mm]), image.new_tensor([n_gates]), sigma, focus, smear)
    depth = k + 1 if image.numel() <= TILE_VOXELS else max(TILE_VOXELS // (j * i) // 16 * 16 - 2 * _HALO, _HALO)
    denoised = torch.empty_like(image)
    for start in range(0, k, depth):
        first, last = max(start - _HALO, 0), start + depth + _HALO
        tile = model.denoise(image[:, :, first:last], hints.slices(first, last))
        denoised[:, :, start : start + depth] = tile[:, :, start - first : start - first + depth]
    return denoised[..., :k, :j, :i]
