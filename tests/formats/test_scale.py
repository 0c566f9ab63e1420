import json

import nibabel as nib
import numpy as np
import pytest

from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.read import read_study

SHARES = np.array([0.2, 0.25, 0.45])


@pytest.fixture
def save(tmp_path, gates):
    def write(factors, folder=tmp_path):
        folder.mkdir(exist_ok=True)
        paths = [folder / f"gate-0{number}.nii" for number in (1, 2, 3)]
        for path, gate, factor in zip(paths, gates, np.broadcast_to(factors, 3), strict=True):
            nib.save(nib.Nifti1Image(gate.T * factor, np.eye(4)), path)
        return paths

    return write


def write_side_file(folder):
    rows = [
        {"gate": n, "file": f"gate-0{n}.l.hdr", "live_time_s": 600 * share, "share": share, "counts": 1000 * share}
        for n, share in enumerate(SHARES, 1)
    ]
    (folder / "gates.json").write_text(
        json.dumps({"format": "mdpet-gates", "version": 1, "dose_bq": 3e6, "gates": rows})
    )


def test_the_side_file_gives_shares_and_weights(tmp_path, gates, save):
    write_side_file(tmp_path)
    for paths in (save(SHARES), save(SHARES, tmp_path / "recon")):
        study = read_study(paths)
        np.testing.assert_allclose(study.gates, gates, rtol=1e-6)
        np.testing.assert_allclose(study.weights, SHARES / SHARES.sum())
        assert study.dose_bq == 3e6
    np.testing.assert_allclose(read_study(paths[1:]).gates, gates[1:], rtol=1e-6)


def test_a_share_is_applied_once(tmp_path, gates, save, mdpet, refusal):
    write_side_file(tmp_path)
    assert mdpet("import", *save(SHARES), "-o", tmp_path / "study.h5").returncode == 0
    np.testing.assert_allclose(read_study([tmp_path / "study.h5"]).gates, gates, rtol=1e-6)
    assert "must not be again" in refusal(tmp_path / "study.h5", gate_values="counts")


def test_gates_that_are_already_concentrations_are_not_divided(tmp_path, gates, save, refusal):
    write_side_file(tmp_path)
    assert "--gate-values concentration" in refusal(*save(1))
    np.testing.assert_array_equal(read_study(save(1), ReadOptions(gate_values="concentration")).gates, gates)


@pytest.mark.parametrize("factors", [1, SHARES / SHARES.sum()], ids=["concentrations", "counts"])
def test_durations_weigh_the_gates_and_explain_their_totals(gates, save, factors):
    study = read_study(save(factors), ReadOptions(durations_s=tuple(600 * SHARES)))
    np.testing.assert_allclose(study.gates, gates, rtol=1e-6)
    np.testing.assert_allclose(study.mean().values, np.average(gates, 0, SHARES), rtol=1e-5)


def test_totals_that_motion_explains_are_left_alone(gates, save):
    np.testing.assert_allclose(read_study(save([1, 0.92, 1])).gates[1], 0.92 * gates[1], rtol=1e-6)


def test_totals_that_nothing_explains(save, refusal):
    assert "--durations" in refusal(*save([1, 0.5, 1]))
    assert "more than motion explains" in refusal(*save([1, 0.5, 1]), durations_s=(10, 20, 10))
    assert "needs 3 positive numbers" in refusal(*save(1), durations_s=(10, 20))
    assert "--gate-values counts" in refusal(*save([0.9, 1, 1]), durations_s=(90, 100, 100))


def test_high_dose_partners_come_to_the_low_dose_scale(tmp_path, gates, save):
    study = read_study(save(0.015), high_dose=save(1, tmp_path / "high"))
    np.testing.assert_allclose(study.high_dose, study.gates, rtol=1e-5)
    assert study.patient_key == read_study(save(0.03), high_dose=[tmp_path / "high"]).patient_key


def test_header_durations_and_doses(tmp_path, gates, scanner):
    images = scanner.series_per_gate(gates * np.array([1, 0.5, 1])[:, None, None, None])
    for image in images[8:16]:
        image.ActualFrameDuration = 120000
        image.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose = 175e6
    scanner.save(tmp_path, images)
    study = read_study([tmp_path])
    np.testing.assert_allclose(study.gates, gates, atol=0.2)
    np.testing.assert_allclose(study.weights, [0.25, 0.5, 0.25])


def test_counts_weigh_gates_that_all_state_the_whole_scans_duration(tmp_path, gates, scanner):
    images = scanner.series(gates)
    for index, image in enumerate(images):
        image.PrimaryPromptsCountsAccumulated = (1000, 1000, 2000)[index // 8]
    scanner.save(tmp_path, images)
    study = read_study([tmp_path])
    np.testing.assert_allclose(study.gates, gates, atol=0.2)
    np.testing.assert_allclose(study.weights, [0.25, 0.25, 0.5])


def test_info_shows_the_totals_that_it_refuses(save, mdpet):
    result = mdpet("info", *save([1, 0.5, 1]), "--json")
    first, second, _ = (gate["sum"] for gate in json.loads(result.stdout)["gates"])
    assert (result.returncode, second / first) == (1, pytest.approx(0.5, abs=0.01))
    assert "--durations" in result.stderr
