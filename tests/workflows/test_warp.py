import json

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from mdpet_cli.formats.nifti import write_field, write_nifti
from mdpet_cli.formats.read import read_study, read_volume
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.metrics import nmae


def test_gates_are_aligned_and_averaged(tmp_path, sliding, mdpet):
    assert "cubic" in mdpet("warp", *sliding.paths, "--fields", sliding.folder, "-o", tmp_path).stdout
    assert nmae(read_volume(tmp_path / "average.nii.gz").values, sliding.clean[0]) < 0.07
    np.testing.assert_allclose(read_volume(tmp_path / "gate-03.nii.gz").values[3:], sliding.study.gates[2, :-3], atol=1)


def test_itk_agrees_on_another_grid(tmp_path, sliding, mdpet):
    rng, affine = np.random.default_rng(0), np.diag([-3.0, 2.5, -3.5, 1])[:, [1, 2, 0, 3]]
    affine[:3, 3] = 110, 30, 120
    vectors = 60 * ndimage.gaussian_filter(rng.normal(size=(3, *sliding.study.grid.shape)), (0, 4, 4, 4))
    write_field(tmp_path / "field.nii.gz", vectors, sliding.study.grid)
    write_nifti(tmp_path / "a.nii", Volume(rng.random((24, 22, 26), np.float32), Grid((24, 22, 26), affine)))
    assert (
        mdpet("warp", tmp_path / "a.nii", "--fields", tmp_path / "field.nii.gz", "-o", tmp_path / "out").returncode == 0
    )
    field = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "field.nii.gz", sitk.sitkVectorFloat64))
    by_itk = sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(tmp_path / "a.nii"), field))
    inner = np.s_[3:-3, 3:-3, 3:-3]
    np.testing.assert_allclose(read_volume(tmp_path / "out/gate-01.nii.gz").values[inner], by_itk[inner], atol=1e-4)


def test_a_mask_stays_a_mask(tmp_path, sliding, mdpet):
    write_nifti(tmp_path / "mask.nii", Volume(np.uint8(sliding.clean[2] > 6000) * 7, sliding.study.grid))
    result = mdpet(
        "warp", tmp_path / "mask.nii", "--fields", sliding.folder, "--gate", 3, "-o", tmp_path / "out", "--json"
    )
    assert json.loads(result.stdout)["outputs"] == ["gate-03.nii.gz"]
    np.testing.assert_array_equal(read_volume(tmp_path / "out/gate-03.nii.gz").values, (sliding.clean[0] > 6000) * 7)


def test_an_attenuation_map_goes_to_each_gate_in_its_own_format(tmp_path, sliding, mdpet):
    keys = [("name of data file", "mu.v"), ("imagedata byte order", "LITTLEENDIAN"), ("number format", "float")]
    for axis, (size, step, first) in enumerate([(32, 4.5, 0), (28, 5, 0), (40, 4, -156)], 1):
        keys += [(f"matrix size [{axis}]", size), (f"scaling factor (mm/pixel) [{axis}]", step)]
        keys += [(f"first pixel offset (mm) [{axis}]", first)]
    lines = "".join(f"{key} := {value}\n" for key, value in keys)
    (tmp_path / "mu.hv").write_text(f"!INTERFILE :=\n{lines}number of bytes per pixel := 4\n")
    (sliding.clean[0, ::-1] * 1e-5).tofile(tmp_path / "mu.v")
    assert (
        mdpet("warp", tmp_path / "mu.hv", "--fields", sliding.folder, "--inverse", "-o", tmp_path / "out").returncode
        == 0
    )
    maps = read_study(list((tmp_path / "out").glob("*.hv"))).gates[:, ::-1]
    np.testing.assert_allclose(maps[:, :-3], sliding.clean[:, :-3] * 1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("n_images", "options", "words"),
    [(3, [], "3 images but 4 fields"), (1, ["--gate", 5], "out of range"), (4, ["--high-dose"], "no high-dose")],
)
def test_refusals(tmp_path, sliding, mdpet, n_images, options, words):
    assert (
        words
        in mdpet("warp", *sliding.paths[:n_images], "--fields", sliding.folder, "-o", tmp_path / "o", *options).stderr
    )
    assert not list(tmp_path.iterdir())


def test_an_image_from_elsewhere_is_refused(tmp_path, sliding, mdpet):
    write_nifti(tmp_path / "far.nii", Volume(sliding.clean[0], Grid((40, 28, 32), np.eye(4) + 900 * np.eye(4, k=3))))
    assert (
        "does not overlap"
        in mdpet("warp", tmp_path / "far.nii", "--fields", sliding.folder, "-o", tmp_path / "o").stderr
    )
