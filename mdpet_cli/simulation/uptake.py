"""Where a random tracer goes in a random patient. No scan is used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import FWHM_PER_SIGMA, blur
from mdpet_cli.simulation.draws import edge
from mdpet_cli.simulation.torso import Torso

MAX_LESIONS = 16

_ORGANS = ("lung", "blood", "liver", "spleen", "kidney", "pancreas", "bowel", "marrow", "myocardium")
_TRACERS = {
    # Ranges of uptake over muscle, in the order of _ORGANS; the myocardium's is over blood.
    "glucose": ((0.4, 1.1), (1.5, 3), (2, 4.5), (1.7, 3.8), (2.5, 9), (1.4, 3), (1.8, 8), (1.3, 5), (1, 8)),
    "prostate": ((0.4, 1.4), (2, 5), (6, 35), (6, 35), (20, 90), (2, 9), (5, 35), (1, 4), (1, 1.1)),
    "receptor": ((0.3, 1.2), (1, 3), (5, 25), (4, 50), (5, 35), (4, 40), (3, 14), (1, 8), (1, 3)),
    "anything": ((0.2, 3), (0.7, 6), (0.7, 14), (0.7, 14), (0.7, 25), (0.7, 14), (0.7, 10), (0.6, 8), (1, 10)),
}


@dataclass(frozen=True)
class Anatomy:
    """Volumes at rest, before the scanner's blur."""

    activity: Tensor
    density: Tensor
    """Over that of water."""
    body: Tensor
    lesions: Tensor
    """0, or a lesion's number."""


def paint_anatomy(torso: Torso, shape: Sequence[int], n_lesions: int) -> Anatomy:
    """A patient or, now and then, a phantom: a uniform tank with a cold insert."""
    draw = torso.draw
    spacing = [length / n for length, n in zip(torso.extent_mm, shape, strict=True)]
    position = torso.coordinates(shape)
    if draw.chance(0.04):
        body = edge(torso.depth(position), 3) * edge(position[2] - torso.centre[2] + draw.uniform(50, 200), 3)
        activity = density = body * edge(torch.hypot(position[0], position[1]) - draw.uniform(-10, 30), 3)
    else:
        activity, density, body = _patient(torso, position)
        softening = draw.uniform(0, 9) / FWHM_PER_SIGMA
        activity = blur(activity, [softening / step for step in spacing])
    activity, lesions = _add_lesions(torso, position, activity, body, n_lesions, min(spacing))
    return Anatomy(activity, density, body, lesions)


def _patient(torso: Torso, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    draw, shape, wall = torso.draw, position.shape[1:], torso.wall
    uniform, depth, (left, back, up) = draw.uniform, torso.depth(position), position
    width, thickness = torso.half_width - torso.fat, torso.half_depth - torso.fat
    tracer = draw.scalars.choice(list(_TRACERS), p=(0.5, 0.18, 0.12, 0.2))
    uptake = {organ: draw.log_uniform(*span) for organ, span in zip(_ORGANS, _TRACERS[tracer], strict=True)}
    crooked = position + torso.noise(shape, 35, 3) * uniform(1, 5)

    def blob(centre: Sequence[float], radii: Sequence[float], jitter: float = 12, lean: float = 0.0) -> Tensor:
        """The depth inside an irregular ellipsoid, in mm."""
        radii = [radius * uniform(0.75, 1.3) for radius in radii]
        x, y, z = (crooked[axis] - (centre[axis] + draw.around(jitter)) for axis in range(3))
        x = x + z * (lean + draw.around(0.2))
        return (1 - torch.hypot(torch.hypot(x / radii[0], y / radii[1]), z / radii[2])) * min(radii)

    def paint(mask: Tensor, value: Tensor | float) -> None:
        image.addcmul_(mask, value - image)

    def texture(scale_mm: float, low: float, high: float) -> Tensor:
        return torch.exp(torso.noise(shape, scale_mm) * uniform(low, high))

    from_spine = back - torso.spine_back
    cavity = edge(depth - wall, 5) * edge(torch.hypot(left, (from_spine - 16).clamp_max(0)) - uniform(30, 42), 5)
    image = torch.lerp(torch.full_like(depth, uniform(0.3, 0.9)), texture(30, 0.03, 0.25), edge(depth - torso.fat, 6))
    paint(edge(uniform(3, 8) - depth, 4), uniform(0.5, 1.3))
    paint(cavity, uniform(0.7, 1.9) * texture(25, 0.1, 0.45))
    loops = torch.hypot(*torso.noise(shape, uniform(35, 60), 2))
    paint(cavity * edge(uniform(0.15, 0.5) - loops, 0.25) * edge(-up - 55, 30), uptake["bowel"] * texture(50, 0.2, 0.6))

    liver = blob((-0.42 * width, -8, -55), (0.6 * width, 0.9 * thickness, 100), lean=-0.25)
    liver = torch.maximum(liver, blob((0.05 * width, -0.4 * thickness, -42), (0.45 * width, 30, 32)))
    paint(cavity * edge(liver, 4), uptake["liver"])
    paint(
        edge(blob((-0.3 * width, -0.3 * thickness, -100), (14, 22, 18)), 4), draw.log_uniform(0.4, 3 * uptake["liver"])
    )
    paint(cavity * edge(blob((0.65 * width, 0.42 * thickness, -62), (28, 44, 50)), 4), uptake["spleen"])
    stomach = blob((0.35 * width, -0.15 * thickness, -62), (36, 34, 42))
    paint(cavity * edge(stomach, 4), draw.log_uniform(1.2, 6))
    paint(edge(stomach - 9, 4), draw.log_uniform(0.2, 2))
    paint(cavity * edge(blob((15, 0, -115), (65, 14, 16)), 4), uptake["pancreas"])
    for side in (-1, 1):
        kidney = blob((side * 0.44 * width, torso.spine_back - 2, uniform(-160, -115)), (27, 28, 54), 9, side * 0.25)
        paint(edge(kidney + uniform(2, 10), 4) * cavity * edge(-liver, 4), uniform(0.5, 1.2))
        paint(edge(kidney, 4), uptake["kidney"] * texture(16, 0.02, 0.25))
        paint(edge(kidney - uniform(11, 17), 5), uptake["kidney"] * draw.log_uniform(0.25, 5))
    paint(edge(blob((0, -25, -370), (38, 34, 32)), 4), draw.log_uniform(5, 200))

    dome = crooked[2] + (left.abs() - 0.42 * width).square() * uniform(0.003, 0.008)
    dome = dome + (back + uniform(0, 25)).square() * uniform(0.003, 0.008) + edge(left, 60) * uniform(-5, 32)
    apex = edge(uniform(170, 230) - up - left.square() * 0.005, 10)
    lung = cavity * edge(dome, 5) * edge(left.abs() - uniform(10, 30), 8) * apex
    paint(lung, uptake["lung"] * texture(18, 0.08, 0.3) * torch.exp(back / thickness * uniform(0, 0.5)))
    heart = edge(blob((0.15 * width, -0.28 * thickness, 28), (56, 45, 45)), 4)
    paint(heart, uptake["blood"])
    ventricle = blob((0.27 * width, -0.32 * thickness, 22), (38, 38, 34), 6)
    muscle = uptake["blood"] * uptake["myocardium"] * texture(45, 0.05, 0.4) if draw.chance(0.7) else uptake["blood"]
    paint(edge(ventricle, 5) * edge(uniform(9, 16) - ventricle, 5), muscle)
    for sideways, forward, top in ((18, 28, 130), (-22, 38, 140), (-5, 75, 120)):
        vessel = uniform(9, 15) - torch.hypot(crooked[0] - sideways, crooked[1] - torso.spine_back + forward)
        paint(edge(vessel, 4) * edge(top - up, 10) * (edge(up - 30, 10) if forward > 50 else 1), uptake["blood"])

    discs = 1 - uniform(0.1, 0.6) * edge(torch.sin(up / uniform(3.6, 5.5)) - 0.4, 1.0)
    paint(edge(uniform(14, 23) - torch.hypot(left, from_spine), 4), uptake["marrow"] * discs)
    arch = edge(uniform(12, 22) - torch.hypot(left * 0.8, from_spine - 30), 4)
    paint(arch, (0.6 + uptake["marrow"] * uniform(0.1, 0.5)) * discs)
    in_wall = edge(5 - (depth - wall + 6).abs(), 3) * edge(up + uniform(90, 170) + 0.4 * back, 20)
    ribs = edge(torch.sin((up - uniform(0.2, 0.6) * back) / uniform(4, 5.5)) - 0.3, 0.8)
    paint(
        in_wall * torch.maximum(ribs, edge(14 - left.abs(), 4) * (back < 0)), 0.6 + uniform(0.2, 0.6) * uptake["marrow"]
    )
    for _ in range(draw.integer(-3, 4)):  # masses, effusions and other things that no atlas has
        centre = (draw.around(0.7 * width), draw.around(0.7 * thickness), torso.centre[2] + draw.around(100))
        mass = blob(centre, [uniform(14, 38)] * 3)
        paint(edge(mass, 4), draw.log_uniform(0.7, 25) * texture(20, 0.05, 0.3))
        if draw.chance(0.3):
            paint(edge(mass - uniform(8, 16), 6), uniform(0.5, 3))

    body = edge(depth, 3)
    if draw.chance(0.3):
        arms = torch.hypot(left.abs() - torso.half_width - uniform(25, 50), back - uniform(0, 50))
        body = torch.maximum(body, edge(uniform(33, 48) - arms, 3))
    image = image * texture(45, 0.02, 0.16) * texture(uniform(12, 22), 0.0, 0.12) * texture(uniform(6, 11), 0.0, 0.12)
    return image * body, body * (1 - 0.7 * lung * (1 - heart)), body


def _add_lesions(
    torso: Torso, position: Tensor, activity: Tensor, body: Tensor, count: int, voxel_mm: float
) -> tuple[Tensor, Tensor]:
    """Ellipsoids of 7 to 36 mm, from barely visible to very hot. Some replace the tissue and some add to it."""
    if not count:
        return activity, torch.zeros_like(activity)
    draw = torso.draw
    odds = (body * edge(torso.depth(position) - 12, 8) * activity.clamp(0.7, 2.5)).flatten() + 1e-9
    sites = (odds / -draw.between(1e-7, 1 - 1e-7, len(odds)).log()).topk(count).indices
    radius = draw.between(math.log(3.8), math.log(15), count, 1, 1).exp()
    radii = radius * (draw.normal(count, 3, 1) * draw.uniform(0, 0.2)).exp()
    flat = position.flatten(1)
    inside = (1 - ((flat - flat[:, sites].T[..., None]) / radii).square().sum(1).sqrt()) * radius[:, 0]
    inside, nearest = inside.max(0)
    around = blur(activity, 6 / voxel_mm).flatten()[sites]
    tissue = torch.maximum(around, draw.between(0.8, 3, count))
    contrast = 1 + (math.log(3) + 0.65 * draw.normal(count)).exp()
    value = (tissue * contrast)[nearest].view_as(activity)
    if draw.chance(0.4):
        value = value * torch.exp(torso.noise(activity.shape, 12) * draw.uniform(0, 0.2))
    mask = edge(inside, voxel_mm * 0.8).view_as(activity)
    activity = activity + mask * (value - activity * draw.chance(0.5))
    return activity, ((nearest + 1) * (inside > 0)).view_as(activity).float()
