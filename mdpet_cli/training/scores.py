"""The paper's measures of a correction. They need the high-dose gates and no other truth."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mdpet_cli.correction import correct_study
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.metrics import nmae, psnr, ssim
from mdpet_cli.imaging.warp import warp_volume
from mdpet_cli.training.cohort import Paired

type Scores = dict[str, float]


def gate_errors(paired: Paired, motion: MotionField | None) -> dict[int, float]:
    """Tables I and II: by gate number, the NMAE from the reference of each high-dose gate once the fields move it."""
    study = paired.study
    assert study.high_dose is not None
    errors = {}
    for index, gate in enumerate(study.high_dose):
        if index + 1 != paired.reference_gate:
            moved = warp_volume(Volume(gate, study.grid), motion, index, "linear").values if motion else gate
            errors[index + 1] = nmae(moved, study.high_dose[paired.reference_gate - 1])
    return errors


def image_scores(paired: Paired, image: Volume) -> Scores:
    """Tables III and IV: an image against the high-dose reference gate."""
    assert paired.study.high_dose is not None
    target = paired.study.high_dose[paired.reference_gate - 1]
    return {name: score(image.values, target) for name, score in (("nmae", nmae), ("ssim", ssim), ("psnr_db", psnr))}


def score_weights(weights: Path | str | None, paired: Paired, device: str) -> Scores:
    """Correct the study as `mdpet correct` would, and score that. Without weights, score the gates' plain mean."""
    motion, image = None, paired.study.mean()
    if weights:
        found = correct_study(paired.study, reference_gate=paired.reference_gate, model=str(weights), device=device)
        assert found.denoised is not None
        motion, image = found.motion, found.denoised
    return {"motion_nmae": float(np.mean(list(gate_errors(paired, motion).values())))} | image_scores(paired, image)


def mean_scores(scores: Iterable[Scores]) -> Scores:
    rows = list(scores)
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]} if rows else {}
