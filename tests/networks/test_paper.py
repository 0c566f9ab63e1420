import numpy as np
import pytest
import torch
from scipy.linalg import expm

from mdpet_cli.correction import correct_study
from mdpet_cli.devices import flushed_denormals
from mdpet_cli.networks.paper import PaperModel, integrate
from mdpet_cli.networks.weights import load_weights
from mdpet_cli.simulation.study import Protocol, simulate_study
from mdpet_cli.simulation.truth import as_gated_study, field_error_mm, score_image

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def truth():
    protocol = Protocol((32, 40, 48), excursion_mm=18, counts_per_ml=2500, typical=True, artefacts=False)
    with flushed_denormals():
        return simulate_study(7002, protocol, CPU)


def test_integrating_a_linear_velocity_gives_the_matrix_exponential():
    matrix = np.array([[0.05, -0.2, 0], [0.2, 0, 0.1], [0, 0, -0.15]])
    position = (np.indices((21, 21, 21)) - 10)[::-1]
    shift = integrate(torch.tensor(np.tensordot(matrix, position, 1), dtype=torch.float32)[None])[0].numpy()
    expected = np.tensordot(expm(matrix) - np.eye(3), position, 1)
    assert shift[:, 6:15, 6:15, 6:15] == pytest.approx(expected[:, 6:15, 6:15, 6:15], abs=0.005)


@pytest.mark.parametrize("lstm", [True, False])
@torch.no_grad()
def test_only_the_lstm_lets_gates_inform_each_other(lstm):
    torch.manual_seed(0)
    network, gates, reference = PaperModel(lstm).motion, torch.rand(1, 4, 10, 18, 14), torch.tensor([1])
    network.velocity.weight.normal_(0, 0.1)
    before = network(gates, reference).fields
    gates[:, 2] *= 3
    moved = (network(gates, reference).fields != before).flatten(2).any(2)[0]
    assert moved.tolist() == [lstm, False, True, lstm]
    assert not before[:, 1].any()


@torch.no_grad()
def test_the_coarse_network_finds_the_same_motion(truth):
    network, reference = load_weights("paper", CPU).model.motion, torch.tensor([truth.reference])
    full, coarse = (network(truth.gates[None], reference, coarse).fields for coarse in (False, True))
    assert torch.cosine_similarity(coarse.flatten(), full.flatten(), 0) > 0.9


def test_the_shipped_weights_align_and_denoise(truth):
    study = as_gated_study(truth)
    found = correct_study(study, model="paper")
    assert abs(found.motion.reference_gate - 1 - truth.reference) <= 1
    found = correct_study(study, reference_gate=truth.reference + 1, model="paper")
    error_mm = field_error_mm(found.motion, truth)
    found.motion.vectors_mm[:] = 0
    assert error_mm < 0.8 * field_error_mm(found.motion, truth)
    plain, average, denoised = (score_image(v.values, truth) for v in (study.mean(), found.average, found.denoised))
    assert plain["psnr_db"] < average["psnr_db"] < denoised["psnr_db"]
    assert abs(denoised["body_bias"]) < 0.03
    assert load_weights("paper", CPU).facts["trained_on"] == "simulations"
