import math

import numpy as np
import pytest

from mdpet_cli.imaging.metrics import nmae, psnr, rmse, ssim


def test_known_answers_inside_a_mask_and_around_nan():
    reference, image = np.array([10.0, 2, 4, 4, 7]), np.array([11.0, 1, 5, np.nan, 99])
    mask = np.array([True, True, True, True, False])
    assert nmae(image, reference, mask) == pytest.approx(3 / 16)
    assert rmse(image, reference, mask) == pytest.approx(1)
    assert psnr(image, reference, mask) == pytest.approx(20)
    assert psnr(reference, reference) == math.inf


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_ssim_is_that_of_scikit_image(scale):
    rng = np.random.default_rng(0)
    reference = rng.random((80, 9, 10)) * np.linspace(0, 1, 80)[:, None, None]
    image = reference + rng.normal(0, 0.1, reference.shape)
    # skimage.metrics.structural_similarity(image, reference, data_range=reference.max())
    assert ssim(scale * image, scale * reference) == pytest.approx(0.7142462, abs=1e-5)
