import pytest
import torch

from mdpet_cli.correction import correct_study
from mdpet_cli.networks.paper import Discriminator, PaperModel
from mdpet_cli.networks.weights import load_weights
from mdpet_cli.training import paper_losses as losses
from mdpet_cli.training.cohort import Paired, as_batch
from mdpet_cli.training.high_dose import hot_spot_labels
from mdpet_cli.training.recipe import LossWeights, Stage

CPU = torch.device("cpu")


def test_the_reference_counts_once_in_every_pair():
    errors = torch.tensor([1.0, 2, 3, 4]).view(1, 4, 1, 1, 1).expand(1, 4, 2, 2, 2)
    assert losses.pyramid_loss(errors, errors * 0, torch.tensor([1])) == (4 + 1) + (4 + 9) + (4 + 16)


def test_the_true_field_makes_the_gates_alike(make_study):
    high_dose = torch.from_numpy(make_study(0, shifts=(2, 0)).high_dose)[None]
    fields, reference = torch.zeros(1, 2, 3, 9, 10, 11), torch.tensor([1])
    unaligned = (high_dose[0, 0] - high_dose[0, 1]).square().mean().item()
    assert losses.similarity_loss(high_dose, fields, reference) == pytest.approx(unaligned, rel=1e-4)
    fields[0, 0, 2] = 8
    assert losses.misalignment(high_dose, fields, reference)[:, :, :-2].abs().max() < 1e-3


@pytest.mark.parametrize("size", [4, 9])
def test_smoothness_is_a_mean_over_voxels_and_a_sum_over_gates(size):
    fields = torch.zeros(1, 3, 3, size, size, size)
    fields[0, :2, 0] = torch.arange(size) * 8 * 0.5
    assert losses.smoothness_loss(fields) == pytest.approx(2 * 0.5**2)


def test_each_player_moves_only_itself():
    torch.manual_seed(0)
    critic, real, made = Discriminator(), torch.rand(1, 1, 16, 16, 16), torch.rand(1, 1, 16, 16, 16).requires_grad_()
    fooling = losses.generator_loss(critic, made)
    assert fooling.item() == pytest.approx((critic(made) - 1).square().mean().item())
    fooling.backward()
    assert made.grad.any()
    assert all(parameter.grad is None for parameter in critic.parameters())
    made.grad = None
    telling = losses.discriminator_loss(critic, real, made)
    expected = (critic(real) - 1).square().mean() + critic(made).square().mean()
    assert telling.item() == pytest.approx(expected.item(), rel=1e-2)
    telling.backward()
    assert made.grad is None
    assert all(parameter.grad.any() for parameter in critic.parameters())


def test_the_total_has_the_published_weights_and_denoising_reaches_the_motion(make_study):
    model, batch = PaperModel(), as_batch(Paired(make_study(0), 2), CPU)
    terms = losses.paper_losses(model, Discriminator(), batch, Stage("both", 1, 1, (16, 16, 16)), LossWeights())
    total = 10 * terms["denoising"] + terms["adversarial"] + 5 * terms["registration"] + 0.2 * terms["pyramid"]
    assert (terms["loss"] - terms["discriminator"]).item() == pytest.approx(total.item())
    terms["denoising"].backward()
    assert model.motion.velocity.weight.grad.any()


@torch.no_grad()
def test_training_sees_the_average_that_correcting_makes(make_study):
    study = make_study(0, shape=(20, 20, 20))
    batch = as_batch(Paired(study, 2), CPU)
    fields = load_weights("paper", CPU).model.motion(batch.gates, batch.reference).fields
    seen = losses.aligned_mean(batch.gates, fields, batch.weights)[0, 0] * study.gates.sum() / batch.gates.sum()
    assert fields.abs().max() > 1
    assert seen.numpy() == pytest.approx(correct_study(study, reference_gate=2, model="paper").average.values, abs=0.02)


def test_hot_spots_are_numbered_by_contrast():
    image = torch.ones(24, 24, 24)
    assert not hot_spot_labels(image, image, (4, 4, 4)).any()
    image[4:7, 4:7, 4:7], image[15:18, 15:18, 15:18] = 3, 8
    labels = hot_spot_labels(image, torch.ones_like(image), (4, 4, 4))
    assert (labels[16, 16, 16], labels[5, 5, 5], labels[10, 10, 10], labels.max()) == (1, 2, 0, 2)
