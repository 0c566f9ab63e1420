import numpy as np
import pytest
import SimpleITK as sitk
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mdpet_cli.imaging import warp
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.filters import blur, halve
from mdpet_cli.imaging.grid import AxialView, Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.sampling import sample_cubic

SHAPE = (22, 18, 20)


def random_grid(seed, oblique):
    rng = np.random.default_rng(seed)
    axes = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    affine = np.eye(4)
    affine[:3, :3] = (Rotation.from_rotvec(rng.normal(0, 0.2, 3) * oblique).as_matrix() @ axes) * rng.uniform(2, 5, 3)
    affine[:3, 3] = rng.normal(0, 50, 3)
    return Grid(SHAPE, affine)


def smooth(seed, *shape):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2.5, axes=(-3, -2, -1))
    return (values / values.std()).astype(np.float32)


def in_itk(values, grid):
    image = sitk.GetImageFromArray(values.astype(np.float64))
    image.SetSpacing(grid.spacing_mm[::-1])
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm[::-1]).ravel().tolist())
    return image


@given(st.integers(0, 999), st.booleans())
def test_linear_warp_agrees_with_itk_from_a_field_on_another_grid(seed, oblique):
    grid = random_grid(seed, oblique)
    coarse = grid.covering(4, multiple=2).halved()
    image, motion = Volume(smooth(seed, *SHAPE), grid), MotionField(2 * smooth(seed, 1, 3, *coarse.shape), coarse, 1)
    transform = sitk.DisplacementFieldTransform(in_itk(np.moveaxis(motion.vectors_mm[0], 0, -1), coarse))
    expected = sitk.GetArrayFromImage(sitk.Resample(in_itk(image.values, grid), transform))
    inner = (slice(4, -4),) * 3
    np.testing.assert_allclose(warp.warp_volume(image, motion, 0, "linear").values[inner], expected[inner], atol=2e-3)


@given(st.integers(0, 999))
def test_the_axial_view_keeps_every_voxel_in_its_place(seed):
    grid, values = random_grid(seed, True), np.arange(np.prod(SHAPE)).reshape(SHAPE)
    view = AxialView.of(grid)
    turned, index = view.apply(values), (3, 5, 7)
    assert (np.diag(view.grid(grid).affine) > 0).all()
    stored_index = np.unravel_index(turned[index], SHAPE)
    np.testing.assert_allclose(view.grid(grid).to_world(index), grid.to_world(stored_index))
    assert np.array_equal(view.apply(torch.tensor(values)), turned)
    assert np.array_equal(view.undo(turned), values)


def test_cubic_is_cubic_convolution_half_way_between_voxels():
    image, shift = torch.tensor(smooth(0, 1, 1, *SHAPE)), torch.zeros(1, 3, *SHAPE)
    shift[:, :2] = 0.5
    plane = F.affine_grid(torch.tensor([[[1, 0, 1 / SHAPE[2]], [0, 1, 1 / SHAPE[1]]]]), [1, 1, *SHAPE[1:]], False)
    expected = F.grid_sample(image[0], plane, "bicubic", "border", False)
    torch.testing.assert_close(sample_cubic(image, shift)[0, ..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2])


def test_a_zero_field_changes_nothing_and_slabs_leave_no_seam(monkeypatch):
    grid = random_grid(1, True)
    image, vectors = Volume(smooth(1, *SHAPE), grid), 3 * smooth(2, 1, 3, *SHAPE)
    still = warp.warp_volume(image, MotionField(0 * vectors, grid, 1), 0)
    np.testing.assert_allclose(still.values, image.values, atol=1e-5)
    whole = warp.warp_volume(image, MotionField(vectors, grid, 1), 0)
    monkeypatch.setitem(warp._SLAB_VOXELS, "cpu", 1)
    np.testing.assert_allclose(
        warp.warp_volume(image, MotionField(vectors, grid, 1), 0).values, whole.values, atol=1e-5
    )


def test_inverse_and_jacobian_of_a_known_stretch():
    grid = random_grid(3, True)
    offsets = grid.to_world(np.moveaxis(np.indices(SHAPE), 0, -1)) - grid.corners_mm.mean(0)
    motion = MotionField(0.2 * np.moveaxis(offsets, -1, 0)[None].astype(np.float32), grid, 1)
    np.testing.assert_allclose(warp.jacobian_determinant(motion), 1.2**3, rtol=1e-4)
    np.testing.assert_allclose(warp.invert(motion).vectors_mm, -motion.vectors_mm / 1.2, atol=1e-3)


def test_blur_and_halve_agree_with_scipy_and_torch():
    image = torch.tensor(smooth(4, 30, 30, 30))
    expected = ndimage.gaussian_filter(image.numpy(), (1, 1.5, 2), truncate=6)
    assert blur(image, (1, 1.5, 2))[15, 15, 15] == pytest.approx(expected[15, 15, 15], abs=1e-4)
    torch.testing.assert_close(halve(image[1:]), F.avg_pool3d(image[None, 1:], 2, ceil_mode=True)[0])
