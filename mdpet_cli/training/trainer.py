"""The optimisation step, which is the same for both models and for real and simulated studies."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mdpet_cli.devices import flushed_denormals
from mdpet_cli.errors import InputError
from mdpet_cli.networks.model import DefaultModel, Model
from mdpet_cli.networks.paper import Discriminator, PaperModel
from mdpet_cli.simulation.draws import Draws
from mdpet_cli.simulation.study import Protocol
from mdpet_cli.training.batch import Batch
from mdpet_cli.training.cohort import Studies, for_stage
from mdpet_cli.training.crops import CroppedBatches
from mdpet_cli.training.high_dose import registration_losses
from mdpet_cli.training.muon import Muon
from mdpet_cli.training.paper_losses import paper_losses
from mdpet_cli.training.recipe import LossWeights, Stage
from mdpet_cli.training.simulated import SimulatedBatches
from mdpet_cli.training.supervised import denoiser_losses, motion_losses
from mdpet_cli.training.team import Team

_MAX_SKIPPED = 10


class DivergedError(InputError):
    """The loss or the weights are no longer numbers."""


class Objective(nn.Module):
    """A stage's losses, as a module that holds every parameter, which DistributedDataParallel needs."""

    def __init__(self, model: Model, stage: Stage, weights: LossWeights) -> None:
        super().__init__()
        self.model, self.stage, self.weights = model, stage, weights
        self.critic = Discriminator() if stage.adversarial else None

    def forward(self, batch: Batch, step: int, slots: range) -> dict[str, Tensor]:
        model, stage = self.model, self.stage
        if isinstance(model, PaperModel):
            return paper_losses(model, self.critic, batch, stage, self.weights)
        assert isinstance(model, DefaultModel)
        if stage.part == "denoiser":
            draws = [Draws([stage.seed, step, slot, 4], batch.gates.device) for slot in slots]
            return denoiser_losses(model.denoiser, batch, draws)
        with _passes(model, stage.passes):
            return (registration_losses if batch.fields_mm is None else motion_losses)(model.motion, batch)


@contextmanager
def _passes(model: DefaultModel, count: int | None) -> Iterator[None]:
    usual = model.motion.passes
    model.motion.passes = count or usual
    try:
        yield
    finally:
        model.motion.passes = usual


class Trainer:
    """Trains `model` in place through one stage: on `studies`, or without them on the stream of simulations."""

    def __init__(self, model: Model, stage: Stage, weights: LossWeights, studies: Studies | None, team: Team) -> None:
        self.stage, self.team, self.skipped = stage, team, 0
        self.batches: CroppedBatches | SimulatedBatches
        if studies:
            self.batches = CroppedBatches(
                for_stage(studies, model, stage.part), studies.gate_counts, stage, team.device
            )
        else:
            self.batches = SimulatedBatches(
                stage.seed,
                Protocol(stage.shape, artefacts=stage.artefacts),
                team.device,
                gate_counts=stage.gate_counts,
                any_voxel_size=stage.any_voxel_size,
                pool=stage.pool,
                steps_per_study=stage.steps_per_study,
            )
        torch.manual_seed(stage.seed)
        self.objective = Objective(model, stage, weights).train().requires_grad_(False)
        self.objective.to(team.device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        networks = [*map(model.get_submodule, stage.parts), self.objective.critic]
        self.learning = [list(network.requires_grad_().parameters()) for network in networks if network]
        named = [(name, value) for name, value in self.objective.named_parameters() if value.requires_grad]
        self.optimizer = (Muon if stage.optimizer == "muon" else torch.optim.Adam)(named, stage.learning_rate)
        self.losses: nn.Module = self.objective
        if team.size > 1:
            self.losses = DistributedDataParallel(self.objective, find_unused_parameters=True)

    @flushed_denormals()
    def step(self, step: int, rate: float) -> dict[str, float]:
        """Learn from batch number `step`. Gives the mean of each loss over all processes."""
        slots = self.team.slots(self.stage.batch)
        losses = self.losses(self.batches.batch(step, slots), step, slots)
        self.objective.zero_grad()
        losses["loss"].backward()
        # Each network is clipped by itself, so that a large gradient in one does not slow the others.
        norms = [nn.utils.clip_grad_norm_(parameters, self.stage.clip or torch.inf) for parameters in self.learning]
        values = self.team.mean(torch.stack([value.detach().float() for value in (*losses.values(), *norms)])).cpu()
        self.skipped = 0 if values[len(losses) :].isfinite().all() else self.skipped + 1
        if not values[0].isfinite() or self.skipped > _MAX_SKIPPED:
            raise DivergedError(f"The loss or its gradient became NaN or infinite at step {step + 1}")
        if not self.skipped:  # a gradient that overflows once is left out, as is usual in mixed precision
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            self.optimizer.step()
        return dict(zip(losses, values.tolist(), strict=False))
