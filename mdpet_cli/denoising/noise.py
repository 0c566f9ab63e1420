"""Aligned gates differ only by noise, so they measure the noise of their own mean."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import blur, halve, resize


@dataclass(frozen=True)
class Pooled:
    """The weighted mean of aligned gates `(batch, 1, k, j, i)`, and the variance of that mean at three scales."""

    mean: Tensor
    variance: Tensor
    """Per voxel and per block of 2 x 2 x 2, on the halved grid."""
    coarse_variance: Tensor
    """Per block of 4 x 4 x 4, on the grid halved twice."""

    @classmethod
    def of(cls, aligned: Tensor, weights: Tensor) -> "Pooled":
        """`aligned` is `(batch, gates, k, j, i)` and `weights`, which sum to 1 over gates, `(batch, gates)`."""

        def weighted(x: Tensor) -> Tensor:
            return (weights[:, None] @ x.flatten(2)).unflatten(2, x.shape[2:])

        mean = weighted(aligned)
        residual, freedom = aligned - mean, max(aligned.shape[1] - 1, 1)
        blocks = halve(residual)
        variance = torch.cat([halve(weighted(residual.square())), weighted(blocks.square())], 1)
        return cls(mean, variance / freedom, weighted(halve(blocks).square()) / freedom)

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
