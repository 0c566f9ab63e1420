"""Quality, time and memory of `mdpet denoise --mri`, beside filters and the paper's two methods.

    python benchmarks/mri.py CASE            # a folder with pet.nii.gz, t1.nii.gz and truth.npz
    python benchmarks/mri.py cortical        # or a simulated head: cortical, striatal or white
    python benchmarks/mri.py --heads 9       # the default alone, on many simulated heads

The filters' settings and the paper's stopping step are the best for PSNR, chosen with the truth in hand.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mdpet_cli.denoising.mri import denoise_with_mri, paper
from mdpet_cli.denoising.mri.alignment import find_motion, rigid
from mdpet_cli.denoising.mri.subject import Mri, Pet, covered_part
from mdpet_cli.devices import flushed_denormals
from mdpet_cli.formats.nifti import write_nifti
from mdpet_cli.formats.read import read_volume
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.warp import resample
from mdpet_cli.simulation.head import TRACERS, Head, simulate_head


def read_case(folder: Path) -> Head:
    truth = np.load(folder / "truth.npz")
    clean, plain = (truth[name] * float(truth["clean_step"]) for name in ("clean", "without_lesions"))
    pet, t1 = read_volume(folder / "pet.nii.gz"), read_volume(folder / "t1.nii.gz")
    return Head(pet, t1, clean, plain, truth["brain"], truth["lesions"])


def show(head: Head, name: str, image: np.ndarray) -> None:
    score = head.score(image)
    kept = ", ".join(f"{share:.3f}" for share in score.contrast_kept)
    false = ", ".join(f"{change:+.1%}" for change in score.false_change)
    print(f"| {name} | {score.psnr:.2f} | {score.bias:+.1%} | {kept} | {false} |", flush=True)


def best(head: Head, images: Iterable[np.ndarray]) -> np.ndarray:
    return max(images, key=head.psnr)


def best_gaussian(head: Head) -> np.ndarray:
    sigmas = (sigma_mm / np.array(head.pet.grid.spacing_mm) for sigma_mm in np.arange(1, 4.1, 0.2))
    return best(head, (ndimage.gaussian_filter(head.pet.values, sigma) for sigma in sigmas))


def best_non_local_means(head: Head) -> np.ndarray:
    from skimage.restoration import denoise_nl_means

    noise = float(np.std((head.pet.values - head.clean)[head.brain]))
    settings = (0, 1.1), (0.6, 0.25), (0.6, 0.4), (0.9, 0.12), (0.9, 0.2)  # a light filter first, and the strength
    images = (denoise_nl_means(ndimage.gaussian_filter(head.pet.values, s), 3, 2, h * noise) for s, h in settings)
    return best(head, images)


def displaced(t1: Volume) -> Grid:
    """The T1's grid, shifted by 5 mm and turned by 3 degrees, both obliquely."""
    turn = Rotation.from_rotvec(np.array([2, -1, 2]), degrees=True).as_matrix()
    return Grid(t1.grid.shape, rigid(turn, np.array([2, 2, -1]) * 5 / 3, t1.grid.corners_mm.mean(0)) @ t1.grid.affine)


def denoised(head: Head, t1: Volume, **options: object) -> np.ndarray:
    study = GatedStudy(head.pet.values[None], head.pet.grid)
    return denoise_with_mri(study, t1, device="cpu", **options).denoised.values


@flushed_denormals()
def paper_at_its_best(head: Head, steps: int) -> tuple[np.ndarray, int, float]:
    """The best image, its step, and the seconds until then. Scoring is not timed."""
    start, scoring, top = time.perf_counter(), 0.0, (-np.inf, head.pet.values, 0, 0.0)
    pet, mri = Pet.of(head.pet, torch.device("cpu")), Mri.of(head.t1, torch.device("cpu"))
    mri = mri.moved(find_motion(pet, mri))
    mask, _ = covered_part(pet, mri)
    for step, output in enumerate(islice(paper.fit_unet(pet, mri, mask, paper.SSIM_WEIGHT, 0), steps), 1):
        now, image = time.perf_counter(), pet.restore(output, mask).values
        if (psnr := head.psnr(image)) > top[0]:
            top = psnr, image, step, now - start - scoring
        scoring += time.perf_counter() - now
    return top[1:]


def cnr_masks(head: Head) -> dict[str, Volume]:
    """The hot lesions, and white matter away from every edge."""
    t1 = resample(head.t1, head.pet.grid).values
    white = head.brain & (head.lesions == 0) & (t1 > 0.92 * np.quantile(t1[head.brain], 0.9))
    masks = {"roi": np.isin(head.lesions, (1, 2)), "background": ndimage.binary_erosion(white, iterations=2)}
    return {name: Volume(mask.astype(np.float32), head.pet.grid) for name, mask in masks.items()}


def run_command(head: Head) -> tuple[float, float]:
    """Seconds and peak gigabytes of the whole command, with its files and report."""
    with tempfile.TemporaryDirectory() as name:
        pet, t1, out = Path(name, "pet.nii.gz"), Path(name, "t1.nii.gz"), Path(name, "out")
        write_nifti(pet, head.pet)
        write_nifti(t1, head.t1)
        start = time.perf_counter()
        arguments = ["denoise", pet, "--mri", t1, "-o", out, "--device", "cpu", "--quiet"]
        subprocess.run([sys.executable, "-m", "mdpet_cli", *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6


def compare(head: Head, steps: int) -> None:
    command_s, gigabytes = run_command(head)
    show(head, "Unfiltered", head.pet.values)
    show(head, "Best Gaussian", best_gaussian(head))
    show(head, "Best non-local means", best_non_local_means(head))
    show(head, "`cnr-stop`", denoised(head, head.t1, method="cnr-stop", iterations=steps, **cnr_masks(head)))
    image, step, paper_s = paper_at_its_best(head, steps)
    show(head, f"`paper`, at its best step ({step} of {steps})", image)
    start = time.perf_counter()
    image = denoised(head, head.t1)
    default_s = time.perf_counter() - start
    show(head, "Default", image)
    show(head, "Default, T1 displaced in its header", denoised(head, Volume(head.t1.values, displaced(head.t1))))
    resampled = Volume(resample(head.t1, displaced(head.t1)).values, head.t1.grid)
    show(head, "Default, T1 displaced by resampling", denoised(head, resampled))
    overhead_s = max(command_s - default_s, 0)
    print(f"\nDefault: {default_s:.1f} s; as a command {command_s:.1f} s and {gigabytes:.2f} GB.")
    print(f"`paper` to its best step: {paper_s:.1f} s, or {paper_s / default_s:.1f} times as long", end=" ")
    print(f"({(paper_s + overhead_s) / command_s:.1f} times with the command's start-up, files and report).")


def survey(n_heads: int) -> None:
    """Seeds from 100, none of which was used to choose the default."""
    for seed in range(100, 100 + n_heads):
        tracer = list(TRACERS)[seed % 3]
        counts, filter_mm, variation = [(4e6, 2, 0.05), (1.2e7, 5, 0.1), (1e8, 0, 0.2)][(seed - 100) // 3 % 3]
        head = simulate_head(seed, tracer=tracer, counts=counts, filter_mm=filter_mm, variation=variation)
        name = f"{tracer}, {counts / 1e6:.0f} million counts, {filter_mm} mm filter, {variation:.0%} variation"
        show(head, f"{name}: best Gaussian", best_gaussian(head))
        show(head, f"{name}: default", denoised(head, head.t1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", nargs="?", default="cortical")
    parser.add_argument("--steps", type=int, default=paper.STEPS, help="of the paper's two methods")
    parser.add_argument("--heads", type=int)
    options = parser.parse_args()
    print("| Method | PSNR dB | Brain bias | Contrast kept, PET-only | Change, MRI-only |\n|---|---|---|---|---|")
    if options.heads:
        survey(options.heads)
    elif options.case in TRACERS:
        compare(simulate_head(100, tracer=options.case), options.steps)
    else:
        compare(read_case(Path(options.case)), options.steps)
