"""The losses of the paper, Eq. 4 to 15. They need no true fields, only each gate's high-dose partner."""

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import resize
from mdpet_cli.imaging.sampling import pull, sample_cubic
from mdpet_cli.motion.evidence import VOXEL_MM
from mdpet_cli.networks.paper import Discriminator, PaperModel, compress
from mdpet_cli.training.batch import Batch
from mdpet_cli.training.recipe import LossWeights, Stage


def _sum_over_gates(squares: Tensor) -> Tensor:
    """The mean over voxels and studies of `(batch, gates, ...)`, summed over gates."""
    return squares.mean() * squares.shape[1]


def pyramid_loss(guesses: Tensor, high_dose: Tensor, reference: Tensor) -> Tensor:
    """Eq. 4 to 6, summed over the source gates. The reference is in every pair, so it counts once for each."""
    errors = (guesses - high_dose).square().flatten(2).mean(2)
    return (errors.sum(1) + (errors.shape[1] - 2) * errors.gather(1, reference[:, None])[:, 0]).mean()


def misalignment(high_dose: Tensor, fields_mm: Tensor, reference: Tensor) -> Tensor:
    """Each warped gate minus the reference gate, `(batch, gates, k, j, i)`."""
    warped = pull(high_dose.flatten(0, 1)[:, None], fields_mm.flatten(0, 1) / VOXEL_MM).view_as(high_dose)
    return warped - high_dose[torch.arange(len(high_dose), device=high_dose.device), reference][:, None]


def similarity_loss(high_dose: Tensor, fields_mm: Tensor, reference: Tensor) -> Tensor:
    """Eq. 8 and 9, summed over gates."""
    return _sum_over_gates(misalignment(high_dose, fields_mm, reference).square())


def roughness(fields_mm: Tensor) -> Tensor:
    """The mean of `‖∇T‖²` over voxels, `(batch, gates)`, for fields on the 8 mm grid."""
    slopes = [(fields_mm.diff(dim=axis) / (2 * VOXEL_MM)).square().sum(2).flatten(2).mean(2) for axis in (3, 4, 5)]
    return torch.stack(slopes).sum(0)


def smoothness_loss(fields_mm: Tensor) -> Tensor:
    """Eq. 10, summed over gates. It takes the mean over voxels, because their sum would freeze the field."""
    return _sum_over_gates(roughness(fields_mm))


def aligned_mean(gates: Tensor, fields_mm: Tensor, weights: Tensor) -> Tensor:
    """Eq. 2 and 11, with the warp that `correct_study` uses: `(batch, 1, k, j, i)`."""
    shifts = resize(fields_mm.flatten(0, 1) / VOXEL_MM, gates.shape[2:])
    aligned = sample_cubic(gates.flatten(0, 1)[:, None], shifts).view_as(gates)
    return (aligned * weights[..., None, None, None]).sum(1, keepdim=True)


def discriminator_loss(critic: Discriminator, high_dose: Tensor, denoised: Tensor) -> Tensor:
    """Eq. 14. It moves the discriminator alone."""
    real, made = critic(torch.cat([high_dose, denoised.detach()])).chunk(2)
    return (real - 1).square().mean() + made.square().mean()


def generator_loss(critic: Discriminator, denoised: Tensor) -> Tensor:
    """The generator's side of Eq. 14, `(D(G) - 1)²`. It leaves the discriminator alone."""
    frozen = {name: parameter.detach() for name, parameter in critic.named_parameters()}
    return (torch.func.functional_call(critic, frozen, denoised) - 1).square().mean()


def paper_losses(
    model: PaperModel, critic: Discriminator | None, batch: Batch, stage: Stage, weights: LossWeights
) -> dict[str, Tensor]:
    """Eq. 15 and its terms. Unless the stage trains the motion, the batch's one gate is the aligned mean already."""
    terms, average = {}, batch.gates
    if "motion" in stage.parts:
        assert batch.high_dose is not None
        high_dose, found = compress(batch.high_dose), model.motion(batch.gates, batch.reference, stage.coarse)
        if found.guesses is not None:
            terms["pyramid"] = pyramid_loss(found.guesses, high_dose, batch.reference)
        similarity = similarity_loss(high_dose, found.fields, batch.reference)
        terms["registration"] = similarity + weights.smoothness * smoothness_loss(found.fields)  # Eq. 7
        if "denoiser" in stage.parts:
            average = aligned_mean(batch.gates, found.fields, batch.weights)
    if "denoiser" in stage.parts:
        denoised = model.denoiser(average)
        terms["denoising"] = (denoised - batch.target).square().mean()  # Eq. 12 and 13
        if critic:
            terms["adversarial"] = generator_loss(critic, denoised)
    total = torch.stack([getattr(weights, name) * term for name, term in terms.items()]).sum()
    if critic:
        # No parameter gets a gradient from both sides, so one backward pass serves both players.
        terms["discriminator"] = discriminator_loss(critic, batch.target, denoised)
        total = total + terms["discriminator"]
    return {"loss": total} | terms
