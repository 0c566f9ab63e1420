import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy.spatial.transform import Rotation

from mdpet_cli.formats.nifti import read_field, write_nifti
from mdpet_cli.formats.read import read_study, read_volume
from mdpet_cli.imaging.grid import AxialView, Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.metrics import nmae
from mdpet_cli.imaging.warp import resample
from mdpet_cli.workflows.correct import correct_files
from mdpet_cli.workflows.export import ExportOptions


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def corrected(sliding, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corrected")
    correct_files(sliding.paths, folder, reference_gate=1, export=ExportOptions(aligned=True))
    return folder


def test_the_outputs_of_the_contract_are_the_same_every_time(tmp_path, sliding, corrected, mdpet):
    result = mdpet("correct", *sliding.paths[::-1], "-o", tmp_path, "--reference", 1, "--json")
    assert json.loads(result.stdout) == json.loads((tmp_path / "report.json").read_text())
    images = ["average.nii.gz", "denoised.nii.gz", *(f"fields/gate-0{n}.nii.gz" for n in range(1, 5))]
    written, earlier = files_in(tmp_path), files_in(corrected)
    assert sorted(written) == [*images, "report.html", "report.json"]
    assert all(written[name] == earlier[name] for name in images)
    denoised = read_volume(tmp_path / "denoised.nii.gz")
    assert (denoised.grid.matches(sliding.study.grid, 1e-3), denoised.unit) == (True, "Bq/ml")
    assert not read_field(tmp_path / "fields/gate-01.nii.gz")[0].any()


def test_itk_applying_our_field_gives_our_aligned_gate(sliding, corrected):
    field = sitk.ReadImage(corrected / "fields/gate-03.nii.gz", sitk.sitkVectorFloat64)
    by_itk = sitk.Resample(sitk.ReadImage(sliding.paths[2]), sitk.DisplacementFieldTransform(field), sitk.sitkBSpline)
    ours = read_volume(corrected / "aligned/gate-03.nii.gz").values
    assert nmae(ours[4:-4], sitk.GetArrayFromImage(by_itk)[4:-4]) < 0.04


@pytest.fixture
def correct_on(tmp_path, sliding):
    """Store the study on another grid and correct it. Gives the image and one field, back on the first grid."""

    def run(grid):
        for index in range(4):
            write_nifti(tmp_path / f"g{index}.nii", resample(sliding.study.volume(index), grid))
        correct_files([tmp_path], tmp_path / "out", reference_gate=1)
        vectors, _ = read_field(tmp_path / "out/fields/gate-03.nii.gz")
        found = (read_volume(tmp_path / "out/denoised.nii.gz"), Volume(vectors, grid))
        return [resample(volume, sliding.study.grid).values for volume in found]

    return run


@pytest.mark.parametrize(
    "view",
    [
        AxialView((0, 1, 2), (False, True, False)),
        AxialView((0, 1, 2), (True, False, True)),
        AxialView((2, 0, 1), (True, False, False)),
    ],
    ids=["flipped", "feet first", "permuted"],
)
def test_the_order_of_the_voxels_does_not_matter(sliding, corrected, correct_on, view):
    image, vectors = correct_on(view.grid(sliding.study.grid))
    assert nmae(image, read_volume(corrected / "denoised.nii.gz").values) < 0.002
    assert np.abs(vectors - read_field(corrected / "fields/gate-03.nii.gz")[0]).mean() < 0.05


def test_an_oblique_grid_gives_the_same_answer_up_to_its_interpolation(sliding, corrected, correct_on):
    grid, turn = sliding.study.grid, np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xz", [10, 20], degrees=True).as_matrix()
    turn[:3, 3] = (np.eye(3) - turn[:3, :3]) @ grid.corners_mm.mean(0)
    image, vectors = correct_on(replace(grid, affine=turn @ grid.affine))
    organs, lesion = sliding.clean[0] > 2500, sliding.clean[0] > 8000
    assert nmae(image, read_volume(corrected / "denoised.nii.gz").values, organs) < 0.05
    difference = vectors - read_field(corrected / "fields/gate-03.nii.gz")[0]
    assert np.linalg.norm(difference[:, lesion].mean(1)) < 1.5


def test_nan_outside_negative_voxels_and_a_very_hot_bladder(tmp_path, sliding, mdpet):
    gates = sliding.study.gates - 20
    gates[:, 4:7, 12:15, 20:23] = 3e6
    gates[:, :, :2, :2] = np.nan
    for index, gate in enumerate(gates):
        write_nifti(tmp_path / f"g{index}.nii", Volume(gate, sliding.study.grid))
    assert mdpet("correct", tmp_path, "-o", tmp_path / "out").returncode == 0
    denoised = read_volume(tmp_path / "out/denoised.nii.gz").values
    np.testing.assert_array_equal(np.isnan(denoised), np.isnan(gates[0]))
    assert denoised[13:17, 12:16, 10:14].mean() == pytest.approx(2980, rel=0.05)


def test_force_leaves_no_output_of_the_earlier_run(tmp_path, sliding, mdpet):
    (tmp_path / "mine.txt").write_text("keep")
    assert "not empty" in mdpet("correct", *sliding.paths, "-o", tmp_path).stderr
    assert mdpet("correct", *sliding.paths, "-o", tmp_path, "--force", "--no-denoise", "--aligned").returncode == 0
    assert "replace an input" in mdpet("denoise", tmp_path / "aligned", "-o", tmp_path, "--force").stderr
    assert mdpet("denoise", sliding.paths[0], "-o", tmp_path, "--force").returncode == 0
    assert sorted(files_in(tmp_path)) == ["denoised.nii.gz", "mine.txt", "report.html", "report.json"]


def test_force_spares_a_folder_of_the_users_that_has_one_of_our_names(tmp_path, sliding, mdpet):
    (tmp_path / "dicom").mkdir()
    (tmp_path / "dicom" / "IM0001").write_text("the only copy")
    arguments = ("denoise", sliding.paths[0], "-o", tmp_path, "--force", "--no-report")
    assert "did not write" in mdpet(*arguments, "--format", "dicom").stderr
    assert mdpet(*arguments).returncode == 0
    assert (tmp_path / "dicom" / "IM0001").exists()


@pytest.mark.parametrize(
    ("command", "n_gates", "options", "words"),
    [
        ("correct", 1, [], "is a single image"),
        ("correct", 4, ["--reference", 5], "reference"),
        ("correct", 4, ["--reference", 0], "reference"),
        ("correct", 4, ["--dicom-fields"], "needs DICOM input"),
        ("correct", 4, ["--device", f"cuda:{torch.cuda.device_count()}"], "--device cpu"),
        ("denoise", 1, ["--method", "paper"], "need --mri"),
    ],
)
def test_one_message_and_nothing_written(tmp_path, sliding, mdpet, command, n_gates, options, words):
    result = mdpet(command, *sliding.paths[:n_gates], "-o", tmp_path / "out", *options)
    assert (result.returncode, result.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert words in result.stderr


def test_a_tiny_study_still_gets_its_report(tmp_path, mdpet):
    for index in range(2):
        write_nifti(
            tmp_path / f"g{index}.nii", Volume(np.ones((4, 5, 6), np.float32), Grid.axial((4, 5, 6), (4, 4, 4)))
        )
    result = mdpet("correct", tmp_path, "-o", tmp_path / "out")
    assert "No spot stands out" in (tmp_path / "out/report.html").read_text(), result.stderr
    np.testing.assert_allclose(read_study([tmp_path / "out/denoised.nii.gz"]).gates, 1, rtol=0.01)
