"""How far an image is from a reference, by the measures of the MDPET paper.

Each takes arrays of one shape and an optional boolean mask. Voxels that are NaN in either image are left out.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage

_SSIM_WINDOW = 7


def nmae(image: np.ndarray, reference: np.ndarray, mask: np.ndarray | None = None) -> float:
    """`sum |image - reference| / sum |reference|`."""
    where = _valid(image, reference, mask)
    error = np.abs(np.subtract(image, reference, dtype=np.float32)).sum(where=where, dtype=np.float64)
    return float(error / np.abs(reference).sum(where=where, dtype=np.float64))


def rmse(image: np.ndarray, reference: np.ndarray, mask: np.ndarray | None = None) -> float:
    """The root of the mean squared difference, in the images' unit."""
    difference = np.subtract(image, reference, dtype=np.float64)
    return math.sqrt(np.square(difference, out=difference).mean(where=_valid(image, reference, mask)))


def psnr(image: np.ndarray, reference: np.ndarray, mask: np.ndarray | None = None) -> float:
    """`20 log10(max reference / RMSE)` in dB. Infinite for equal images."""
    error = rmse(image, reference, mask)
    return 20 * math.log10(reference[_valid(image, reference, mask)].max() / error) if error else math.inf


def ssim(image: np.ndarray, reference: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Mean structural similarity (Wang et al. 2004) in uniform windows of 7 voxels a side that lie within the image.

    The dynamic range is the reference's maximum, as in `psnr`.
    """
    where = _valid(image, reference, mask)
    peak, finite = float(reference[where].max()), _valid(image, reference, None)
    window = min(_SSIM_WINDOW, (min(image.shape) - 1) | 1)
    if window < 3:
        return math.nan
    margin, unbiased = window // 2, window**image.ndim / (window**image.ndim - 1)
    inner = (slice(margin, -margin),) * image.ndim
    total, count = 0.0, 0
    for start in range(0, len(image) - 2 * margin, 64):  # slabs bound the memory
        slab = slice(start, start + 64 + 2 * margin)
        x, y = (np.where(finite[slab], values[slab] / peak, 0).astype(np.float32) for values in (image, reference))
        mx, my, squares, product = (ndimage.uniform_filter(v, window)[inner] for v in (x, y, x * x + y * y, x * y))
        power = mx * mx + my * my
        brightness = (2 * mx * my + 0.01**2) / (power + 0.01**2)
        structure = (2 * unbiased * (product - mx * my) + 0.03**2) / (unbiased * (squares - power) + 0.03**2)
        total += float((brightness * structure).sum(where=where[slab][inner], dtype=np.float64))
        count += int(where[slab][inner].sum())
    return total / count if count else math.nan


def _valid(image: np.ndarray, reference: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    finite = np.isfinite(image) & np.isfinite(reference)
    return finite if mask is None else finite & mask
