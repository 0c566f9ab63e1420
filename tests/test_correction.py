"""The shipped model, end to end, on simulated studies that it was not trained on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mdpet_cli.correction import correct_study, denoise_study
from mdpet_cli.denoising import apply
from mdpet_cli.errors import InputError
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.sampling import jacobian
from mdpet_cli.imaging.warp import field_on, jacobian_determinant, resample
from mdpet_cli.motion.estimate import MIN_JACOBIAN, unfold
from mdpet_cli.simulation.study import Protocol, simulate_study
from mdpet_cli.simulation.truth import as_gated_study, field_error_mm, score_image

PROTOCOL = Protocol((40, 64, 80), excursion_mm=16, counts_per_ml=2500, n_lesions=8, typical=True, artefacts=False)


def simulate(**changes):
    return simulate_study(7001, replace(PROTOCOL, **changes), torch.device("cpu"))


@pytest.fixture(scope="module")
def truth():
    return simulate()


@pytest.fixture(scope="module")
def study(truth):
    return as_gated_study(truth)


@pytest.fixture(scope="module")
def result(truth, study):
    return correct_study(study, reference_gate=truth.reference + 1, device="cpu")


def difference(a, b):
    return np.abs(a - b).sum() / np.abs(b).sum()


def assert_finds_the_motion(motion, truth, share=0.4):
    assert field_error_mm(motion, truth) < share * field_error_mm(
        replace(motion, vectors_mm=0 * motion.vectors_mm), truth
    )


def test_it_finds_the_motion_and_restores_lesion_uptake(truth, study, result):
    before, average, after = (
        score_image(image, truth) for image in (study.gates.mean(0), result.average.values, result.denoised.values)
    )
    assert result.motion.reference_gate == truth.reference + 1
    assert not result.motion.vectors_mm[truth.reference].any()
    assert_finds_the_motion(result.motion, truth)
    assert jacobian_determinant(result.motion).min() > 0
    assert average["lesion_recovery"] > max(before["lesion_recovery"] + 0.05, 0.88)
    assert 0.92 < after["lesion_recovery"] < 1.08
    assert after["psnr_db"] > average["psnr_db"] + 2 > before["psnr_db"] + 4
    assert abs(after["body_bias"]) < 0.01


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [2, 3, 4, 5, 0, 1], [5, 4, 3, 2, 1, 0]])
def test_end_expiration_is_found_in_rotated_and_reversed_gates(truth, study, order):
    motion = correct_study(replace(study, gates=study.gates[order]), denoise=False).motion
    height_mm = truth.fields_mm[:, 2, truth.fields_mm.norm(dim=1).amax(0) > 5].mean(1)
    assert height_mm[order[motion.reference_gate - 1]] > height_mm.max() - 1 > height_mm.min() + 5


@pytest.mark.parametrize("n_gates", [2, 24])
def test_few_and_many_gates(n_gates):
    truth = simulate(n_gates=n_gates, typical=n_gates > 2, shape=(32, 56, 72))
    motion = correct_study(as_gated_study(truth), reference_gate=truth.reference + 1, denoise=False).motion
    assert_finds_the_motion(motion, truth, share=0.6)


def test_gates_without_motion_are_not_moved():
    study = as_gated_study(simulate(excursion_mm=0))
    result = correct_study(study, denoise=False)
    assert not result.motion.vectors_mm.any()
    np.testing.assert_allclose(result.average.values, study.gates.mean(0), atol=1e-4)


def test_identical_gates_come_back_unchanged(study):
    image = study.gates[0]
    result = correct_study(replace(study, gates=np.stack([image] * 6)))
    assert not result.motion.vectors_mm.any()
    np.testing.assert_allclose(result.denoised.values, image, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_scale_the_output_and_nothing_else(study, result, factor):
    scaled = correct_study(
        replace(study, gates=study.gates * np.float32(factor)),
        reference_gate=result.motion.reference_gate,
        device="cpu",
    )
    assert difference(scaled.denoised.values / factor, result.denoised.values) < 0.003
    assert np.abs(scaled.motion.vectors_mm - result.motion.vectors_mm).mean() < 0.02


def test_flipped_and_permuted_storage_gives_the_same_answer(study, result):
    k, j, i = study.grid.shape
    affine = study.grid.affine @ np.array([[0, 0, -1, i - 1], [1, 0, 0, 0], [0, -1, 0, k - 1], [0, 0, 0, 1]])
    stored = GatedStudy(study.gates.transpose(0, 3, 1, 2)[:, ::-1, ::-1], Grid((i, k, j), affine))
    other = correct_study(stored, reference_gate=result.motion.reference_gate, device="cpu")
    assert difference(resample(other.denoised, study.grid).values, result.denoised.values) < 0.003
    assert np.abs(field_on(other.motion, study.grid, 0) - field_on(result.motion, study.grid, 0)).mean() < 0.02


def test_an_oblique_grid_gives_the_same_motion_in_patient_coordinates(truth, study):
    affine, shape = np.eye(4), (64, 112, 120)
    affine[:3, :3] = Rotation.from_euler("xz", [10, 35], degrees=True).as_matrix() * 3
    affine[:3, 3] = study.grid.corners_mm.mean(0) - affine[:3, :3] @ np.array(shape[::-1]) / 2
    grid = Grid(shape, affine)
    gates = np.stack([resample(Volume(gate, study.grid), grid).values for gate in study.gates])
    motion = correct_study(GatedStudy(gates, grid), reference_gate=truth.reference + 1, denoise=False).motion
    assert_finds_the_motion(motion, truth, share=0.5)


def test_negative_voxels_nan_outside_and_a_very_hot_bladder(truth, study):
    gates = study.gates + np.random.default_rng(0).normal(0, 0.1, study.gates.shape).astype(np.float32)
    bladder = np.zeros(study.grid.shape, np.float32)
    bladder[:3, 26:36, 35:45] = 1000
    gates += ndimage.gaussian_filter(bladder, 0.7)
    gates[:, :, :5, :5] = np.nan
    result = correct_study(replace(study, gates=gates), reference_gate=truth.reference + 1)
    assert np.array_equal(np.isnan(result.denoised.values), np.isnan(gates[0]))
    assert_finds_the_motion(result.motion, truth, share=0.6)
    away = np.s_[10:, 5:, 5:]
    assert result.denoised.values[away].sum() == pytest.approx(truth.clean.numpy()[away].sum(), rel=0.02)


def test_a_long_gate_counts_for_more(study):
    two = GatedStudy(study.gates[:2], study.grid, durations_s=(30, 10))
    np.testing.assert_allclose(denoise_study(two).average.values, 0.75 * two.gates[0] + 0.25 * two.gates[1], atol=1e-4)


def test_a_static_image_is_denoised_by_its_own_noise(truth, study):
    noisy, clean = study.gates[truth.reference], truth.clean.numpy()
    scores = score_image(denoise_study(GatedStudy(noisy[None], study.grid)).denoised.values, truth)
    assert scores["psnr_db"] > max(
        score_image(ndimage.gaussian_filter(noisy, s), truth)["psnr_db"] for s in (0.6, 0.9, 1.2)
    )
    untouched = score_image(denoise_study(GatedStudy(clean[None], study.grid)).denoised.values, truth)
    assert untouched["lesion_recovery"] == pytest.approx(1, abs=0.03)


def test_tiles_leave_no_seam(study, monkeypatch):
    tall = np.concatenate([study.gates, study.gates[:, ::-1]] * 2, 1)[:, :-1, 10:51, 20:61]
    tall = GatedStudy(tall, Grid.axial(tall.shape[1:], (4, 4, 4)))
    whole = denoise_study(tall).denoised.values
    monkeypatch.setattr(apply, "TILE_VOXELS", 1)
    per_slice = np.abs(denoise_study(tall).denoised.values - whole).sum((1, 2)) / whole.sum((1, 2))
    assert per_slice.max() < 0.002


def test_a_folding_field_is_mended_where_it_folds():
    fields = torch.zeros(1, 3, 30, 20, 20)
    fields[0, 2, 10, 10, 10], fields[0, 0, 26:] = 40, 1
    mended = unfold(fields, 8.0)
    assert jacobian(fields / 8).min() < 0 < MIN_JACOBIAN <= jacobian(mended / 8).min()
    torch.testing.assert_close(mended[:, :, 24:], fields[:, :, 24:])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda gates: gates[:1], {}, "single gate"),
        (lambda gates: gates, {"reference_gate": 7}, "from 1 to 6"),
        (lambda gates: gates, {"device": "cuda:99"}, "Use --device cpu"),
        (lambda gates: gates, {"device": "tpu"}, "not known"),
        (lambda gates: -np.abs(gates), {}, "no positive uptake"),
        (lambda gates: gates[:, :2], {}, "too thin"),
    ],
)
def test_what_cannot_be_corrected_is_refused(study, change, options, message):
    gates = change(study.gates)
    with pytest.raises(InputError, match=message):
        correct_study(GatedStudy(gates, Grid.axial(gates.shape[1:], (4, 4, 4))), **options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_agrees_with_the_cpu(study, result):
    other = correct_study(study, reference_gate=result.motion.reference_gate, device="cuda")
    assert np.linalg.norm(other.motion.vectors_mm - result.motion.vectors_mm, axis=1).mean() < 0.1
    assert difference(other.denoised.values, result.denoised.values) < 0.005
