import pytest
import torch

from mdpet_cli.motion.regression import N_CONTROLS, refit

SHAPE = (12, 14, 16)
MOVING, SMOOTH_WIDEST, FOLLOW_WIDEST = slice(9, 12), slice(36, 39), slice(42, 45)


def controls(share):
    values = torch.zeros(1, N_CONTROLS, *SHAPE)
    values[:, MOVING], values[:, share] = 10, 1
    return values


def test_evidence_from_a_few_cells_moves_all_their_surroundings():
    modes, stiffness = torch.full((1, 3, 3, *SHAPE), 4.0), torch.zeros(1, 1, 3, *SHAPE)
    stiffness[..., ::2, ::2, ::2] = 10
    fitted = refit(modes, (1.5 * stiffness).expand_as(modes), stiffness, controls(FOLLOW_WIDEST))
    assert (fitted - modes).numpy() == pytest.approx(1.5, rel=0.1)


def test_smoothing_removes_blotches_and_keeps_the_edge_of_a_still_organ():
    truth = torch.zeros(1, 3, 3, *SHAPE)
    truth[..., :8] = 8
    modes = truth * (1 + 0.1 * torch.randn(truth.shape, generator=torch.Generator().manual_seed(0)))
    fitted = refit(modes, torch.zeros_like(modes), torch.zeros(1, 1, 3, *SHAPE), controls(SMOOTH_WIDEST))
    assert fitted[..., :7].std() < 0.3 * modes[..., :7].std()
    assert fitted[..., :7].mean() == pytest.approx(8, rel=0.15)
    assert fitted[..., 10:].abs().max() < 1
