"""The default denoiser. It works in units of the image's own noise, so a clean image is left alone."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from mdpet_cli.denoising.noise import Hints
from mdpet_cli.denoising.uptake import restore_uptake
from mdpet_cli.devices import mixed_precision
from mdpet_cli.imaging.filters import blur, halve, resize
from mdpet_cli.networks.blocks import Head, UNet, squashed, to_channels, to_space

_FLOOR = 0.02
"""Of the tissue level: keeps ratios finite in air."""


class Denoiser(nn.Module):
    """Images are `(batch, 1, k, j, i)`: axial, any voxel size, even matrix sizes, in units of the tissue level."""

    def __init__(self, widths: Sequence[int] = (48, 96, 128), emphasis: float = 1.0) -> None:
        """`emphasis`, from 0 to 1, says how far lesion uptake comes before smoothness. Training covers the range."""
        super().__init__()
        self.emphasis = emphasis
        self.pyramid, self.head = UNet(48, widths), Head(widths[0], 40, 1, gain=2)
        self.gauge, self.gauge_head = UNet(24, (24, 32, 48), deep=False), Head(24, 3, 1, 0.5)

    def forward(self, image: Tensor, hints: Hints, emphasis: Tensor | None = None) -> Tensor:
        """`emphasis` is `(batch,)`, for training. Outside training, one image at a time, uptake is then restored."""
        if hints.sigma is None:
            hints = replace(hints, sigma=self.estimate_sigma(image, hints.spacing_mm))
        denoised = self._predict(image, hints, emphasis)
        return denoised if self.training else restore_uptake(denoised, image, hints)

    def _predict(self, image: Tensor, hints: Hints, emphasis: Tensor | None) -> Tensor:
        assert hints.sigma is not None
        spacing_mm, n_gates, focus = hints.spacing_mm, hints.n_gates, to_channels(hints.focus)
        near = blur(image, 1.0)
        detail, local = to_channels(image - near), halve(near)
        brightness = local.abs() + _FLOOR
        per_voxel, per_block, coarse = (hints.sigma + 1e-4 * brightness).chunk(3, 1)
        far = blur(local, 1.2)
        emphasis = torch.full_like(n_gates, self.emphasis) if emphasis is None else emphasis
        facts = torch.stack([emphasis * 2 - 1, 2 / n_gates - 0.5, (n_gates == 1).float(), torch.ones_like(n_gates)], 1)
        x = [
            detail / per_voxel,
            (to_channels(near) - local) / per_block * 2,
            (local - far) / per_block * 2,
            (far - blur(local, 3.0)) / per_block * 2,
            torch.cat(torch.gradient(local, dim=(2, 3, 4)), 1) / per_block,
            (local - far) / (far.abs() + _FLOOR) * 4,
            focus / per_voxel,
            focus.mean(1, keepdim=True) / per_block,
            blur(focus.mean(1, keepdim=True), 0.8) / coarse,
            hints.smear[:, :3] * 3,
            brightness.log(),
            (per_voxel / brightness).log() + 1.5,
            (coarse / brightness).log() + 3,
            (per_block / per_voxel).log() * 4 + 2,
            (coarse / per_block).log() * 4 + 3,
        ]
        x = [squashed(torch.cat(x, 1)), _everywhere(facts, local), _describe_voxels(spacing_mm, local)]
        with mixed_precision(image.device):
            gains = self.head(self.pyramid(torch.cat(x, 1))).float().contiguous().unflatten(1, (5, 8)).unbind(1)
        # The network turns bands of detail up or down, and adds some of its own. Each is bounded by the noise.
        bands = to_channels(near - resize(far, near.shape[2:])), to_channels(near - blur(near, (1.2, 0, 0))) * 2
        change = per_block * gains[0] + focus * gains[1]
        change = change.addcmul(detail.clamp(-10 * per_voxel, 10 * per_voxel), gains[2] - 0.5)
        for band, gain in zip(bands, gains[3:], strict=True):
            change = change.addcmul(band.clamp(-10 * per_block, 10 * per_block), gain)
        return image + to_space(change)

    def estimate_sigma(self, image: Tensor, spacing_mm: Tensor) -> Tensor:
        """What `Pooled.sigma` would give, for a static image that has no gates to compare."""
        near = blur(image, 1.0)
        local = halve(near)
        detail = to_channels(image - near)
        spread = blur(detail.square().mean(1, keepdim=True), 1.0).sqrt() + 1e-6
        brightness, middle = local.abs() + _FLOOR, local - blur(local, 1.2)
        x = [detail / spread, (to_channels(near) - local) / spread, middle / spread, middle / brightness * 4]
        x += [(spread / brightness).log() + 2, brightness.log()]
        with mixed_precision(image.device):
            ratio = self.gauge_head(
                self.gauge(torch.cat([squashed(torch.cat(x, 1)), _describe_voxels(spacing_mm, local)], 1))
            )
        return spread * (ratio.float().contiguous() - 0.5).clamp(max=3).exp()


def _describe_voxels(spacing_mm: Tensor, like: Tensor) -> Tensor:
    sizes = (spacing_mm.clamp(1.4, 6) / 3).log() * 2
    return _everywhere(torch.cat([sizes, sizes.mean(1, keepdim=True)], 1), like)


def _everywhere(values: Tensor, like: Tensor) -> Tensor:
    return values[..., None, None, None].expand(-1, -1, *like.shape[2:])
