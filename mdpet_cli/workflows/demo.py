"""`mdpet demo`: simulate a study, correct it, and compare the result with the truth."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from mdpet_cli.devices import flushed_denormals
from mdpet_cli.formats.nifti import write_nifti
from mdpet_cli.formats.read import read_image
from mdpet_cli.imaging.images import Volume
from mdpet_cli.outputs import staged_folder
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.report.comparison import save_comparison
from mdpet_cli.simulation.study import Protocol, simulate_study
from mdpet_cli.simulation.truth import as_gated_study, score_image
from mdpet_cli.workflows.correct import correct_files

_PROTOCOL = Protocol(excursion_mm=18, counts_per_ml=1500, n_lesions=8, typical=True, artefacts=False)


def run_demo(
    output: Path, *, seed: int = 2, device: str = "auto", force: bool = False, progress: Progress = no_progress
) -> dict[str, Any]:
    """Fill `output` with `gates/`, `truth.nii.gz`, `result/` and `demo.png`. Returns the scores of each image."""
    with staged_folder(Path(output), force=force) as folder:
        progress("Simulating", 0)
        with flushed_denormals():
            simulated = simulate_study(seed, _PROTOCOL, torch.device("cpu"))
        study, truth = as_gated_study(simulated), simulated.clean.numpy()
        (folder / "gates").mkdir()
        paths = [folder / "gates" / f"gate-{number:02}.nii.gz" for number in range(1, study.n_gates + 1)]
        for path, values in zip([*paths, folder / "truth.nii.gz"], [*study.gates, truth], strict=True):
            write_nifti(path, Volume(values, study.grid))
        report = correct_files(paths, folder / "result", device=device, progress=progress)

        images = {"One gate": study.gates[simulated.reference], "All gates, uncorrected": study.gates.mean(0)}
        for title, name in (("Motion corrected", "average"), ("Corrected and denoised", "denoised")):
            images[title] = read_image(folder / "result" / f"{name}.nii.gz").gates[0]
        row = int((simulated.lesions > 0).sum((0, 2)).argmax())
        top = float(np.percentile(truth[simulated.body.numpy() > 0.5], 99))
        save_comparison(folder / "demo.png", images | {"Truth": truth}, row, top)
    scores = {title: score_image(image, simulated) for title, image in images.items()}
    return {"seed": seed, "reference_gate": report["reference_gate"], "scores": scores}
