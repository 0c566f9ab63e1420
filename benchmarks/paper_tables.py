"""Tables I to IV of the MDPET paper, on simulated studies, beside the published numbers.

    uv run --group peers python benchmarks/paper_tables.py WORK_FOLDER

The first run simulates, trains the short-budget models and runs elastix. WORK_FOLDER keeps all that, so later runs
only score and time the networks. Empty it when the simulator changes.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from time import perf_counter
from timeit import repeat

import elastix
import numpy as np
from paper_tables_rivals import train_rivals
from paper_tables_studies import REFERENCE_GATE, held_out_studies

from mdpet_cli.correction import correct_study, denoise_study
from mdpet_cli.devices import choose_device, flushed_denormals
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.filters import resize
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.warp import warp_volume
from mdpet_cli.outputs import staged_file
from mdpet_cli.simulation.study import SimulatedStudy
from mdpet_cli.simulation.truth import field_error_mm
from mdpet_cli.training.cohort import Paired
from mdpet_cli.training.scores import gate_errors, image_scores

# Our row, and the published one beside it: NMAE of gates 1, 2, 3, 5 and 6, or NMAE, SSIM and PSNR.
MOTION = {
    "Table I: motion": {
        "no correction": (0.1846, 0.1066, 0.0653, 0.0659, 0.1360),
        "elastix": (0.1564, 0.1347, 0.1212, 0.1288, 0.1339),
        "VoxelMorph+UNet": (0.1362, 0.1202, 0.1126, 0.1144, 0.1232),
        "paper": (0.1098, 0.0749, 0.0582, 0.0619, 0.0908),
        "default": None,
        "true fields": None,
    },
    "Table II: ablations, motion": {
        "-LSTM-GAN": (0.1283, 0.0849, 0.0660, 0.0701, 0.1010),
        "+LSTM-GAN": (0.1116, 0.0762, 0.0588, 0.0623, 0.0920),
        "+LSTM+GAN": (0.1098, 0.0749, 0.0582, 0.0619, 0.0908),
    },
}
IMAGES = {
    "Table III: images": {
        "no correction": (0.1712, 0.9018, 25.87),
        "elastix, not denoised": (0.1174, 0.9424, 28.97),
        "elastix+UNet": (0.1166, 0.9479, 29.49),
        "elastix+GAN": (0.1147, 0.9489, 29.66),
        "VoxelMorph, not denoised": (0.1165, 0.9431, 28.98),
        "VoxelMorph+UNet": (0.1125, 0.9480, 29.43),
        "VoxelMorph+GAN": (0.1128, 0.9490, 29.48),
        "paper, not denoised": (0.1383, 0.9193, 28.14),
        "paper": (0.0883, 0.9669, 32.28),
        "default, not denoised": None,
        "default": None,
        "noise-free reference": None,
    },
    "Table IV: ablations, images": {
        "-LSTM-GAN": (0.1058, 0.9587, 30.95),
        "+LSTM-GAN": (0.0921, 0.9613, 31.64),
        "+LSTM+GAN": (0.0883, 0.9669, 32.28),
    },
}


class Scores:
    """For each method, one row per study."""

    def __init__(self) -> None:
        self.motion: dict[str, list[list[float]]] = defaultdict(list)
        self.images: dict[str, list[list[float]]] = defaultdict(list)

    def add(self, simulated: SimulatedStudy, models: dict[str, Path | str], fields_file: Path, device: str) -> None:
        paired = Paired.of(simulated)
        study, truth = paired.study, simulated.fields_mm.numpy()

        def motion(name: str, field: MotionField, seconds: float) -> None:
            errors = list(gate_errors(paired, field).values())
            self.motion[name].append([*errors, np.mean(errors), field_error_mm(field, simulated), seconds])

        def image(name: str, volume: Volume) -> None:
            self.images[name].append(list(image_scores(paired, volume).values()))

        motion("no correction", MotionField(truth * 0, study.grid.halved(), REFERENCE_GATE), 0)
        motion("true fields", MotionField(truth, study.grid.halved(), REFERENCE_GATE), 0)
        image("no correction", study.mean())
        image("noise-free reference", Volume(simulated.clean.numpy(), study.grid))
        for name, weights in models.items():
            found = correct_study(study, reference_gate=REFERENCE_GATE, model=str(weights), device=device)
            motion(name, found.motion, found.seconds["motion"])
            image(name, found.denoised)
            image(f"{name.removesuffix('+UNet')}, not denoised", found.average)
        field, seconds = elastix_fields(study, fields_file, timed="elastix" not in self.motion)
        motion("elastix", field, seconds)
        aligned = GatedStudy(np.stack([warp_volume(study.volume(g), field, g).values for g in range(6)]), study.grid)
        image("elastix, not denoised", aligned.mean())
        for ending in ("+UNet", "+GAN"):
            denoised = denoise_study(aligned, model=str(models[f"VoxelMorph{ending}"]), device=device).denoised
            image(f"elastix{ending}", denoised)

    def show(self) -> None:
        def line(*cells: object) -> None:
            print("|", " | ".join(map(str, cells)), "|")

        def heading(title: str, *names: str) -> None:
            print(f"\n### {title}\n")
            line("Method", *names)
            line(*["---"] * (len(names) + 1))

        for title, rows in MOTION.items():
            heading(title, *(f"Gate {g}" for g in (1, 2, 3, 5, 6)), "Mean", "Field error, mm", "Time / default's")
            for name, published in rows.items():
                *errors, mm, _ = np.mean(self.motion[name], 0)
                beside = [f" [{x:.4f}]" for x in (*published, np.mean(published))] if published else [""] * 6
                ratio = np.nanmedian(self.motion[name], 0)[-1] / np.nanmedian(self.motion["default"], 0)[-1]
                cells = (f"{error:.4f}{other}" for error, other in zip(errors, beside, strict=True))
                line(name.removesuffix("+UNet"), *cells, f"{mm:.2f}", f"{ratio:.1f}" if ratio else "")
        for title, rows in IMAGES.items():
            heading(title, "NMAE", "SSIM", "PSNR, dB")
            for name, published in rows.items():
                columns = zip(np.transpose(self.images[name]), published or [None] * 3, (4, 4, 2), strict=True)
                cells = (f"{x.mean():.{n}f} ± {x.std():.{n}f}" + (f" [{p:.{n}f}]" if p else "") for x, p, n in columns)
                line(name, *cells)
        print("\nPublished numbers are in brackets. They are of patients, so only the changes can be compared.")
        print("The paper's SAN baseline is left out, and elastix stands in for its B-spline registration.")
        for name in ("paper", "default"):
            cut = 1 - np.mean(self.motion[name], 0)[5] / np.mean(self.motion["no correction"], 0)[5]
            gain = np.mean(self.images[name], 0)[2] - np.mean(self.images["no correction"], 0)[2]
            print(f"{name}: motion NMAE cut by {cut:.1%} [29%]; PSNR gain {gain:.1f} dB [6.4 dB]")


def elastix_fields(study: GatedStudy, path: Path, timed: bool) -> tuple[MotionField, float]:
    """The fields, and the seconds they took, which are NaN if they were kept from an earlier run."""
    if path.exists() and not timed:
        return MotionField(np.load(path), study.grid, REFERENCE_GATE), np.nan
    elastix.parameters()
    start = perf_counter()
    field = elastix.register(study, REFERENCE_GATE)
    seconds = perf_counter() - start
    with staged_file(path, force=True) as scratch:
        np.save(scratch, field.vectors_mm)
    return field, seconds


def compare_speed(simulated: SimulatedStudy, device: str) -> None:
    """On the paper's matrix of 96³, with the weights loaded."""
    shape = (96, 96, 96)
    study = GatedStudy(resize(simulated.gates, shape).numpy(), Grid.axial(shape, simulated.spacing_mm))

    def seconds(model: str) -> float:
        options = {"reference_gate": REFERENCE_GATE, "model": model, "device": device}
        return min(repeat(lambda: correct_study(study, **options), number=1, repeat=3))

    paper, default = seconds("paper"), seconds("default")
    print(
        f"96³ on {device}: paper {paper:.2f} s, default {default:.2f} s; the default is {paper / default:.1f}x faster"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, metavar="WORK_FOLDER")
    parser.add_argument("--studies", type=int, default=7, help="how many to score; 7 is one of the paper's folds")
    parser.add_argument("--steps", type=int, default=150, help="of each short-budget model's motion stage")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    processor = choose_device(arguments.device)
    with flushed_denormals():
        studies = held_out_studies(arguments.work, arguments.studies)
        models = {"paper": "paper", "default": "default"} | train_rivals(arguments.work, arguments.steps, processor)
    scores = Scores()
    for number, simulated in enumerate(studies):
        scores.add(simulated, models, arguments.work / f"elastix-{number}.npy", str(processor))
    scores.show()
    compare_speed(studies[0], str(processor))
