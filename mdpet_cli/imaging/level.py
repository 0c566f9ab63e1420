"""Where the body is in an image, and how bright its ordinary tissue is."""

import math

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import blur
from mdpet_cli.imaging.grid import Box, Spacing

SMOOTHING_MM = 8.0


def smoothed(image: Tensor, spacing_mm: Spacing) -> Tensor:
    """The image with its noise blurred away, for `tissue_level` and `body_box`."""
    return blur(image, [SMOOTHING_MM / step for step in spacing_mm]).clamp_min(0)


def tissue_level(smooth: Tensor) -> Tensor:
    """The geometric mean of the body's uptake. Neither the air around it nor a hot bladder moves it much."""
    root = smooth.sqrt().sqrt()
    level = (root.square().sum() / root.sum()) ** 4
    logarithm = smooth.clamp_min(torch.finfo(smooth.dtype).tiny).log()
    for _ in range(4):
        inside = smooth > level / 4
        level = ((logarithm * inside).sum() / inside.sum()).exp()
    return level


def body_box(smooth: Tensor, level: float, spacing_mm: Spacing) -> Box:
    """All slices, and the rows and columns that hold more than a trace of uptake, with a margin."""
    present = smooth.amax(0) > 0.03 * level

    def span(occupied: Tensor, step_mm: float) -> slice:
        first, last = occupied.nonzero()[[0, -1], 0].tolist()
        margin = math.ceil(SMOOTHING_MM / step_mm)
        return slice(max(first - margin, 0), last + 1 + margin)

    return slice(None), span(present.any(1), spacing_mm[1]), span(present.any(0), spacing_mm[2])
