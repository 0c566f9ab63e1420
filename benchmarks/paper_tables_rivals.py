"""The models of `paper_tables.py` that get equal short budgets: the paper's ablations, and VoxelMorph."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from voxelmorph.nn.models import VxmPairwise

from mdpet_cli.imaging.filters import halve, pad_to_multiple
from mdpet_cli.motion.evidence import VOXEL_MM
from mdpet_cli.networks.paper import PaperModel, Registration, compress, source_gates
from mdpet_cli.networks.weights import ARCHITECTURES, load_weights, save_weights
from mdpet_cli.outputs import staged_file
from mdpet_cli.training.cohort import simulated_studies
from mdpet_cli.training.recipe import Stage, read_recipe, shipped_recipe
from mdpet_cli.training.team import Team
from mdpet_cli.training.trainer import Trainer


class Pairwise(nn.Module):
    """VoxelMorph's own network in the place of the TSP-Net, so that it learns from the same crops and losses."""

    def __init__(self) -> None:
        super().__init__()
        self.network = VxmPairwise(3, 1, 1, nb_features=(16, 32, 32, 32), activations="leaky_relu", integration_steps=0)

    def forward(self, gates: Tensor, reference: Tensor, coarse: bool = False) -> Registration:
        k, j, i = gates.shape[2:]
        rows, others = source_gates(reference, gates.shape[1])
        padded = pad_to_multiple(compress(gates), 16)
        pair = padded[rows, others], padded[rows, reference[:, None].expand_as(others)]
        shifts = self.network(*(images.flatten(0, 1)[:, None] for images in pair))[..., :k, :j, :i]
        moved = halve(shifts.flip(1) * VOXEL_MM).unflatten(0, others.shape)  # its components run k, j, i
        return Registration(moved.new_zeros(*gates.shape[:2], *moved.shape[2:]).index_put((rows, others), moved))


class VoxelMorphModel(PaperModel):
    architecture = "voxelmorph"

    def __init__(self, lstm: bool = False) -> None:
        super().__init__(lstm)
        self.motion = Pairwise()


ARCHITECTURES[VoxelMorphModel.architecture] = VoxelMorphModel


def train_rivals(folder: Path, steps: int, device: torch.device) -> dict[str, Path]:
    """The weights of each rival. Those that differ in the last stage alone share the first two."""
    recipe = read_recipe(shipped_recipe("paper", simulated=True))
    studies = simulated_studies(recipe.cohort, recipe.seed, device)
    motion = Stage("motion", steps, 2e-3, (32, 32, 32), warmup_steps=10, rotation_deg=30, coarse=True)
    denoiser = replace(motion, part="denoiser", steps=max(steps // 2, 1), learning_rate=1e-3, seed=1)
    last = replace(motion, steps=max(steps // 20, 1), learning_rate=1e-4, seed=2, warmup_steps=0, coarse=False)

    def trained(name: str, start: PaperModel | Path, stages: list[Stage]) -> Path:
        if not (path := folder / f"{name}-{steps}.safetensors").exists():
            model = deepcopy(load_weights(start, device).model) if isinstance(start, Path) else start
            for stage in stages:
                trainer = Trainer(model, stage, recipe.losses, studies, Team(device))
                for step in range(stage.steps):
                    trainer.step(step, stage.rate(step))
            with staged_file(path) as scratch:
                save_weights(model, scratch, {"trained_on": "simulations"})
        return path

    weights = {}
    for name, make, part, endings in (
        ("-LSTM", lambda: PaperModel(lstm=False), "both", ["-GAN"]),
        ("+LSTM", PaperModel, "both", ["-GAN", "+GAN"]),
        ("VoxelMorph", VoxelMorphModel, "denoiser", ["+UNet", "+GAN"]),
    ):
        torch.manual_seed(0)
        start = trained(name, make(), [motion, denoiser])
        for ending in endings:
            stage = replace(last, part=part, adversarial=ending == "+GAN")
            weights[name + ending] = trained(name + ending, start, [stage])
    return weights
