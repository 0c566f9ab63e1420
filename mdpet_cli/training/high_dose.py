"""How the default model learns from real studies, which have high-dose gates but no true fields or lesion masks."""

import torch
from scipy import ndimage
from torch import Tensor

from mdpet_cli.imaging.filters import blur
from mdpet_cli.imaging.grid import Spacing
from mdpet_cli.motion.network import MotionNet
from mdpet_cli.networks.paper import compress
from mdpet_cli.simulation.uptake import MAX_LESIONS
from mdpet_cli.training.batch import Batch
from mdpet_cli.training.paper_losses import misalignment, roughness
from mdpet_cli.training.supervised import weighted_mean


def registration_losses(network: MotionNet, batch: Batch) -> dict[str, Tensor]:
    """Eq. 7 after every pass. Even uptake says nothing of motion, so there the field is kept smooth and small."""
    assert batch.high_dose is not None
    high_dose = compress(blur(batch.high_dose, 0.8))  # or fields would be rewarded for interpolating noise away
    passes = network(batch.gates[:, :, None], batch.reference)
    total = high_dose.new_zeros(())
    for age, found in enumerate(reversed(passes)):
        similarity = misalignment(high_dose, found.fields, batch.reference).square().flatten(1).mean(1)
        length_mm = (found.fields.square().sum(2) + 0.003).sqrt().flatten(1).mean(1)
        error = (similarity + 0.02 * roughness(found.fields).mean(1) + 2e-5 * length_mm).log().mean()
        total = total + error * (0.5 * 0.6**age if age else 1)
    brightness = (batch.body + 0.05) / (blur(batch.target, 3.0).clamp_min(0) + 0.3) ** 1.5
    template = (weighted_mean((passes[-1].template - batch.target).square(), brightness) + 1e-3).log().mean()
    return {"loss": total + 0.15 * template, "template": template}


def hot_spot_labels(high_dose: Tensor, body: Tensor, spacing_mm: Spacing) -> Tensor:
    """Number the small regions of a volume that stand out most. The denoiser's loss guards them as it does lesions."""
    near, around = (blur(high_dose, [sigma_mm / step for step in spacing_mm]) for sigma_mm in (3.0, 14.0))
    contrast = (near / around.clamp_min(0.25) * body).cpu().numpy()
    regions, count = ndimage.label(contrast > 1.5)
    numbers = range(1, count + 1)
    strongest = torch.as_tensor(ndimage.maximum(contrast, regions, numbers) if count else []).argsort(descending=True)
    labels = torch.zeros(count + 1)
    labels[strongest[:MAX_LESIONS] + 1] = torch.arange(1.0, min(count, MAX_LESIONS) + 1)
    return labels[torch.from_numpy(regions).long()].to(high_dose.device)
