"""What one training step sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mdpet_cli.simulation.study import SimulatedStudy


@dataclass(frozen=True)
class Batch:
    """Studies with the same matrix and number of gates, on axial grids, in units of the tissue level."""

    gates: Tensor
    """`(batch, gates, k, j, i)`"""
    target: Tensor
    """The reference gate without noise, or at high dose: `(batch, 1, k, j, i)`, like `body` and `lesions`."""
    body: Tensor
    weights: Tensor
    reference: Tensor
    spacing_mm: Tensor
    fields_mm: Tensor | None = None
    """`(batch, gates, 3, k/2, j/2, i/2)`. Only simulations have these, and `lesions`."""
    lesions: Tensor | None = None
    high_dose: Tensor | None = None

    @classmethod
    def of(cls, studies: Sequence[SimulatedStudy]) -> Batch:
        device = studies[0].gates.device
        high_dose = [study.high_dose for study in studies if study.high_dose is not None]
        return cls(
            gates=torch.stack([study.gates for study in studies]),
            target=torch.stack([study.clean for study in studies])[:, None],
            body=torch.stack([study.body for study in studies])[:, None],
            weights=torch.stack([study.weights for study in studies]),
            reference=torch.tensor([study.reference for study in studies], device=device),
            spacing_mm=torch.tensor([study.spacing_mm for study in studies], device=device),
            fields_mm=torch.stack([study.fields_mm for study in studies]),
            lesions=torch.stack([study.lesions for study in studies])[:, None],
            high_dose=torch.stack(high_dose) if high_dose else None,
        )
