"""A picture of several versions of one image, side by side."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def save_comparison(path: Path, images: dict[str, np.ndarray], row: int, top: float) -> None:
    """The coronal slice at `row` above a maximum intensity projection, for axial images of cubic voxels."""
    figure = Figure(figsize=(2.9 * len(images), 3.9), layout="constrained")
    axes = figure.subplots(2, len(images))
    for (title, image), (upper, lower) in zip(images.items(), axes.T, strict=True):
        upper.set_title(title)
        for axis, plane, white in ((upper, image[:, row], top), (lower, image.max(1), 1.8 * top)):
            axis.imshow(plane, "gray_r", vmin=0, vmax=white, origin="lower", interpolation="hanning")
            axis.set(xticks=[], yticks=[])
    axes[0, 0].set_ylabel("Coronal")
    axes[1, 0].set_ylabel("MIP")
    figure.savefig(path, dpi=100)
