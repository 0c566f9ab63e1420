"""What partly aligned gates say about the motion that is left.

Tensors are `(batch, gates, channels, k, j, i)`. Gates lie on an axial grid of 4 mm, and all else on its halved grid.
Vectors are L, P, S in mm.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import blur, halve

VOXEL_MM = 4.0
N_MODES = 3


@dataclass(frozen=True)
class Scatter:
    """How the gates differ from their mean, the template."""

    template: Tensor
    residual: Tensor
    variance: Tensor
    """Of one gate's value in one 8 mm cell."""
    graininess: Tensor
    """Log of the variance per voxel over that per cell, which tells smooth noise from sharp."""

    @classmethod
    def of(cls, aligned: Tensor) -> "Scatter":
        template = aligned.mean(1, keepdim=True)
        residual = template - aligned
        freedom, floor = aligned.shape[1] - 1, 1e-6 + 1e-4 * halve(template).square()
        per_cell = blur(halve(residual).square().sum(1, keepdim=True) / freedom + floor, 1.2)
        per_voxel = blur(halve(residual.square().sum(1, keepdim=True)) / freedom + floor, 1.2)
        return cls(template, residual, per_cell, (per_voxel / per_cell).log())


@dataclass(frozen=True)
class Evidence:
    """Lucas-Kanade terms: moving a gate by d changes its log-likelihood by `push·d - stiffness·d²/2` in each cell."""

    push: Tensor
    stiffness: Tensor
    coupling: Tensor
    """The stiffness between axes, as correlations."""

    @classmethod
    def of(cls, scatter: Scatter, clean_template: Tensor) -> "Evidence":
        slope = torch.cat(torch.gradient(clean_template, spacing=VOXEL_MM, dim=(5, 4, 3)), 2)
        stiffness = halve(slope.square()) / scatter.variance
        crossed = halve(slope * slope.roll(1, 2)) / scatter.variance
        coupling = crossed / ((stiffness + 1e-3) * (stiffness.roll(1, 2) + 1e-3)).sqrt()
        return cls(halve(scatter.residual * slope) / scatter.variance, stiffness, coupling)


def local_flow(push: Tensor, stiffness: Tensor, sigma_cells: float) -> Tensor:
    """The damped least-squares displacement in a Gaussian window."""
    return blur(push, sigma_cells) / (blur(stiffness, sigma_cells) + 0.003 / sigma_cells**3)


def breathing_modes(evidence: Evidence, fields: Tensor) -> tuple[Tensor, Tensor]:
    """Three ways of weighting the gates that hold nearly all of the motion, given fields with zero mean over gates.

    They are the depth of breathing, its rate of change (hysteresis, or one side moving late), and the strongest pattern
    left. Returns the weights `(batch, gates, 3)`, each with a mean square of 1 (or 0 if there are too few gates), and
    each mode's signal-to-noise ratio `(batch, 3)`.
    """
    stiffness = blur(evidence.stiffness, 1.5)
    weight = ((stiffness + 3e-4) * (1 + stiffness / 0.3)).rsqrt()  # no single hot organ may outvote the rest
    votes = blur(torch.addcmul(evidence.push, evidence.stiffness, fields), 1.5) * weight
    noise = (stiffness * weight.square()).flatten(1).sum(1) / 150 + 1e-6  # 150 cells are averaged by the blur
    gram = (votes.flatten(2) @ votes.flatten(2).mT / noise[:, None, None]).cpu().double()
    upward = (votes[:, :, 2] * (stiffness * weight)[:, :, 2]).flatten(2).sum(2).cpu().double()

    n_gates = gram.shape[1]
    unused = torch.eye(n_gates, dtype=gram.dtype) - 1 / n_gates
    modes: list[Tensor] = []
    for number in range(N_MODES):
        if number == 1:
            mode = modes[0].roll(-1, 1) - modes[0].roll(1, 1)
        else:
            mode = torch.linalg.eigh(unused @ gram @ unused + 1e-9 * unused)[1][..., -1:]
            mode = mode * torch.where(upward[:, None] @ mode > 0, -1, 1)  # breathing in moves organs down
        mode = unused @ mode
        length = mode.norm(dim=1, keepdim=True)
        modes.append(mode * (length > 1e-4) / length.clamp_min(1e-4))
        unused = unused - modes[-1] @ modes[-1].mT
    basis = torch.cat(modes, 2)
    strength = (basis * (gram @ basis)).sum(1).clamp_min(0)
    return (basis * n_gates**0.5).to(fields), strength.to(fields)


def mix(weights: Tensor, x: Tensor) -> Tensor:
    """Weighted sums over the second axis: `(batch, m, n)` and `(batch, n, ...)` give `(batch, m, ...)`."""
    return (weights @ x.flatten(2)).unflatten(2, x.shape[2:])
