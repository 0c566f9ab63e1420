"""Random breathing: a few spatial patterns, each with its own course through the cycle."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.simulation.draws import Draws, edge
from mdpet_cli.simulation.torso import Torso

SAMPLES_PER_GATE = 3


def motion_patterns(torso: Torso, shape: Sequence[int]) -> Tensor:
    """How tissue moves per millimetre of breathing in: `(4, 3, *shape)`, LPS.

    The patterns are the right and left halves of the diaphragm, the chest wall, and a loop that makes the way out
    differ from the way in. Their outlines follow the anatomy only loosely, and the spine stays still.
    """
    draw, position = torso.draw, torso.coordinates(shape)
    uniform, (left, back, up) = draw.uniform, position
    across, through = left / torso.half_width, back / torso.half_depth
    loose = position + torso.noise(shape, 200, 3) * uniform(0, 7)
    sliding = draw.chance(0.2)
    behind = loose[1] - torso.spine_back - uniform(-5, 22)
    behind = behind.clamp_max(0) if draw.chance(0.5) else behind * uniform(0.6, 1)
    free = edge(torch.hypot(loose[0], behind) - uniform(28, 56), uniform(10, 18) if sliding else uniform(18, 50))
    wall = torso.wall + draw.around(3) if sliding else torso.wall * uniform(0.3, 1) + uniform(0, 22)
    inside = edge(torso.depth(position if sliding else loose) - wall, uniform(8, 14) if sliding else uniform(14, 55))
    inside = inside * free
    level = up + draw.around(20)
    along = edge(uniform(70, 200) - level, uniform(100, 240))
    along = along * (1 - uniform(0.3, 1) * edge(-level - uniform(110, 250), uniform(110, 260))) * edge(up + 340, 120)
    uneven = draw.around(0.3) * across + uniform(-0.15, 0.4) * through
    organs = inside * along * (1 + uneven + torso.noise(shape, uniform(50, 140)) * draw.log_uniform(0.015, 0.2))
    diaphragm = torch.stack(
        [(draw.around(0.1) + draw.around(0.1) * across) * organs, uniform(-0.35, 0.08) * organs, -organs]
    )
    diaphragm = diaphragm + torso.noise(shape, uniform(60, 160), 3) * organs * draw.log_uniform(0.01, 0.12)

    front = (
        edge(uniform(-25, 40) - back, uniform(100, 240)) if draw.chance(0.6) else ((0.6 - through) / 1.6).clamp(0, 1.2)
    )
    reach = (
        edge(uniform(130, 300) - up, 150)
        * edge(up + uniform(180, 360), 150)
        * (1 + draw.around(0.35) * torch.tanh(up / 100))
    )
    lift = uniform(0, 0.2) * front * (1 - inside) * draw.chance(0.5)
    widen = uniform(0, 0.2) * across.clamp(-1.1, 1.1) * (front if draw.chance(0.4) else 1)
    chest = torch.stack([widen, -uniform(0.02, 0.5) * front, lift]) * free * reach
    if draw.chance(0.4):  # arms, and air, stay where they are
        chest = chest * edge(torso.depth(position) + 30, 25)

    loop = (torso.noise(shape, uniform(100, 250), 3) * uniform(0, 0.05) + draw.normal(3, 1, 1, 1) * 0.05) * organs
    on_left = edge(left - draw.around(20), uniform(30, 120))
    return torso.to_scanner(torch.stack([diaphragm * (1 - on_left), diaphragm * on_left, chest, loop]))


def time_courses(draw: Draws, n_gates: int, by_phase_only: bool) -> np.ndarray:
    """The weight of each pattern at a few moments within each gate: `(SAMPLES_PER_GATE, n_gates, 4)`.

    Gates are by phase or by amplitude, in either direction, and may start anywhere in the cycle.
    """
    skew, sharpness = draw.uniform(0.8, 1.35), draw.uniform(1.6, 5)

    def depth(phase: np.ndarray) -> np.ndarray:
        return np.abs(np.cos(math.pi * (phase % 1) ** skew)) ** sharpness

    odd_side = draw.chance(0.3)
    gains, lags = np.ones(3), np.array([0, draw.around(0.015), draw.around(0.1) * draw.chance(0.6)])
    if odd_side:
        side = draw.integer(0, 1)
        gains[side], lags[side] = draw.uniform(-0.7, 0.8), draw.around(0.25)

    def courses(phase: np.ndarray) -> np.ndarray:
        return np.stack(
            [*(g * depth(phase - lag) for g, lag in zip(gains, lags, strict=True)), np.sin(2 * math.pi * phase)], -1
        )

    moments = (np.arange(n_gates) + (np.arange(SAMPLES_PER_GATE)[:, None] + 0.5) / SAMPLES_PER_GATE) / n_gates
    if by_phase_only:
        return courses(moments)
    if draw.chance(0.2):
        phase = np.arccos(moments ** (draw.uniform(1, 2.4) / sharpness)) / math.pi
        weights = (courses(phase) + courses(1 - phase)) / 2
    else:
        start = draw.uniform(0, 1) if draw.chance(0.6) else -0.5 / n_gates * draw.chance(0.5)
        weights = courses(moments + start)
        # No two breaths are equally deep, which adds to the blur within a gate.
        weights = weights * (1 + draw.uniform(0, 0.2) * draw.scalars.permuted([-1, 0, 1])[:, None, None])
    weights = weights * (1 + draw.uniform(0, 0.06) * draw.scalars.standard_normal((n_gates, 1)))
    return weights[:, ::-1].copy() if draw.chance(0.4) else weights
