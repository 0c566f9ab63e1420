import math
from dataclasses import replace

import pytest
import torch

from mdpet_cli.imaging.filters import blur
from mdpet_cli.imaging.sampling import jacobian, pull
from mdpet_cli.simulation.draws import Draws
from mdpet_cli.simulation.scanner import Scanner, projector
from mdpet_cli.simulation.study import Protocol, simulate_study

CPU = torch.device("cpu")
SMALL = Protocol(shape=(24, 32, 40), spacing_mm=(6, 6, 6), n_gates=4, typical=True, artefacts=False)


@pytest.mark.parametrize("timing_pixels", [0, 6])
def test_the_projector_keeps_counts_and_matches_its_adjoint(timing_pixels):
    matrices = projector(12, 16, timing_pixels, CPU)
    forward, backward = matrices.forward[3].to_dense(), matrices.backward[3].to_dense()
    assert torch.equal(forward, backward.T)
    torch.testing.assert_close(forward.sum(0), torch.full((12 * 16,), 8.0))


def test_a_uniform_disc_is_reconstructed_to_its_value_and_noise_falls_as_the_root_of_counts():
    y, x = torch.meshgrid(torch.arange(32) - 15.5, torch.arange(40) - 19.5, indexing="ij")
    disc = (torch.hypot(x, y) < 13).float().expand(8, -1, -1)
    scanner = Scanner(Draws(1, CPU), (4, 4, 4), disc)
    clean, noisy, quiet = scanner.scan(5 * disc.expand(3, -1, -1, -1), torch.tensor([math.inf, 1e6, 16e6])).numpy()[
        ..., 10:22, 14:26
    ]
    assert clean.mean() == pytest.approx(5, rel=0.02)
    assert noisy.mean() == pytest.approx(clean.mean(), rel=0.02)
    assert (noisy - clean).std() / (quiet - clean).std() == pytest.approx(4, rel=0.15)


def test_the_seed_fixes_the_study():
    first, again, other = (simulate_study(seed, SMALL, CPU).gates for seed in (5, 5, 6))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("seed", range(3))
def test_the_true_fields_align_the_gates_and_do_not_fold(seed):
    study = simulate_study(seed, replace(SMALL, excursion_mm=20, counts_per_ml=1e7), CPU)
    gates = blur(study.gates[:, None], 1.5)
    before, after = (
        (g - gates[study.reference])[..., 4:-4, :, :].abs().mean() for g in (gates, pull(gates, study.fields_mm / 6))
    )
    assert after < 0.5 * before
    assert study.fields_mm[study.reference].abs().max() < 1e-4
    assert jacobian(study.fields_mm / 12).min() > 0
