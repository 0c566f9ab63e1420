import gzip
import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mdpet_cli.formats.nifti import FIELD_STEP_MM, read_field, write_field, write_nifti
from mdpet_cli.formats.read import read_image, read_study
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import Volume

AFFINE = np.diag([-4.0, -5.0, 3.0, 1.0])


def save(folder, gates, affine=AFFINE, name="gate{}.nii.gz"):
    paths = [folder / name.format(number + 1) for number in range(len(gates))]
    for path, gate in zip(paths, gates, strict=True):
        nib.save(nib.Nifti1Image(gate.T, affine), path)
    return paths


def test_gates_sort_as_numbers_in_any_order_or_from_their_folder(tmp_path, gates):
    twelve = np.stack([gates[0] + n for n in range(12)])
    paths = save(tmp_path, twelve)
    (tmp_path / "notes.txt").write_text("stray")
    save(tmp_path, gates[:1], name="mask.nii")
    for given_paths in (sorted(paths), paths[::-1], [tmp_path]):
        np.testing.assert_array_equal(read_study(given_paths).gates, twelve)


def test_a_folder_with_two_sets_is_not_guessed_at(tmp_path, gates, refusal):
    save(tmp_path, gates, name="low{}.nii")
    save(tmp_path, gates, name="high{}.nii")
    assert "several sets" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("kind", "name", "dtype"),
    [
        (nib.Nifti1Image, "a.nii", "<i2"),
        (nib.Nifti1Image, "a.NII.GZ", ">f8"),
        (nib.Nifti2Image, "a.nii.gz", "<u2"),
        (nib.Nifti1Pair, "a.hdr", "<f4"),
    ],
)
def test_4d_files_of_every_kind(tmp_path, gates, kind, name, dtype):
    image = kind(gates.T, AFFINE, kind.header_class(endianness=dtype[0]))
    image.set_data_dtype(dtype)
    nib.save(image, tmp_path / name)
    study = read_study([tmp_path / name])
    np.testing.assert_allclose(study.gates, gates, atol=0.2)
    assert study.grid.spacing_mm == (3, 5, 4)


def test_metres_become_millimetres(tmp_path, gates):
    image = nib.Nifti1Image(gates[0].T, np.diag([0.004, 0.005, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "a.nii")
    assert read_image(tmp_path / "a.nii").grid.spacing_mm == pytest.approx((3, 5, 4))


@given(
    st.sampled_from(list(itertools.permutations(range(3)))),
    st.tuples(*[st.sampled_from([-1, 1])] * 3),
    st.integers(0, 30),
)
def test_itk_puts_our_voxels_and_vectors_where_we_do(tmp_path_factory, order, signs, angle):
    folder, affine = tmp_path_factory.mktemp("itk"), np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", [angle, 10], degrees=True).as_matrix()[:, order] * signs * [2, 3, 4]
    affine[:3, 3] = 10, -20, 30
    grid, vectors = Grid((4, 5, 6), affine), np.random.default_rng(0).normal(0, 9, (3, 4, 5, 6)).astype(np.float32)
    write_nifti(folder / "a.nii.gz", Volume(vectors[0], grid, "Bq/ml"), suv_factor=2.5e-4)
    write_field(folder / "f.nii.gz", vectors, grid)
    image, field = sitk.ReadImage(folder / "a.nii.gz"), sitk.ReadImage(folder / "f.nii.gz")
    for written in (image, field):
        np.testing.assert_allclose(
            written.TransformIndexToPhysicalPoint((5, 2, 3)), grid.to_world([3, 2, 5]), atol=1e-3
        )
    assert image[5, 2, 3] == vectors[0, 3, 2, 5]
    np.testing.assert_allclose(np.moveaxis(sitk.GetArrayFromImage(field), -1, 0), vectors, atol=FIELD_STEP_MM / 2)
    np.testing.assert_allclose(read_field(folder / "f.nii.gz")[0], vectors, atol=FIELD_STEP_MM / 2)
    back = read_image(folder / "a.nii.gz")
    assert (back.grid.matches(grid, 1e-3), back.unit, back.suv_factor) == (True, "Bq/ml", 2.5e-4)


def test_negative_voxels_and_nan_outside_the_view_are_kept(tmp_path, gates):
    gates[:, :, 0] = gates[:, 0] = np.nan
    gates[:, 3, 1, 1] = -50
    np.testing.assert_array_equal(read_study(save(tmp_path, gates)).gates, gates)


@pytest.mark.parametrize(
    ("where", "value", "words"),
    [
        (np.s_[:], 0, "is empty"),
        (np.s_[:], np.nan, "is empty"),
        (np.s_[4, 5, 5], np.nan, "1 NaN voxel inside the body"),
        (np.s_[0, 5, 5], np.nan, "inside the body"),
        (np.s_[4], np.nan, "inside the body"),
        (np.s_[4, 5, 5], np.inf, "infinite"),
    ],
)
def test_bad_voxels_are_refused_by_file(tmp_path, gates, refusal, where, value, words):
    gates[1][where] = value
    message = refusal(*save(tmp_path, gates))
    assert words in message
    assert "gate2.nii.gz" in message


@pytest.mark.parametrize("name", ["gate{}.nii", "gate{}.nii.gz"])
@pytest.mark.parametrize("length", [0, 30, 200, 1000, -1])
def test_a_cut_off_file(tmp_path, gates, refusal, name, length):
    paths = save(tmp_path, gates, name=name)
    paths[2].write_bytes(paths[2].read_bytes()[:length])
    assert f"{paths[2]} is cut off" in refusal(*paths)


def test_different_grids(tmp_path, gates, refusal):
    paths = save(tmp_path, gates)
    save(tmp_path, gates[:1, :7])
    assert "different grids" in (message := refusal(*paths))
    assert "10 x 12 x 7" in message
    save(tmp_path, gates[:1], AFFINE + np.eye(4, k=3) * 2)
    assert "2.0 mm from" in refusal(*paths)


def test_limits(tmp_path, gates, refusal):
    header = nib.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    assert "claims 1 x (30000 x 30000 x 30000)" in refusal(tmp_path / "huge.nii.gz")
    assert "at most 24" in refusal(*save(tmp_path, [gates[0]] * 25))


def test_what_is_not_an_image(tmp_path, gates, refusal):
    write_field(tmp_path / "field.nii.gz", gates, Grid.axial(gates.shape[1:], (3, 5, 4)))
    (tmp_path / "notes.txt").write_text("text")
    (tmp_path / "empty").mkdir()
    assert "displacement field" in refusal(tmp_path / "field.nii.gz")
    assert "is not a NIfTI, DICOM" in refusal(tmp_path / "notes.txt")
    assert "holds no NIfTI, DICOM" in refusal(tmp_path / "empty")
    assert "does not exist" in refusal(tmp_path / "absent.nii")
