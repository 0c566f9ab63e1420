"""Losses of the default model on simulations, where the true fields and lesions are known.

Each takes the logarithm of a study's error, so that a tenth less counts the same in a clean study as in a noisy one.
"""

import torch
from torch import Tensor

from mdpet_cli.denoising.network import Denoiser
from mdpet_cli.denoising.noise import Hints, Pooled, reference_nearness, smear_voxels
from mdpet_cli.imaging.filters import blur, halve, resize
from mdpet_cli.imaging.sampling import sample_cubic
from mdpet_cli.motion.network import MotionNet
from mdpet_cli.simulation.draws import Draws
from mdpet_cli.simulation.uptake import MAX_LESIONS
from mdpet_cli.training.batch import Batch


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """One number per study."""
    return (values * weight).flatten(1).mean(1) / (weight.flatten(1).mean(1) + 1e-9)


def motion_losses(network: MotionNet, batch: Batch) -> dict[str, Tensor]:
    """The error of the fields after every pass, most of all in lesions, and of the denoised template."""
    assert batch.fields_mm is not None
    assert batch.lesions is not None
    body, lesions = halve(batch.body), halve((batch.lesions > 0).float())
    reach = batch.fields_mm.norm(dim=2).amax(1, keepdim=True)
    still = body * (reach < 1)
    weight = body + 1.5 * still + 30 * lesions.sqrt() + 0.02
    passes = network(batch.gates[:, :, None], batch.reference)
    others = batch.gates.shape[1] - 1
    errors = [
        ((p.fields - batch.fields_mm).square().sum(2) + 0.003).sqrt().sum(1, keepdim=True) / others for p in passes
    ]
    fields = [(weighted_mean(error, weight) + 0.5).log().mean() for error in errors]
    brightness = (batch.body + 0.05) / (blur(batch.target, 3.0) + 0.3) ** 1.5
    template = (weighted_mean((passes[-1].template - batch.target).square(), brightness) + 1e-3).log().mean()
    last = errors[-1].detach()
    return {
        "loss": fields[-1] + sum(0.6**age * loss for age, loss in enumerate(fields[-2::-1], 1)) * 0.5 + 0.15 * template,
        "template": template,
        **{
            f"{name}_mm": (last * where).sum() / (where.sum() + 1e-6)
            for name, where in (("moving", body * (reach > 5)), ("still", still), ("lesion", lesions))
        },
    }


def denoiser_losses(network: Denoiser, batch: Batch, draws: list[Draws]) -> dict[str, Tensor]:
    """The squared error, that of each lesion's mean uptake, and that of the noise estimated from one image.

    Gates are aligned by the true fields plus errors like the motion network's. `draws` has one entry per study.
    """
    assert batch.fields_mm is not None
    assert batch.lesions is not None
    n_gates, shape, device = batch.gates.shape[1], batch.gates.shape[2:], batch.gates.device
    wrong = torch.stack([_field_error(fields, draw) for fields, draw in zip(batch.fields_mm, draws, strict=True)])
    shifts = (batch.fields_mm + wrong) / batch.spacing_mm.flip(1)[:, None, :, None, None, None]
    aligned = sample_cubic(batch.gates.flatten(0, 1)[:, None], resize(shifts.flatten(0, 1), shape))
    pooled = Pooled.of(aligned.view_as(batch.gates), batch.weights, reference_nearness(shifts))
    measured, estimated = pooled.sigma(), network.estimate_sigma(pooled.mean, batch.spacing_mm)
    body = halve(batch.body) + 0.05
    gauge = weighted_mean(((estimated + 1e-4) / (measured + 1e-4)).log().square().mean(1, keepdim=True), body).mean()

    static, emphasis = torch.tensor([(draw.chance(0.2), draw.uniform(0, 1)) for draw in draws], device=device).T
    counted = torch.lerp(torch.full_like(static, n_gates), torch.ones_like(static), static)
    static = static[:, None, None, None, None]
    sigma = torch.lerp(measured, estimated.detach(), static)
    hints = Hints(batch.spacing_mm, counted, sigma, pooled.focus * (1 - static), smear_voxels(shifts))
    error = network(pooled.mean, hints, emphasis) - batch.target

    weight = (batch.body + 0.05) / (resize(blur(halve(batch.target), 2.5), shape) + 0.5)
    labels = batch.lesions.flatten(1).long()
    members = (labels[:, None] == torch.arange(1, MAX_LESIONS + 1, device=device)[:, None]).float()
    size = members.sum(2).clamp_min(1)
    miss, lesion_weight, truth = (members @ torch.cat([error, weight, batch.target], 1).flatten(2).mT).unbind(2)
    # Small lesions count for more than their volume, because they are the ones that denoising flattens.
    litres = size * batch.spacing_mm.prod(1, keepdim=True) / 1e6
    uptake = ((miss / size).square() * lesion_weight * (0.003 / litres).sqrt().clamp_max(3)).sum(1) / weight.flatten(
        1
    ).sum(1)
    squared = weighted_mean(error.square() * (1 + (batch.lesions > 0)), weight)
    regional = weighted_mean(blur(halve(error), 2.5).square(), halve(weight))
    found = truth > 0
    return {
        "loss": (squared + regional + 60**emphasis * uptake + 1e-5).log().mean() / 2 + gauge,
        "gauge": gauge,
        "log_error": (squared + 1e-5).log().mean() / 2,
        "recovery": 1 + (miss / truth.clamp_min(1e-6) * found).sum() / found.sum().clamp_min(1),
    }


def _field_error(fields_mm: Tensor, draw: Draws) -> Tensor:
    """Smooth, and in proportion to how far each gate has moved."""
    moved = fields_mm.flatten(1).norm(dim=1)
    own, common = draw.normal(len(fields_mm), 3, 4, 5, 5), draw.normal(3, 4, 5, 5)
    share = (moved / (moved.max() + 1e-6))[:, None, None, None, None]
    return resize(common * share + 0.3 * own * (share > 0), fields_mm.shape[2:]) * draw.uniform(0, 1.0)
