"""Reconstruct list-mode from `mdpet simulate`, or a gate or thinned copy of it, in a second and without STIR.

    python phantom_osem.py SCAN.l.hdr IMAGE

Writes IMAGE.nii, in proportion to the counts. This is 2D OSEM after single-slice rebinning, with no corrections and the
phantom's geometry built in: it is for trying mdpet, and will not reconstruct a real scan.
"""

import sys

import nibabel
import numpy as np
from scipy import sparse

RINGS, RING_MM, VIEWS, BINS, RADIUS_MM = 64, 4.0625, 252, 344, 335
RING_DIFFERENCES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5)
MERGED_VIEWS, MERGED_BINS, SUBSETS, ITERATIONS = 4, 2, 7, 3
SIZE, PIXEL_MM = 76, 4.2
N_VIEWS, N_BINS = VIEWS // MERGED_VIEWS, BINS // MERGED_BINS


def read_sinograms(path: str) -> np.ndarray:
    """The prompts as (view, radial bin, slice). A PETLINK word that starts with the bits 01 holds a prompt's bin."""
    words = np.fromfile(path, "<u4")
    plane, view, radial = np.unravel_index(words[words >> 30 == 1] & 0x3FFFFFFF, (RINGS**2, VIEWS, BINS))
    slice_of_plane = np.concatenate([np.arange(RINGS - step) + step // 2 for step in RING_DIFFERENCES])
    cells = (view // MERGED_VIEWS * N_BINS + radial // MERGED_BINS) * RINGS + slice_of_plane[plane]
    counts = np.bincount(cells, minlength=N_VIEWS * N_BINS * RINGS).reshape(N_VIEWS, N_BINS, RINGS)
    return (counts / np.bincount(slice_of_plane)).astype(np.float32)


def projector(views: np.ndarray) -> sparse.csr_array:
    """Shares each pixel between the two nearest bins of each view."""
    x, y = ((np.indices((SIZE, SIZE)) - (SIZE - 1) / 2) * PIXEL_MM).reshape(2, -1)
    angle = (views[:, None] * MERGED_VIEWS + (MERGED_VIEWS - 1) / 2) * np.pi / VIEWS
    tilt = np.arcsin((x * np.cos(angle) + y * np.sin(angle)) / RADIUS_MM)
    place = (tilt * 2 * VIEWS / np.pi + BINS // 2 - (MERGED_BINS - 1) / 2) / MERGED_BINS
    row = place.astype(int) + np.arange(len(views))[:, None] * N_BINS
    weights = np.stack([1 - place % 1, place % 1]) / np.cos(tilt)
    where = np.stack([row, row + 1]).ravel(), np.resize(np.arange(SIZE**2), weights.size)
    return sparse.csr_array((weights.ravel(), where), (len(views) * N_BINS, SIZE**2), np.float32)


def main(header: str, output: str) -> None:
    sinograms, image = read_sinograms(header.removesuffix(".hdr")), np.ones((SIZE**2, RINGS), np.float32)
    subsets = [np.arange(first, N_VIEWS, SUBSETS) for first in range(SUBSETS)]
    for matrix, views in [(projector(views), views) for views in subsets] * ITERATIONS:
        ratio = sinograms[views].reshape(-1, RINGS) / (matrix @ image + 1e-9)
        image *= matrix.T @ ratio / matrix.sum(0)[:, None]
    affine = np.diag([-PIXEL_MM, -PIXEL_MM, -RING_MM, 1])
    affine[:3, 3] = (SIZE - 1) / 2 * PIXEL_MM, (SIZE - 1) / 2 * PIXEL_MM, (RINGS - 1.5) / 2 * RING_MM
    nibabel.save(nibabel.Nifti1Image(image.reshape(SIZE, SIZE, RINGS), affine), f"{output}.nii")


if __name__ == "__main__":
    main(*sys.argv[1:])
