import numpy as np
import pytest
import torch

from mdpet_cli.training.batch import Batch
from mdpet_cli.training.crops import CroppedBatches, crop
from mdpet_cli.training.recipe import Stage

CPU = torch.device("cpu")


def positions(shape, number=0):
    """A study whose three gates hold each voxel's own k, j and i."""
    gates = torch.from_numpy(np.indices(shape, np.float32))[None]
    one = gates[:, :1]
    return Batch(gates, one, one, torch.ones(1, 3), torch.tensor([number]), torch.ones(1, 3), high_dose=gates.clone())


def test_a_plain_crop_keeps_voxels_and_their_fields_together():
    study = positions((30, 40, 10))
    study = Batch(**vars(study) | {"fields_mm": study.gates[:, None, :, ::2, ::2, ::2]})
    for seed in range(5):
        cut = crop(study, Stage("denoiser", 1, 1, (16, 20, 16)), np.random.default_rng(seed), CPU)
        assert cut.gates.shape == (1, 3, 16, 20, 16)
        assert torch.equal(cut.fields_mm[:, 0] // 2, cut.gates[..., ::2, ::2, ::2] // 2)
        assert set(cut.gates[0, 2].unique().tolist()) == set(range(10))


def test_the_papers_augmentation_zooms_and_turns_about_the_body_axis():
    study, angles = positions((40, 200, 160)), []
    for seed in range(20):
        cut = crop(
            study, Stage("motion", 1, 1, (20, 20, 40), rotation_deg=30, zoom=1.25), np.random.default_rng(seed), CPU
        )
        assert torch.equal(cut.gates, cut.high_dose)
        if cut.gates[0, 1:].min() < 2 or cut.gates[0, 1].max() > 197 or cut.gates[0, 2].max() > 157:
            continue  # mirrored at an edge
        steps = torch.stack([cut.gates[0].diff(dim=axis).mean((1, 2, 3)) for axis in (1, 2, 3)])
        assert (steps @ steps.T).numpy() == pytest.approx(np.eye(3) / 1.25**2, abs=0.02)
        assert steps[0, 1:].abs().max() < 1e-3
        angles.append(np.degrees(np.arctan2(steps[2, 1].item(), steps[2, 2].item())))
    assert -30.5 < min(angles) < -15
    assert 15 < max(angles) < 30.5


def test_an_epoch_holds_every_study_and_processes_share_a_batch():
    stage = Stage("motion", 1, 1, (16, 16, 16), batch=2)
    batches = CroppedBatches(lambda index: positions((20, 20, 20), index), [3] * 6, stage, CPU)
    assert sorted(n for step in (3, 4, 5) for n in batches.batch(step, range(2)).reference.tolist()) == [*range(6)]
    assert torch.equal(batches.batch(7, range(2)).gates[1:], batches.batch(7, [1]).gates)
