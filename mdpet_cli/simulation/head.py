"""Random heads with a T1 image, a low-count PET and its truth, for choosing and checking MRI-guided denoising.

The PET is drawn as Poisson counts and reconstructed slice by slice with OSEM. Uptake follows tissue only in part: it
also varies from region to region in ways that the T1 does not show.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from mdpet_cli.imaging.filters import FWHM_PER_SIGMA
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.metrics import psnr

AIR, FAT, MUSCLE, BONE, FLUID, GREY, WHITE, NUCLEI = range(8)
_T1 = (0.0, 1.35, 0.58, 0.12, 0.28, 0.7, 1.0, 0.78)
TRACERS = {
    "cortical": (0, 0.4, 0.6, 0.2, 0.05, 4.0, 1.0, 4.2),
    "striatal": (0, 0.4, 0.5, 0.3, 0.1, 1.6, 1.0, 7.0),
    "white": (0, 0.5, 0.4, 0.4, 0.05, 0.55, 1.0, 0.6),
}
"""Uptake of each tissue, relative to white matter. They imitate FDG, VAT and a negative amyloid scan."""
_EXTENT_MM = np.array([144, 208, 176])


@dataclass(frozen=True)
class Score:
    psnr: float
    bias: float
    """Of the brain's total."""
    contrast_kept: list[float]
    """In each lesion of the PET alone."""
    false_change: list[float]
    """In each lesion of the T1 alone."""


@dataclass(frozen=True, eq=False)
class Head:
    """The arrays are on the PET's grid."""

    pet: Volume
    t1: Volume
    clean: np.ndarray
    """The same reconstruction without noise."""
    without_lesions: np.ndarray
    brain: np.ndarray
    lesions: np.ndarray
    """1 and 2 are hot and 3 is cold, in the PET alone. 4 and 5 are in the T1 alone."""

    def psnr(self, image: np.ndarray) -> float:
        """Within the brain, against the brightest voxel there."""
        return psnr(image[self.brain], self.clean[self.brain])

    def score(self, image: np.ndarray) -> Score:
        found, true, plain = (
            ndimage.mean(values, self.lesions, range(1, 6)) for values in (image, self.clean, self.without_lesions)
        )
        bias = float(image[self.brain].sum() / self.clean[self.brain].sum() - 1)
        kept = (found - plain)[:3] / (true - plain)[:3]
        return Score(self.psnr(image), bias, kept.tolist(), (found / true - 1)[3:].tolist())


def simulate_head(
    seed: int = 0,
    *,
    tracer: str = "cortical",
    counts: float = 6e6,
    voxel_mm: float = 2.0,
    resolution_mm: float = 5.0,
    filter_mm: float = 0.0,
    variation: float = 0.1,
) -> Head:
    """One head, whose T1 has voxels of half the size of the PET's.

    `resolution_mm` and `filter_mm` are the FWHM of the scanner and of a filter after reconstruction. `variation` is the
    relative standard deviation of uptake within a tissue.
    """
    rng = np.random.default_rng(seed)
    shape, fine_mm = np.round(_EXTENT_MM / voxel_mm).astype(int), voxel_mm / 2
    z, y, x = np.meshgrid(
        *((np.arange(2 * n, dtype="f4") + 0.5 - n) * fine_mm for n in shape), indexing="ij", sparse=True
    )

    def field(scale_mm: float) -> np.ndarray:
        """Smooth noise of unit variance."""
        coarse = ndimage.gaussian_filter(
            rng.standard_normal(np.ceil(2 * _EXTENT_MM / scale_mm).astype(int).tolist()), 1.0
        )
        for axis, n in enumerate(2 * shape):
            stretch = ndimage.zoom(np.eye(coarse.shape[axis]), (n / coarse.shape[axis], 1), mode="nearest")
            coarse = np.moveaxis(np.tensordot(stretch.astype("f4"), coarse.astype("f4"), (1, axis)), 0, axis)
        return coarse / coarse.std()

    def inside(centre: np.ndarray | tuple[float, ...], radii: tuple[float, ...]) -> np.ndarray:
        """Roughly the depth in mm below an ellipsoid's surface."""
        squares = [((axis - float(c)) / r) ** 2 for axis, c, r in zip((z, y, np.abs(x)), centre, radii, strict=True)]
        return (1 - np.sqrt(squares[0] + squares[1] + squares[2])) * min(radii)

    depth = inside((0, 0, 0), (rng.uniform(54, 58), rng.uniform(76, 82), rng.uniform(61, 66))) + 1.5 * field(45)
    sulci = (np.abs(field(rng.uniform(9, 12))) < 0.16 * fine_mm) | (np.abs(x) < fine_mm)
    outside = (depth < 0) | (sulci & (depth < 17 + 4 * field(25)))
    tissue = np.digitize(depth, [-16, -12, -8, -3]).astype(np.uint8)
    tissue[~outside] = WHITE
    tissue[~outside & (ndimage.distance_transform_edt(~outside) * fine_mm < rng.uniform(2.8, 3.6))] = GREY
    wobble = field(15)
    tissue[(inside((-6, -4, 24), (10, 17, 6)) > wobble / 2) | (inside((4, -16, 13), (9, 13, 6)) > wobble / 2)] = NUCLEI
    tissue[inside((-6, 16, 8), (9, 13, 9)) > wobble / 2] = GREY
    tissue[inside((10, 4, 7), (7, 26, 5)) > wobble] = FLUID

    t1 = np.array(_T1, "f4")[tissue]
    plain = np.array(TRACERS[tracer], "f4")[tissue] * np.exp(variation * (0.9 * field(40) + 0.44 * field(12)))
    activity, lesions = plain.copy(), np.zeros(tissue.shape, np.uint8)
    room = ndimage.distance_transform_edt(tissue[::2, ::2, ::2] == WHITE) * voxel_mm
    free = np.ones_like(room, bool)
    for label, radius in (4, 6.0), (5, 4.5), (1, 4.0), (2, 6.0), (3, 10.0):
        allowed = (tissue == GREY)[::2, ::2, ::2] & (depth[::2, ::2, ::2] > 9) if label in (2, 3) else room > radius
        places = np.argwhere(allowed & free)
        k, j, i = 2 * places[rng.integers(len(places))]
        a, b, c = (np.exp(rng.uniform(-0.2, 0.2, 3)) / radius).tolist()
        offsets = z - z[k, 0, 0], y - y[0, j, 0], x - x[0, 0, i]
        ball = (a * offsets[0]) ** 2 + (b * offsets[1]) ** 2 + (c * offsets[2]) ** 2 < 1
        free &= (offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2)[::2, ::2, ::2] > 24**2
        lesions[ball] = label
        if label > 3:
            t1[ball] = rng.uniform(0.4, 0.8)
        elif label == 3:
            activity[ball] *= rng.uniform(0.3, 0.55)
        else:
            activity[ball] += rng.uniform(0.8, 1.2) * (7 if label == 1 else 4)

    t1 = ndimage.gaussian_filter(t1, 0.5 / fine_mm) * np.exp(0.04 * field(90))
    t1 = np.hypot(t1 + rng.normal(0, 0.03 / fine_mm, t1.shape), rng.normal(0, 0.03 / fine_mm, t1.shape))

    def halve(fine: np.ndarray) -> np.ndarray:
        return fine.reshape(shape[0], 2, shape[1], 2, shape[2], 2).mean((1, 3, 5), dtype="f4")

    seen = [ndimage.gaussian_filter(halve(a), resolution_mm / FWHM_PER_SIGMA / voxel_mm) for a in (activity, plain)]
    pet, clean, without = (
        1000 * ndimage.gaussian_filter(image, filter_mm / FWHM_PER_SIGMA / voxel_mm)
        for image in _scan(seen[0], seen[1], halve(tissue != AIR) * 0.0096 * voxel_mm, counts, rng)
    )
    grid = Grid.axial(pet.shape, (voxel_mm,) * 3)
    fine_affine = np.diag([fine_mm] * 3 + [1.0])
    fine_affine[:3, 3] = -fine_mm / 2
    return Head(
        Volume(pet, grid, "Bq/ml"),
        Volume(t1.astype("f4"), Grid(t1.shape, fine_affine)),
        clean,
        without,
        halve(depth > 0) > 0.5,
        sum((label * (halve(lesions == label) >= 0.5) for label in range(1, 6)), np.zeros_like(room, int)),
    )


def _scan(
    activity: np.ndarray, plain: np.ndarray, attenuation: np.ndarray, counts: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """OSEM, 3 iterations of 14 subsets: of `activity` with and without noise, and of `plain` without."""
    n_slices, n_rows, n_columns = activity.shape
    y, x = (np.indices((n_rows, n_columns)).reshape(2, -1).T - [n_rows / 2, n_columns / 2]).T
    n_bins = int(np.hypot(n_rows, n_columns)) + 4
    projectors = []
    for subset in np.arange(14) * 5 % 14:
        angles = (subset + 14 * np.arange(8)[:, None] + 0.5) * np.pi / 112
        low, share = np.divmod((x * np.cos(angles) + y * np.sin(angles) + n_bins * (np.arange(8)[:, None] + 0.5)), 1)
        rows, columns = np.append(low, low + 1).astype(int), np.tile(np.arange(x.size), 16)
        entries = np.append(1 - share, share).astype("f4"), (rows, columns)
        projectors.append(sparse.csr_array(entries, shape=(8 * n_bins, x.size)))

    def project(image: np.ndarray) -> np.ndarray:
        return np.stack([projector @ image.reshape(n_slices, -1).T for projector in projectors])

    sensitivity = np.exp(-project(attenuation)) * (1 - 0.8 * np.abs(np.linspace(-1, 1, n_slices, dtype="f4")))
    sensitivity *= counts / (sensitivity * project(activity)).sum()
    trues = sensitivity * project(activity)
    background = 0.3 * ndimage.gaussian_filter1d(trues, n_bins / 8, axis=1) + 1e-3
    images = []
    for data in rng.poisson(trues + background), trues + background, sensitivity * project(plain) + background:
        image = np.ones((x.size, n_slices), "f4")
        for _ in range(3):
            for projector, seen, extra, measured in zip(projectors, sensitivity, background, data, strict=True):
                ratio = measured.astype("f4") / (seen * (projector @ image) + extra)
                image *= (projector.T @ (seen * ratio)) / (projector.T @ seen)
        images.append(image.T.reshape(activity.shape))
    return images
