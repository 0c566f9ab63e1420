"""A whole simulated gated study, with everything that no patient study has: true fields and noise-free images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import blur, resize
from mdpet_cli.imaging.grid import Shape, Spacing
from mdpet_cli.imaging.level import smoothed, tissue_level
from mdpet_cli.imaging.sampling import inverse_shift, sample, sample_cubic
from mdpet_cli.simulation.draws import Draws
from mdpet_cli.simulation.respiration import motion_patterns, time_courses
from mdpet_cli.simulation.scanner import Scanner
from mdpet_cli.simulation.torso import Torso
from mdpet_cli.simulation.uptake import MAX_LESIONS, paint_anatomy


@dataclass(frozen=True)
class Protocol:
    """What to simulate. Whatever is None is drawn at random."""

    shape: Shape = (56, 80, 96)
    """Even sizes, on an axial grid."""
    spacing_mm: Spacing = (4.0, 4.0, 4.0)
    n_gates: int = 6
    excursion_mm: float | None = None
    """Of the diaphragm."""
    counts_per_ml: float | None = None
    """True events in all gates together, per millilitre of body."""
    n_lesions: int | None = None
    typical: bool = False
    """Keep to phase gates from peak inspiration, near the diaphragm, with end-expiration as the reference."""
    artefacts: bool = True
    """Now and then add attenuation mismatch, errors of scale between gates, and gates of unequal duration."""
    high_dose_factor: float | None = None
    """Also reconstruct every gate from this many times the counts."""


@dataclass(frozen=True)
class SimulatedStudy:
    """Images are in units of the tissue level. All but the gates are in the reference gate's position."""

    gates: Tensor
    """`(n_gates, *shape)`"""
    clean: Tensor
    """The reference gate, reconstructed without noise."""
    fields_mm: Tensor
    """`(n_gates, 3, *shape / 2)`, LPS, from the reference into each gate."""
    body: Tensor
    lesions: Tensor
    """0, or a lesion's number."""
    weights: Tensor
    """Each gate's share of the counts."""
    reference: int
    """From 0."""
    spacing_mm: Spacing
    high_dose: Tensor | None


@torch.no_grad()
def simulate_study(seed: int | Sequence[int], protocol: Protocol, device: torch.device) -> SimulatedStudy:
    """Draw a patient, a tracer, a way of breathing and a scanner, and scan."""
    draw, spacing, n_gates = Draws(seed, device), protocol.spacing_mm, protocol.n_gates
    margin = 2 * round(10 / spacing[0])  # tissue moves into the field of view from beyond it
    shape = (protocol.shape[0] + 2 * margin, *protocol.shape[1:])
    torso = Torso(draw, [n * step for n, step in zip(shape, spacing, strict=True)], not protocol.typical)
    n_lesions = max(draw.integer(-1, MAX_LESIONS), 0) if protocol.n_lesions is None else protocol.n_lesions
    anatomy = paint_anatomy(torso, shape, n_lesions)
    scanner = Scanner(draw, spacing, anatomy.density[margin:-margin])

    excursion = protocol.excursion_mm
    if excursion is None:
        excursion = 0.0 if draw.chance(0.08) else draw.scalars.triangular(1, 14, 36)
    courses = time_courses(draw, n_gates, protocol.typical)
    at_rest = int(courses[..., 2].mean(0).argmin())
    reference = at_rest if protocol.typical or draw.chance(0.85) else draw.integer(0, n_gates - 1)
    patterns = motion_patterns(torso, [n // 2 for n in shape])
    voxel_mm = torch.tensor(spacing[::-1], device=device).view(3, 1, 1, 1)
    weights = torch.tensor(courses * -excursion, dtype=torch.float32, device=device)
    # Each moment's image is pulled from the one at rest. The offset keeps any gate from being sampled exactly.
    pulls = (weights @ patterns.flatten(1)).unflatten(2, patterns.shape[1:]) / voxel_mm
    pulls = pulls + draw.between(-0.5, 0.5, 3, 1, 1, 1)

    def in_view(shifts: Tensor) -> Tensor:
        return resize(shifts, shape)[..., margin:-margin, :, :]

    resolved = scanner.resolve(anatomy.activity)[None, None]
    activity = torch.stack([sample_cubic(resolved, in_view(pull), margin) for pull in pulls]).mean(0)[:, 0].clamp_min(0)
    pulls = pulls.mean(0)
    fields = inverse_shift(pulls / 2, pulls[reference] / 2, iterations=8) * 2 * voxel_mm
    layers = torch.stack([anatomy.body, anatomy.lesions])[None]
    body, lesions = sample(layers, in_view(pulls[reference, None]), "nearest", margin)[0]

    shares = torch.ones(n_gates, device=device)
    if protocol.artefacts:
        if draw.chance(0.2):  # one attenuation map for all gates: too low where tissue has moved into lung
            density = sample(anatomy.density[None, None], in_view(pulls), first_slice=margin)[:, 0]
            mismatch = density - density[draw.integer(0, n_gates - 1)]
            activity = activity * torch.exp(
                -draw.uniform(0.3, 1.1) * blur(mismatch, [0.5, 10 / spacing[1], 10 / spacing[2]])
            )
        if draw.chance(0.2):
            activity = activity * (1 + draw.uniform(0, 0.03) * draw.normal(n_gates, 1, 1, 1))
        if draw.chance(0.15):
            shares = (0.4 * draw.normal(n_gates)).exp()
    shares = shares / shares.sum()

    counts = shares * (protocol.counts_per_ml or _counts_per_ml(draw)) * (body.sum() + 100) * math.prod(spacing) / 1000
    sources, doses = [activity, activity[reference, None]], [counts, torch.full_like(counts[:1], math.inf)]
    if protocol.high_dose_factor:
        sources, doses = [*sources, activity], [*doses, counts * protocol.high_dose_factor]
    images = scanner.scan(torch.cat(sources) + 1e-4, torch.cat(doses))
    images = images / tissue_level(smoothed(images[:n_gates].mean(0), spacing))
    return SimulatedStudy(
        gates=images[:n_gates],
        clean=images[n_gates],
        fields_mm=fields[:, :, margin // 2 : -margin // 2],
        body=body,
        lesions=lesions,
        weights=shares,
        reference=reference,
        spacing_mm=spacing,
        high_dose=images[n_gates + 1 :] if protocol.high_dose_factor else None,
    )


def _counts_per_ml(draw: Draws) -> float:
    """Mostly low dose, where the networks matter most, but up to a long scan on a total-body scanner."""
    low, high = draw.scalars.choice(
        [(80, 450), (450, 2500), (2500, 20_000), (20_000, 500_000)], p=(0.14, 0.56, 0.2, 0.1)
    )
    return draw.log_uniform(low, high)
