"""The published methods: a 3D U-Net takes the MRI and is fitted to the PET.

`paper` adds a structural similarity term to the L2 loss. Its baseline, `cnr-stop`, has the L2 loss alone and keeps the
step with the highest contrast-to-noise ratio between two regions.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from mdpet_cli.denoising.mri.subject import Mri, Pet, blur_mm, quantile
from mdpet_cli.devices import mixed_precision
from mdpet_cli.imaging.filters import pad_to_multiple
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.networks.blocks import Head, UNet, to_channels, to_space

STEPS = 300
SSIM_WEIGHT = 0.25
_WINDOWS_MM = 1.0, 2.0, 4.0, 8.0
_WIDTHS = 32, 48, 64
_RATE = 5e-3
_BRIGHTEST = 10.0
"""The paper gives no units for its L2 term. These are about SUV for FDG; from 0 to 1, the MRI would take over."""


def similarity_to(reference: Tensor, grid: Grid) -> Callable[[Tensor], Tensor]:
    """The SSIM map against `reference`, averaged over the Gaussian windows, for images that range from 0 to 1."""
    means = [blur_mm(reference, window, grid) for window in _WINDOWS_MM]
    variances = [blur_mm(reference**2, window, grid) - m**2 for window, m in zip(_WINDOWS_MM, means, strict=True)]

    def similarity(image: Tensor) -> Tensor:
        moments, total = torch.stack([image, image * image, image * reference]), torch.zeros_like(image)
        for window, their_mean, their_variance in zip(_WINDOWS_MM, means, variances, strict=True):
            mean, square, product = blur_mm(moments, window, grid)
            both, own = mean * their_mean, mean * mean
            brightness = (2 * both + 0.01**2) / (own + their_mean**2 + 0.01**2)
            total = total + brightness * (2 * (product - both) + 0.03**2) / (square - own + their_variance + 0.03**2)
        return total / len(_WINDOWS_MM)

    return similarity


def _normalised_unet() -> nn.Module:
    """With batch normalisation after each convolution, without which the fit is slow and its level swings."""
    unet = UNet(8, _WIDTHS, deep=False)
    for block in list(unet.modules()):
        if isinstance(block, nn.Sequential) and isinstance(block[0], nn.Conv3d):
            block.insert(1, nn.BatchNorm3d(block[0].out_channels, track_running_stats=False))
    last = nn.BatchNorm3d(_WIDTHS[0], affine=False, track_running_stats=False)
    return nn.Sequential(unet, last, Head(_WIDTHS[0], 8, size=1, gain=0.5))


def fit_unet(pet: Pet, mri: Mri, mask: Tensor, ssim_weight: float, seed: int) -> Iterator[Tensor]:
    """The output at each step of minimising `(1 - ssim_weight) L2 + ssim_weight (1 - SSIM)`, without end.

    The paper prints `+ SSIM`, which would push the output away from the MRI.
    """
    anatomy, weights = mri.on(pet.grid), mask / mask.sum()
    similarity = similarity_to(anatomy, pet.grid)
    brightest = quantile(blur_mm(pet.values, 3.0, pet.grid)[mask], 0.99)
    folded = to_channels(pad_to_multiple(anatomy, 2)[None, None])
    folded = (folded - folded.mean()) / folded.std()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = _normalised_unet()
    network.to(mask.device).to(memory_format=torch.channels_last_3d)
    optimiser = torch.optim.Adam(network.parameters(), _RATE, betas=(0.9, 0.99), fused=True)
    (k, j, i), mean = pet.grid.shape, pet.values.mean()
    while True:
        with mixed_precision(mask.device):
            output = network(folded)
        image = to_space(output.float())[0, 0, :k, :j, :i] + mean
        loss = (1 - ssim_weight) * ((image - pet.values) * (_BRIGHTEST / brightest)) ** 2
        if ssim_weight:
            loss = loss + ssim_weight * (1 - similarity(image / brightest))
        optimiser.zero_grad()
        (weights * loss).sum().backward()
        optimiser.step()
        yield image.detach().clamp_min(0)


def contrast_to_noise(image: Tensor, roi: Tensor, background: Tensor) -> float:
    around = image[background]
    return float((image[roi].mean() - around.mean()) / (around.std() + 1e-6))


def highest_cnr(images: Iterable[Tensor], pet: Pet, roi: Tensor, background: Tensor) -> tuple[int, Tensor]:
    """The step (from 1) and image in which the region stands out most, in the direction that it does in the PET."""
    sign = 1 if contrast_to_noise(pet.values, roi, background) > 0 else -1
    return max(zip(itertools.count(1), images), key=lambda step: sign * contrast_to_noise(step[1], roi, background))
