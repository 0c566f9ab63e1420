"""Aligned gates differ only by noise, so they measure the noise of their own mean."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import blur, halve, resize


@dataclass(frozen=True)
class Pooled:
    """The weighted mean of aligned gates `(batch, 1, k, j, i)`, and the variance of that mean at three scales."""

    mean: Tensor
    focus: Tensor
    """How the gates nearest the reference, which moved least and so are sharpest, differ from the mean."""
    variance: Tensor
    """Per voxel and per block of 2 x 2 x 2, on the halved grid."""
    coarse_variance: Tensor
    """Per block of 4 x 4 x 4, on the grid halved twice."""

    @classmethod
    def of(cls, aligned: Tensor, weights: Tensor, nearness: Tensor) -> "Pooled":
        """`aligned` is `(batch, gates, k, j, i)` and `weights`, which sum to 1 over gates, `(batch, gates)`.

        `nearness` is from `reference_nearness`.
        """

        def weighted(x: Tensor) -> Tensor:
            return (weights[:, None] @ x.flatten(2)).unflatten(2, x.shape[2:])

        mean = weighted(aligned)
        residual, freedom = aligned - mean, max(aligned.shape[1] - 1, 1)
        blocks = halve(residual)
        variance = torch.cat([halve(weighted(residual.square())), weighted(blocks.square())], 1)
        near = weights * nearness
        focus = ((near / near.sum(1, keepdim=True))[:, None] @ residual.flatten(2)).view_as(mean)
        return cls(mean, focus, variance / freedom, weighted(halve(blocks).square()) / freedom)

    @classmethod
    def stack(cls, slabs: list["Pooled"]) -> "Pooled":
        """Join the results of consecutive slabs, each a multiple of four slices deep."""
        return cls(*(torch.cat(parts, 2) for parts in zip(*(vars(slab).values() for slab in slabs), strict=True)))

    def sigma(self) -> Tensor:
        """The three standard deviations, smoothed, on the halved grid."""
        k, j, i = self.variance.shape[2:]
        coarse = resize(blur(self.coarse_variance, 1.2), [2 * n for n in self.coarse_variance.shape[2:]])
        variances = [blur(self.variance[:, :1], 0.9), blur(self.variance[:, 1:], 1.3), coarse[..., :k, :j, :i]]
        return torch.cat(variances, 1).sqrt()


def reference_nearness(fields: Tensor) -> Tensor:
    """1 for the reference gate, falling to 0 for the farthest: `(batch, gates)` from `(batch, gates, 3, k, j, i)`."""
    distance = fields.flatten(2).norm(dim=2)
    return (1 - distance / (distance.amax(1, keepdim=True) + 1e-6)) ** 3


def smear_voxels(shifts: Tensor) -> Tensor:
    """Two measures of the motion within a gate, `(batch, 6, k, j, i)`, from shifts `(batch, gates, 3, k, j, i)`.

    The first three channels are the spread of the gates' positions along i, j and k, scaled by their number. The last
    three are the root mean square step from one gate to the next. Both are in voxels.
    """
    n_gates = shifts.shape[1]
    spread = (shifts - shifts.mean(1, keepdim=True)).square().mean(1).sqrt() * (3 / n_gates)
    steps = (shifts.roll(-1, 1) - shifts).square()
    lengths = steps.flatten(2).sum(2)
    # Gates by amplitude do not close a cycle: their longest step is the way back from the last to the first.
    longest = lengths.topk(2).values
    taken = (lengths <= 2.5 * longest[:, 1:]).float()
    step = (taken[:, None] @ steps.flatten(2)).view_as(spread) / taken.sum(1).view(-1, 1, 1, 1, 1)
    return torch.cat([spread, step.sqrt()], 1)


@dataclass(frozen=True)
class Hints:
    """What a denoiser may know besides the image."""

    spacing_mm: Tensor
    """`(batch, 3)`"""
    n_gates: Tensor
    """`(batch,)`, as floats."""
    sigma: Tensor | None
    """From `Pooled.sigma`; None for a static image."""
    focus: Tensor
    smear: Tensor
    """From `smear_voxels`, on the halved grid."""

    def slices(self, first: int, last: int) -> "Hints":
        """The hints for an even range of the image's slices."""
        cells = slice(first // 2, last // 2)
        sigma = None if self.sigma is None else self.sigma[:, :, cells]
        return Hints(self.spacing_mm, self.n_gates, sigma, self.focus[:, :, first:last], self.smear[:, :, cells])
