"""The networks of MDPET (Zhou et al., IEEE TMI 2021). `docs/paper.md` maps its equations and lists our departures."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from mdpet_cli.denoising.noise import Hints
from mdpet_cli.devices import mixed_precision
from mdpet_cli.imaging.filters import halve
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.sampling import regrid, sample
from mdpet_cli.motion.evidence import VOXEL_MM
from mdpet_cli.motion.network import end_expiration
from mdpet_cli.networks.blocks import BiConvLSTM, Conv, Head, channels_last, conv, doubled
from mdpet_cli.networks.model import Model

INTEGRATION_STEPS = 7


def compress(image: Tensor) -> Tensor:
    """Linear up to the tissue level and a square root above it, so that one hot organ does not outweigh the body."""
    return image / (1 + image.square()) ** 0.25


def source_gates(reference: Tensor, n_gates: int) -> tuple[Tensor, Tensor]:
    """An index into `(batch, gates, ...)` that gives every gate but the reference, in order."""
    others = torch.arange(n_gates - 1, device=reference.device)
    return torch.arange(len(reference), device=reference.device)[:, None], others + (others >= reference[:, None])


def integrate(velocity: Tensor) -> Tensor:
    """The displacement that a stationary velocity `(n, 3, k, j, i)` leads to, in voxels, by scaling and squaring."""
    shift = velocity / 2**INTEGRATION_STEPS
    for _ in range(INTEGRATION_STEPS):
        shift = shift + sample(shift, shift)
    return shift


class Pyramid(nn.Module):
    """A UNet of one convolution a level. Gives its decoder's features from 1/16 of the resolution to 1/2."""

    def __init__(self, encoder: Sequence[int], decoder: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(conv(a, b, 2) for a, b in pairwise([1, *encoder]))
        widths_in = [a + b for a, b in zip([0, *decoder], reversed(encoder), strict=False)]
        self.up = nn.ModuleList(conv(a, b) for a, b in zip(widths_in, decoder, strict=True))

    def forward(self, x: Tensor) -> list[Tensor]:
        skips = [x := channels_last(layer(x)) for layer in self.down]
        return _decode(self.up, skips[::-1])


def _decode(layers: nn.ModuleList, skips: list[Tensor]) -> list[Tensor]:
    levels: list[Tensor] = []
    for layer, skip in zip(layers, skips, strict=True):
        levels.append(layer(_beside(levels[-1], skip) if levels else skip))
    return levels


def _beside(coarse: Tensor, fine: Tensor) -> Tensor:
    return channels_last(torch.cat([doubled(coarse, fine.shape[2:]), fine.to(coarse.dtype)], 1))


class Branch(nn.Module):
    """One input branch of the SP-Net (Fig. 3): pyramid features, and from the finest a guess at the high-dose gate."""

    def __init__(self) -> None:
        super().__init__()
        self.pyramid = Pyramid((16, 32, 32, 32), (32, 32, 32, 32))
        # One 1 x 1 x 1 convolution over the features and the image, split so that the features need not be enlarged.
        self.from_features, self.from_image = Head(32, 1, 1, gain=1), nn.Parameter(torch.full((), 0.5))

    def forward(self, image: Tensor) -> tuple[list[Tensor], Tensor]:
        levels = self.pyramid(image)
        return levels, doubled(self.from_features(levels[-1]), image.shape[2:]) + self.from_image * image


@dataclass(frozen=True)
class Registration:
    fields: Tensor
    """`(batch, gates, 3, k/2, j/2, i/2)`, LPS mm, and zero for the reference."""
    guesses: Tensor | None = None
    """Of the compressed high-dose gates, `(batch, gates, k, j, i)`."""


class TSPNet(nn.Module):
    """Eq. 1: one SP-Net shared by all pairs of a gate and the reference, then a BiConvLSTM over the pairs."""

    def __init__(self, lstm: bool) -> None:
        super().__init__()
        self.source = Branch()
        self.reference = deepcopy(self.source)
        self.fuse = nn.ModuleList(conv(width, 32) for width in (64, 96, 96, 96))
        self.refine = nn.Sequential(conv(32, 32), conv(32, 16))
        self.lstm = BiConvLSTM(16, 16, input_size=3) if lstm else None
        self.velocity = Head(32 if lstm else 16, 3, gain=0.5)

    def forward(self, gates: Tensor, reference: Tensor, coarse: bool = False) -> Registration:
        """`gates` is `(batch, gates, k, j, i)`, and `reference` is `(batch,)`.

        `coarse` runs the last layers at half resolution. What they learn there carries over, at far less cost.
        """
        gates = compress(gates)
        batch, n_gates = gates.shape[:2]
        rows, others = source_gates(reference, n_gates)
        with mixed_precision(gates.device):
            moving, moving_guess = self.source(gates[rows, others].flatten(0, 1)[:, None])
            fixed, fixed_guess = self.reference(gates[rows, reference[:, None]])
            fixed = [level.repeat_interleave(n_gates - 1, 0) for level in fixed]
            pairs = [channels_last(torch.cat([a - b, b], 1)) for a, b in zip(moving, fixed, strict=True)]
            x = _decode(self.fuse, pairs)[-1]
            x = self.refine(x if coarse else doubled(x, gates.shape[2:]))
            if self.lstm:
                x = channels_last(self.lstm(x.unflatten(0, others.shape)).flatten(0, 1))
            velocity = self.velocity(x).float().contiguous()
        shifts = integrate((velocity if coarse else halve(velocity)) / 2).unflatten(0, others.shape)
        fields = shifts.new_zeros(batch, n_gates, *shifts.shape[2:]).index_put((rows, others), shifts * 2 * VOXEL_MM)
        guesses = fixed_guess.expand_as(gates).index_put((rows, others), moving_guess[:, 0].unflatten(0, others.shape))
        return Registration(fields, guesses)


class Generator(nn.Module):
    """Eq. 3: the UNet that denoises the mean of the aligned gates, `(batch, 1, k, j, i)`."""

    def __init__(self) -> None:
        super().__init__()
        self.pyramid = Pyramid((32, 64, 128, 256), (256, 256, 128, 64))
        self.last = nn.Sequential(conv(65, 32), Head(32, 1))

    def forward(self, image: Tensor) -> Tensor:
        with mixed_precision(image.device):
            change = self.last(_beside(self.pyramid(image)[-1], image))
        return image + change.float()


class Discriminator(nn.Module):
    """One score for each patch of 31 voxels a side: near 1 for a high-dose gate and 0 for a denoised one."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(1, 32, 2), conv(32, 64, 2), conv(64, 128, 2), Conv(128, 1))

    def forward(self, image: Tensor) -> Tensor:
        with mixed_precision(image.device):
            return self.layers(compress(image)).float()


class PaperModel(Model):
    architecture = "paper"
    safeguarded = False

    def __init__(self, lstm: bool = True) -> None:
        super().__init__(lstm=lstm)
        self.motion: nn.Module = TSPNet(lstm)
        self.denoiser = Generator()

    def estimate_fields(self, gates: Tensor, reference: Tensor | None) -> tuple[Tensor, Tensor]:
        if reference is not None:
            return self.motion(gates[:, :, 0], reference).fields, reference
        middle = torch.full((len(gates),), gates.shape[1] // 2, device=gates.device)
        fields, _ = self.estimate_fields(gates, middle)
        found = end_expiration(fields)
        return (fields, middle) if torch.equal(found, middle) else self.estimate_fields(gates, found)

    def denoise(self, image: Tensor, hints: Hints) -> Tensor:
        """Like the paper, it knows one voxel size, so other images are resampled there and back."""
        k, j, i = image.shape[2:]
        grid = Grid.axial((k, j, i), tuple(hints.spacing_mm[0].tolist()))
        working = grid.covering(VOXEL_MM)
        return regrid(self.denoiser(regrid(image, grid, working, average=True)), working, grid)
