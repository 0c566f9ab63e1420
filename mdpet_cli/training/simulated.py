"""An endless stream of simulated batches that depends on the seed and the step alone, so a run can resume anywhere."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from mdpet_cli.imaging.filters import blur
from mdpet_cli.simulation.draws import Draws
from mdpet_cli.simulation.study import Protocol, SimulatedStudy, simulate_study
from mdpet_cli.training.batch import Batch


class SimulatedBatches:
    """Simulating costs as much as learning, so recent studies are used again, changed a little."""

    def __init__(
        self,
        seed: int,
        protocol: Protocol,
        device: torch.device,
        *,
        gate_counts: Sequence[int] = (6, 8, 4, 6, 5, 12, 6, 3, 8, 6, 4, 2),
        any_voxel_size: bool = False,
        pool: int = 600,
        steps_per_study: int = 1,
    ) -> None:
        self.seed, self.protocol, self.device = seed, protocol, device
        self.gate_counts, self.any_voxel_size, self.pool = gate_counts, any_voxel_size, pool
        self.steps_per_study = steps_per_study
        self._studies: dict[int, SimulatedStudy] = {}

    def batch(self, step: int, slots: Sequence[int]) -> Batch:
        """The studies in the given places of this step's batch. Processes that share a batch ask for different ones."""
        newest, rng = step // self.steps_per_study, np.random.default_rng([self.seed, step])
        oldest = max(newest - self.pool + 1, 0)
        self._studies = {index: study for index, study in self._studies.items() if index >= oldest}
        first = int(rng.integers(oldest, newest + 1)) if step % self.steps_per_study else newest
        alike = [index for index in range(oldest, newest + 1) if (index - first) % len(self.gate_counts) == 0]
        order = [first, *rng.permutation([index for index in alike if index != first]).tolist()]
        return Batch.of(
            [
                _vary(self._study(order[slot % len(order)]), Draws([self.seed, step, slot, 1], self.device))
                for slot in slots
            ]
        )

    def _study(self, index: int) -> SimulatedStudy:
        if index not in self._studies:
            protocol = replace(self.protocol, n_gates=self.gate_counts[index % len(self.gate_counts)])
            if self.any_voxel_size:
                protocol = _with_any_voxels(protocol, Draws([self.seed, index, 0, 2], self.device))
            self._studies[index] = simulate_study([self.seed, index, 0, 3], protocol, self.device)
        return self._studies[index]


def _with_any_voxels(protocol: Protocol, draw: Draws) -> Protocol:
    pixel = draw.log_uniform(1.6, 5.6)
    thickness = pixel if draw.chance(0.45) else draw.uniform(2, 3.4 if draw.chance(0.8) else 5)
    litres = np.prod(protocol.shape) * pixel**2 * thickness / 1e6
    n_lesions = round(max(draw.scalars.triangular(-2, 16, 16), 0) * min(litres / 12, 1) ** 0.4)
    excursion = 0.0 if draw.chance(0.2) else None
    return replace(protocol, spacing_mm=(thickness, pixel, pixel), n_lesions=n_lesions, excursion_mm=excursion)


def _vary(study: SimulatedStudy, draw: Draws) -> SimulatedStudy:
    """Mirror it, change its scale, and sometimes add noise that goes negative, as filtered back-projection does."""
    scale, mirrored = draw.log_uniform(0.65, 1.5), draw.chance(0.35)
    gates, fields = study.gates, study.fields_mm
    if draw.chance(0.06):
        noise = blur(draw.normal(*gates.shape), draw.uniform(0, 1))
        gates = gates + noise / noise.std() * draw.log_uniform(0.05, 0.8)
    images = {"gates": gates * scale, "clean": study.clean * scale, "body": study.body, "lesions": study.lesions}
    if study.high_dose is not None:
        images["high_dose"] = study.high_dose * scale
    if mirrored:
        images, fields = {name: image.flip(-1) for name, image in images.items()}, fields.flip(-1)
        fields[:, 0] *= -1
    return replace(study, fields_mm=fields, **images)  # type: ignore[arg-type]
