"""Whole studies with high-dose gates, real or simulated, and the form in which each stage needs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.imaging.filters import pad_to_multiple
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy
from mdpet_cli.imaging.level import smoothed
from mdpet_cli.imaging.sampling import regrid
from mdpet_cli.imaging.warp import as_tensor
from mdpet_cli.imaging.working import WorkingStudy
from mdpet_cli.motion.estimate import estimate_motion
from mdpet_cli.motion.evidence import VOXEL_MM
from mdpet_cli.networks.model import Model
from mdpet_cli.networks.paper import PaperModel
from mdpet_cli.simulation.study import Protocol, SimulatedStudy, simulate_study
from mdpet_cli.simulation.truth import as_gated_study
from mdpet_cli.training.batch import Batch
from mdpet_cli.training.high_dose import hot_spot_labels
from mdpet_cli.training.paper_losses import aligned_mean
from mdpet_cli.training.recipe import Cohort

HIGH_DOSE_FACTOR = 67.0
"""The paper's low-dose gates hold 1.5% of the events."""


@dataclass(frozen=True, eq=False)
class Paired:
    """A study whose `high_dose` is there, and its reference gate, from 1."""

    study: GatedStudy
    reference_gate: int

    @classmethod
    def of(cls, simulated: SimulatedStudy) -> "Paired":
        assert simulated.high_dose is not None
        study = replace(as_gated_study(simulated), high_dose=simulated.high_dose.cpu().numpy())
        return cls(study, simulated.reference + 1)


@dataclass(frozen=True)
class Studies:
    """Training studies, fetched when needed. `get(index)` gives a batch of one with `gate_counts[index]` gates."""

    get: Callable[[int], Batch]
    gate_counts: Sequence[int]
    keep: Callable[[Tensor], Tensor] = lambda tensor: tensor
    """Puts a tensor where it can stay for a whole stage."""


def simulate_paired(cohort: Cohort, seed: Sequence[int], device: torch.device) -> SimulatedStudy:
    """Six phase gates, as in the paper, at a dose drawn from the cohort's range."""
    counts = float(np.exp(np.random.default_rng([*seed, 1]).uniform(*np.log(cohort.counts_per_ml))))
    protocol = Protocol(
        cohort.shape, counts_per_ml=counts, typical=True, artefacts=False, high_dose_factor=HIGH_DOSE_FACTOR
    )
    return simulate_study(seed, protocol, device)


def simulated_studies(cohort: Cohort, seed: int, device: torch.device) -> Studies:
    @cache
    def get(index: int) -> Batch:
        made = simulate_paired(cohort, [seed, index, 0, 6], device)
        assert made.high_dose is not None
        return _whole(made.gates, made.high_dose, made.weights, made.reference, made.spacing_mm)

    return Studies(get, [Protocol.n_gates] * cohort.studies)


def as_batch(paired: Paired, device: torch.device) -> Batch:
    """The study as the networks see it in `correct_study`, with its high-dose gates treated alike."""
    assert paired.study.high_dose is not None
    working = WorkingStudy.of(paired.study, device)
    high_dose = working.view.apply(as_tensor(paired.study.high_dose).to(device))[:, *working.box] / working.level
    gates, high_dose = pad_to_multiple(working.gates, 2), pad_to_multiple(high_dose.nan_to_num(0), 2)
    return _whole(gates, high_dose, working.weights, paired.reference_gate - 1, working.grid.spacing_mm)


def _whole(gates: Tensor, high_dose: Tensor, weights: Tensor, reference: int, spacing_mm: Sequence[float]) -> Batch:
    k, j, i = spacing_mm
    target = high_dose[None, reference, None]
    return Batch(
        gates=gates[None],
        target=target,
        body=(smoothed(target, (k, j, i)) > 0.25).float(),
        weights=weights[None],
        reference=torch.tensor([reference], device=gates.device),
        spacing_mm=gates.new_tensor([spacing_mm]),
        high_dose=high_dose[None],
    )


def for_stage(studies: Studies, model: Model, part: str) -> Callable[[int], Batch]:
    """While only the denoiser learns, the motion of each whole study is estimated once."""

    @cache
    @torch.no_grad()
    def get(index: int) -> Batch:
        study = studies.get(index)
        if isinstance(model, PaperModel) or part == "motion":
            study = _at_motion_resolution(study)
        if part == "denoiser":
            study = _with_motion(study, model)
        return Batch(**{name: studies.keep(value) for name, value in vars(study).items() if value is not None})

    return get


def _grid(study: Batch) -> Grid:
    k, j, i = study.gates.shape[2:]
    return Grid.axial((k, j, i), tuple(study.spacing_mm[0].tolist()))


def _at_motion_resolution(study: Batch) -> Batch:
    grid = _grid(study)
    if (working := grid.covering(VOXEL_MM, multiple=2)).matches(grid):
        return study
    assert study.high_dose is not None
    gates, high_dose = (regrid(images[0], grid, working, average=True) for images in (study.gates, study.high_dose))
    return _whole(gates, high_dose, study.weights[0], int(study.reference), working.spacing_mm)


def _with_motion(study: Batch, model: Model) -> Batch:
    grid = _grid(study)
    motion = estimate_motion(study.gates[0], grid, model, int(study.reference) + 1)
    fields = regrid(as_tensor(motion.vectors_mm).to(study.gates.device), motion.grid, grid.halved())[None]
    if isinstance(model, PaperModel):
        return replace(study, gates=aligned_mean(study.gates, fields, study.weights), high_dose=None)
    lesions = hot_spot_labels(study.target[0, 0], study.body[0, 0], grid.spacing_mm)[None, None]
    return replace(study, fields_mm=fields, lesions=lesions, high_dose=None)
