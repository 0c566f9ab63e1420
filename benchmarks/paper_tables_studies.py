"""Simulated studies that no model has trained on, with the motion and noise of the paper's patients."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import torch

from mdpet_cli.outputs import staged_file
from mdpet_cli.simulation.study import Protocol, SimulatedStudy, simulate_study
from mdpet_cli.training.cohort import HIGH_DOSE_FACTOR, Paired
from mdpet_cli.training.scores import score_weights

REFERENCE_GATE = 4
PROTOCOL = Protocol(
    shape=(40, 64, 80),
    excursion_mm=14,
    counts_per_ml=2500,
    n_lesions=0,
    typical=True,
    artefacts=False,
    high_dose_factor=HIGH_DOSE_FACTOR,
)
# PSNR is set by the hottest voxel, and most simulated tracers have far hotter organs than the paper's figures allow.
PEAK_OVER_MEAN = (3.5, 6.5)
UNCORRECTED_PSNR_DB = (25.87 - 2 * 1.87, 25.87 + 2 * 1.87)


def held_out_studies(folder: Path, number: int) -> list[SimulatedStudy]:
    """The first studies whose PSNR without any correction is near the paper's. No method has a say in the choice."""
    studies: list[SimulatedStudy] = []
    for index in count():
        if len(studies) == number:
            break
        if not (path := folder / f"study-{index}.pt").exists():
            study = _study_like_the_papers([2021, index, 0, 8])
            with staged_file(path) as scratch:
                torch.save(study and vars(study), scratch)
        if stored := torch.load(path, weights_only=True):
            studies.append(SimulatedStudy(**stored))
    return studies


def _study_like_the_papers(seed: list[int]) -> SimulatedStudy | None:
    cpu = torch.device("cpu")  # a GPU would draw other studies
    coarse = replace(PROTOCOL, shape=(20, 32, 40), spacing_mm=(8.0, 8.0, 8.0), n_gates=2, high_dose_factor=None)
    preview = simulate_study(seed, coarse, cpu).clean
    if not PEAK_OVER_MEAN[0] <= preview.max() / preview.mean() <= PEAK_OVER_MEAN[1]:
        return None
    study = _with_the_papers_reference(simulate_study(seed, PROTOCOL, cpu))
    psnr = score_weights(None, Paired.of(study), "cpu")["psnr_db"]
    return study if UNCORRECTED_PSNR_DB[0] <= psnr <= UNCORRECTED_PSNR_DB[1] else None


def _with_the_papers_reference(study: SimulatedStudy) -> SimulatedStudy:
    """Phase gates form a cycle, so they can be renumbered to make end-expiration gate 4."""
    turn = REFERENCE_GATE - 1 - study.reference
    turned = {name: getattr(study, name).roll(turn, 0) for name in ("gates", "high_dose", "fields_mm", "weights")}
    return replace(study, reference=REFERENCE_GATE - 1, **turned)
