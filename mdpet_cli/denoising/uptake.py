"""Giving back the uptake that a denoiser took. The noisy mean is unbiased, so it judges wherever it is precise."""

import math

import torch
from torch import Tensor

from mdpet_cli.denoising.noise import Hints
from mdpet_cli.imaging.filters import blur, halve, resize
from mdpet_cli.imaging.grid import Spacing

MAX_CHANGE = 12.0
"""In standard deviations of a voxel's noise, so that gates that agree are left as they are."""
REGION_MM = 20.0
SPOT_MM = 12.0
SPOT_THRESHOLD = 1.0
"""In standard deviations of the noise in a cube of 16 mm."""
MAX_SPOT_GAIN = 0.35
"""As a share of the denoised spot's height. What the network flattened by more than that is most often noise."""
BLUR_PER_STEP = 0.25
"""The variance of positions within a gate, over the squared step between gates. Steady motion gives 1/12; breaths of
unequal depth, errors in the fields and the blur of resampling add the rest. It is an empirical value."""


def restore_uptake(denoised: Tensor, image: Tensor, hints: Hints) -> Tensor:
    """Restore spots, to what they would be without motion within the gates, and then regions. For one image."""
    assert hints.sigma is not None
    ((k, j, i),) = hints.spacing_mm.tolist()
    target = sharpened(image, BLUR_PER_STEP * hints.smear[:, 3:].square()) if hints.smear.any() else image
    reach = resize(hints.sigma[:, :1] * MAX_CHANGE, image.shape[2:])
    denoised = denoised.clamp(image - reach, image + reach)
    floor = lowest_neighbour(image)  # so that no cold rim appears around a very hot organ
    denoised = restore_spots(denoised.clamp_min(floor), target, hints.sigma[:, 2:], (k, j, i))
    return restore_regions(denoised, image, (k, j, i)).clamp_min(floor)


def lowest_neighbour(image: Tensor) -> Tensor:
    """The minimum over 3 x 3 x 3 voxels."""
    for axis in (-1, -2, -3):
        last = image.shape[axis] - 1
        pairs = torch.minimum(image.narrow(axis, 0, last), image.narrow(axis, 1, last))
        image = torch.cat([pairs, pairs.narrow(axis, last - 1, 1)], axis)
        image.narrow(axis, 1, last).clamp_max_(pairs)
    return image


def sharpened(image: Tensor, variance: Tensor) -> Tensor:
    """Undo a small blur whose `variance`, in voxels squared along i, j and k, is given on the halved grid."""
    result = image.clone()
    for component in range(3):
        axis, inner = -1 - component, image.shape[-1 - component] - 2
        curvature = image.diff(n=2, dim=axis).mul_(
            resize(variance[:, component, None], image.shape[2:]).narrow(axis, 1, inner)
        )
        result.narrow(axis, 1, inner).sub_(curvature, alpha=0.5)
    return result


def restore_spots(denoised: Tensor, target: Tensor, coarse_sigma: Tensor, spacing_mm: Spacing) -> Tensor:
    """Keep each spot's denoised shape, but fit its height to the noisy `target` by least squares.

    A spot stands out from the noise along all three axes, which the edge of an organ does not.
    """

    def cells(length_mm: float) -> list[float]:
        return [length_mm / (2 * step) for step in spacing_mm]

    coarse, shape = halve(denoised), denoised.shape[2:]
    surroundings = [blur(coarse, [s * (a == axis) for a, s in enumerate(cells(SPOT_MM))]) for axis in range(3)]
    noise = coarse_sigma * (math.prod(spacing_mm) / 64) ** 0.5
    found = ((coarse - torch.stack(surroundings).amax(0)) / (SPOT_THRESHOLD * noise + 1e-9) - 0.5).clamp(0, 1)
    profile = (denoised - resize(blur(coarse, cells(8.0)), shape)).clamp_min(0)
    missing, energy = (blur(halve(profile * other), cells(5.0)) for other in (target - denoised, profile))
    gain = (missing / (energy + 1e-12)).clamp(-1, MAX_SPOT_GAIN) * (blur(found, cells(5.0)) * 6).clamp_max(1)
    return denoised.addcmul(profile, resize(gain, shape))


def restore_regions(denoised: Tensor, image: Tensor, spacing_mm: Spacing) -> Tensor:
    """Give back what was lost or gained over a few centimetres.

    It is shared out by how much each place was changed, which keeps a hot organ's rounding out of its neighbours.
    """
    removed = image - denoised
    sigmas = [REGION_MM / (2 * step) for step in spacing_mm]
    changed = blur(halve(removed.abs()), 1.0)
    return denoised + resize(changed * blur(halve(removed), sigmas) / (blur(changed, sigmas) + 1e-12), image.shape[2:])
