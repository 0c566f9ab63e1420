"""The build of a random patient, which its uptake and its breathing both follow."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import resize
from mdpet_cli.simulation.draws import Draws


class Torso:
    """Body coordinates are L, P, S in mm, with S zero at the liver's dome and L and P zero on the body's axis."""

    def __init__(self, draw: Draws, extent_mm: Sequence[float], anywhere: bool) -> None:
        """The field of view is near the diaphragm, or with `anywhere` also from the thighs to the neck."""
        self.draw, self.extent_mm = draw, extent_mm
        self.half_width = draw.uniform(120, 190) if draw.chance(0.93) else draw.uniform(85, 120)
        self.half_depth = min(self.half_width * draw.uniform(0.6, 0.92), 150)
        self.squareness = draw.uniform(2.0, 2.9)
        self.fat = draw.uniform(3, 0.17 * self.half_width)
        self.wall = self.fat + draw.uniform(9, 24)
        self.spine_back = self.half_depth - self.fat * draw.uniform(0.5, 1) - draw.uniform(38, 62)
        self.waist = draw.around(0.1), draw.uniform(-0.1, 0.15)
        height = draw.uniform(-420, 230) if anywhere and draw.chance(0.15) else draw.uniform(-85, 35)
        reach = zip((self.half_width, self.half_depth), extent_mm[:0:-1], strict=True)
        self.centre = [*(draw.around(max(18, half - length / 2 + 15)) for half, length in reach), height]
        turned = draw.around(math.pi) if draw.chance(0.04) else draw.around(0.12)
        spin = torch.tensor([[0, -turned, draw.around(0.08)], [0, 0, draw.around(0.08)], [0, 0, 0]])
        self.rotation = torch.linalg.matrix_exp(spin - spin.T).to(draw.device)
        self.bend = draw.smooth(3, (12, 16, 16), extent_mm, 90) * draw.uniform(1.5, 7)

    def noise(self, shape: Sequence[int], scale_mm: float, channels: int = 1) -> Tensor:
        """A random smooth volume over the field of view."""
        return self.draw.smooth(channels, shape, self.extent_mm, scale_mm).squeeze(0)

    def coordinates(self, shape: Sequence[int]) -> Tensor:
        """The body coordinates of each voxel, `(3, *shape)`."""
        axes = [
            (torch.arange(n, device=self.draw.device) + 0.5 - n / 2) * length / n
            for n, length in zip(shape, self.extent_mm, strict=True)
        ]
        position = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1])
        position = (self.rotation @ position.flatten(1)).view_as(position) + resize(self.bend, shape)
        for component, offset in enumerate(self.centre):
            position[component] += offset
        return position

    def to_scanner(self, vectors: Tensor) -> Tensor:
        """Turn `(n, 3, ...)` vectors from body to scanner axes."""
        return (self.rotation.T @ vectors.flatten(2)).view_as(vectors)

    def depth(self, position: Tensor) -> Tensor:
        """Roughly the distance below the skin, in mm."""
        left, back, up = position
        rise = torch.tanh(up / 140)
        across = (left / (self.half_width * (1 + self.waist[1] * rise))).abs() ** self.squareness
        through = (back / (self.half_depth * (1 + self.waist[0] * rise))).abs() ** self.squareness
        return (1 - (across + through) ** (1 / self.squareness)) * (self.half_width + self.half_depth) / 2
