"""Count false hot spots in simulated studies that have no lesions: ours beside the best Gaussian filter's.

    uv run python benchmarks/false_spots.py [STUDIES]

A false hot spot is a local maximum of the mean over 1 ml that lies above the truth by more than half of the truth or of
the tissue level, whichever is larger. The Gaussian is the one with the best PSNR, chosen with the truth in hand.
"""

import sys

import numpy as np
import torch
from scipy import ndimage

from mdpet_cli.correction import correct_study
from mdpet_cli.simulation.study import Protocol, simulate_study
from mdpet_cli.simulation.truth import as_gated_study

VOXEL_MM = 4.0
MILLILITRE = np.array([0.75, 1, 0.75]) / 2.5


def false_spots(image: np.ndarray, truth: np.ndarray, body: np.ndarray, excess: float = 0.5) -> int:
    for axis in range(3):
        image, truth = (ndimage.convolve1d(values, MILLILITRE, axis) for values in (image, truth))
    peaks = body & (image == ndimage.maximum_filter(image, 3))
    return int((peaks & (image - truth > excess * np.maximum(truth, 1))).sum())


def best_gaussian(image: np.ndarray, truth: np.ndarray, body: np.ndarray) -> np.ndarray:
    filtered = (ndimage.gaussian_filter(image, sigma / VOXEL_MM) for sigma in np.arange(0, 8, 0.5))
    return min(filtered, key=lambda candidate: np.square(candidate - truth)[body].mean())


if __name__ == "__main__":
    totals = np.zeros(2, int)
    print("seed  ours  Gaussian")
    for seed in range(9000, 9000 + int(sys.argv[1] if sys.argv[1:] else 32)):
        protocol = Protocol(n_lesions=0, typical=True, artefacts=False, counts_per_ml=(500, 1000, 2000, 4000)[seed % 4])
        simulated = simulate_study(seed, protocol, torch.device("cpu"))
        result = correct_study(as_gated_study(simulated), reference_gate=simulated.reference + 1)
        truth, body = simulated.clean.numpy(), simulated.body.numpy() > 0.5
        images = result.denoised.values, best_gaussian(result.average.values, truth, body)
        counts = [false_spots(image, truth, body) for image in images]
        totals += counts
        print(f"{seed}  {counts[0]:4}  {counts[1]:8}", flush=True)
    print(f"all   {totals[0]:4}  {totals[1]:8}")
