"""The default's deep image prior: a network from the MRI around a voxel to its uptake, fitted to this PET alone.

Its spatial filters are the fixed Gaussians of `Anatomy`, and only the layers after them are fitted. So it cannot draw
anything sharper than a scanner does, and a step needs a few thousand random voxels instead of the whole volume.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from mdpet_cli.denoising.mri.anatomy import Anatomy
from mdpet_cli.denoising.mri.subject import Pet, blur_mm

MAX_STEPS = 1400
_WIDTH = 64
_WAVES = 16
_WAVE_MM = 20.0
_BATCH = 2048
_ADAM: dict[str, Any] = {"lr": 0.01, "beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "weight_decay": 0, "fused": True}
_ADAM |= {"amsgrad": False, "maximize": False}
_FLOOR = 0.3
"""Added to the uptake where it stands for the variance, since randoms and scatter make cold regions noisy too."""
_BLOCK_MM = 12.0
_HELD_OUT = 0.125
_CHECK_EVERY = 50
_PATIENCE = 4


class Prior:
    """One fit. Blocks of the PET, far wider than its noise's correlation, are held out to tell when to stop."""

    def __init__(self, pet: Pet, mask: Tensor, anatomy: Anatomy, seed: int) -> None:
        self.mask, self.steps, self.smooth = mask, 0, blur_mm(pet.values, 3.0, pet.grid)
        self.random = torch.Generator().manual_seed(seed)  # on the CPU, so that every device draws the same
        device, index = mask.device, mask.nonzero()
        position_mm = index * pet.values.new_tensor(pet.grid.spacing_mm)
        blocks = torch.rand([int(n) + 1 for n in position_mm.amax(0) / _BLOCK_MM], generator=self.random).to(device)
        held_out = blocks[*(position_mm / _BLOCK_MM).long().T] < _HELD_OUT
        self.pool, checks = (~held_out).nonzero()[:, 0], held_out.nonzero()[:, 0]
        self.checks = checks[:: len(checks) // 150_000 + 1]
        self.target = pet.values[mask]
        self.check_weights = 1 / (blur_mm(pet.values, 6.0, pet.grid)[mask][self.checks].clamp_min(0) + _FLOOR)

        features = anatomy.features(mask)
        self.centre, self.whitening = _whitening(features)
        self.inputs = features.new_empty(len(index), features.shape[1] + 3 + _WAVES)
        self._take(features)
        position_mm = position_mm - position_mm.mean(0)
        waves = torch.randn(3, _WAVES, generator=self.random).to(device) / _WAVE_MM
        self.inputs[:, -_WAVES:] = torch.sin(position_mm @ waves + torch.arange(_WAVES, device=device)) / 2
        self.inputs[:, -_WAVES - 3 : -_WAVES] = position_mm / 40

        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            layers = nn.Linear(self.inputs.shape[1], _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU()
            self.network = nn.Sequential(*layers, nn.Linear(_WIDTH, 1), nn.Flatten(0)).to(device)
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        self.moments = [[torch.zeros_like(weight) for weight in self.network.parameters()] for _ in range(2)]
        self.counts = [torch.zeros((), device=device) for _ in self.network.parameters()]

    def look_at(self, anatomy: Anatomy) -> None:
        """Go on with the same MRI in a better position."""
        self._take(anatomy.features(self.mask))

    def _take(self, features: Tensor) -> None:
        for rows, inputs in zip(features.split(65536), self.inputs.split(65536), strict=True):
            inputs[:, : rows.shape[1]] = (rows - self.centre) @ self.whitening

    def advance(self, steps: int) -> None:
        """Least squares weighted as for counts. The weights come from the prediction, so noise cannot bias them."""
        weights: list[Tensor] = list(self.network.parameters())
        draws = torch.randint(len(self.pool), (steps, _BATCH), generator=self.random).to(self.pool.device)
        for batch in self.pool[draws]:
            predicted = self.network(self.inputs.index_select(0, batch))
            loss = ((predicted - self.target[batch]) ** 2 / (predicted.detach().clamp_min(0) + _FLOOR)).mean()
            gradients = list(torch.autograd.grad(loss, weights))
            self.steps += 1
            with torch.no_grad():
                # The Adam class would import PyTorch's compiler, which takes nearly as long as this whole fit.
                adam(weights, gradients, self.moments[0], self.moments[1], [], self.counts, **_ADAM)
                for average, weight in zip(self.average.parameters(), weights, strict=True):
                    average.lerp_(weight, min(1, 5 / self.steps))

    def converge(self, limit: int, report: Callable[[float], None]) -> None:
        """Go on until the held-out blocks stop improving, or for `limit` steps in all; then let those blocks in too."""
        inputs, target = self.inputs[self.checks], self.target[self.checks]
        best, waited = math.inf, 0
        while self.steps < 0.8 * limit and waited < _PATIENCE:
            self.advance(min(_CHECK_EVERY, math.ceil(0.8 * limit) - self.steps))
            error = float((self.check_weights * (self._predict(inputs) - target) ** 2).mean())
            best, waited = (error, 0) if error < best * (1 - 1e-4) else (best, waited + 1)
            report(self.steps / limit)
        self.pool = torch.arange(len(self.inputs), device=self.pool.device)
        self.advance(max(min(self.steps // 4, limit - self.steps), 0))

    def image(self) -> Tensor:
        """The prediction of the weights averaged along the fit. Outside the mask it is the smoothed PET."""
        image = self.smooth.clone()
        image[self.mask] = self._predict(self.inputs)
        return image.clamp_min_(0)

    def _predict(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.average(rows) for rows in inputs.split(4096)])


def _whitening(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and a matrix that evens out the features' variance in all but the weakest directions."""
    rows = features[:: len(features) // 50_000 | 1].double()
    spread = rows.std(0) + 1e-3
    values, vectors = torch.linalg.eigh((rows / spread).T.cov())
    matrix = (vectors / (values.clamp_min(0) + 0.03).sqrt()) @ vectors.T / spread[:, None]
    return rows.mean(0).float(), matrix.float()
