"""Fine-tune the default model on a few studies whose noise the simulator lacks, and score others of that kind.

    uv run python benchmarks/fine_tuning.py WORK_FOLDER

The noise is streaks across the slices, as a reconstruction from few views leaves. WORK_FOLDER keeps the studies and
the run, so that a later call only scores. Empty it when the default weights change.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from mdpet_cli.correction import correct_study
from mdpet_cli.devices import flushed_denormals
from mdpet_cli.formats.hdf5 import write_study
from mdpet_cli.imaging.filters import blur
from mdpet_cli.outputs import staged_file
from mdpet_cli.simulation.draws import Draws
from mdpet_cli.simulation.study import Protocol, SimulatedStudy, simulate_study
from mdpet_cli.simulation.truth import field_error_mm, score_image
from mdpet_cli.training.cohort import HIGH_DOSE_FACTOR, Paired
from mdpet_cli.training.scores import mean_scores
from mdpet_cli.training.train import train

N_TRAINING, N_OTHERS = 5, 4
PROTOCOL = Protocol(
    (32, 48, 64), counts_per_ml=5000, n_lesions=5, typical=True, artefacts=False, high_dose_factor=HIGH_DOSE_FACTOR
)


@flushed_denormals()
def streaked_study(folder: Path, index: int) -> SimulatedStudy:
    if not (path := folder / f"truth-{index}.pt").exists():
        draw = Draws([2022, index, 0, 9], torch.device("cpu"))
        study = simulate_study([2022, index, 0, 10], PROTOCOL, draw.device)

        def streaks() -> torch.Tensor:
            noise = sum(blur(draw.normal(*study.gates.shape), sigmas) for sigmas in ([0, 8, 0], [0, 0, 8]))
            return noise / noise.std() * 0.5 * blur(study.clean, 4.0).sqrt()

        noisy = {"gates": study.gates + streaks(), "high_dose": study.high_dose + streaks() / HIGH_DOSE_FACTOR**0.5}
        with staged_file(path) as scratch:
            torch.save(vars(replace(study, **noisy)), scratch)
    return SimulatedStudy(**torch.load(path, weights_only=True))


def scores(truth: SimulatedStudy, model: str) -> dict[str, float]:
    paired = Paired.of(truth)
    found = correct_study(paired.study, reference_gate=paired.reference_gate, model=model)
    return score_image(found.denoised.values, truth) | {"field_error_mm": field_error_mm(found.motion, truth)}


def write_training_studies(folder: Path) -> list[Path]:
    files = [folder / f"study-{index}.h5" for index in range(N_TRAINING)]
    for index, file in enumerate(files):
        write_study(file, replace(Paired.of(streaked_study(folder, index)).study, patient_key=str(index)))
    return files


def main(folder: Path) -> None:
    result = train(write_training_studies(folder), folder / "run", start_from="default")
    others = [streaked_study(folder, N_TRAINING + index) for index in range(N_OTHERS)]
    for name, model in (("default", "default"), ("fine-tuned", str(folder / "run" / result["weights"][0]))):
        rows = [scores(truth, model) for truth in others]
        print(f"{name:10}", *(f"{key} {value:.3f} " for key, value in mean_scores(rows).items()))
        print(f"{'':10}", "PSNR of each:", *(f"{row['psnr_db']:.2f}" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
