"""Simulated studies as ordinary ones, and how close a result comes to their truth."""

import numpy as np
from scipy import ndimage

from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy
from mdpet_cli.imaging.metrics import psnr
from mdpet_cli.imaging.warp import field_on
from mdpet_cli.simulation.study import SimulatedStudy


def as_gated_study(simulated: SimulatedStudy) -> GatedStudy:
    """The gates as `correct_study` takes them."""
    k, j, i = simulated.clean.shape
    grid = Grid.axial((k, j, i), simulated.spacing_mm)
    return GatedStudy(simulated.gates.cpu().numpy(), grid, durations_s=tuple(simulated.weights.tolist()))


def score_image(image: np.ndarray, simulated: SimulatedStudy) -> dict[str, float]:
    """PSNR and bias inside the body and, if there are lesions, their mean uptake over the truth's."""
    clean, body, lesions = (part.cpu().numpy() for part in (simulated.clean, simulated.body > 0.5, simulated.lesions))
    scores = {"psnr_db": psnr(image, clean, body), "body_bias": float(image[body].sum() / clean[body].sum() - 1)}
    if len(labels := np.unique(lesions)[1:]):
        recovery = ndimage.mean(image, lesions, labels) / ndimage.mean(clean, lesions, labels)
        scores |= {"lesion_recovery": float(recovery.mean()), "worst_lesion": float(recovery.min())}
    return scores


def field_error_mm(motion: MotionField, simulated: SimulatedStudy) -> float:
    """The mean length of the vector error inside the body, over all gates but the reference."""
    grid, truth = as_gated_study(simulated).grid.halved(), simulated.fields_mm.cpu().numpy()
    body = simulated.body[::2, ::2, ::2].cpu().numpy() > 0.5
    others = [index for index in range(len(truth)) if index != simulated.reference]
    return float(np.mean([np.linalg.norm(field_on(motion, grid, g) - truth[g], axis=0)[body] for g in others]))
