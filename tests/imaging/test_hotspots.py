import numpy as np
import pytest

from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.hotspots import find_hot_spots, measure_spot
from mdpet_cli.imaging.images import Volume


def spheres(spacing_mm, *balls):
    grid = Grid.axial(tuple(round(120 / step) for step in spacing_mm), spacing_mm)
    position = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    values = 1 + sum(
        height * (np.linalg.norm(position - centre, axis=-1) <= radius) for centre, radius, height in balls
    )
    return Volume(values.astype(np.float32), grid)


@pytest.mark.parametrize("spacing_mm", [(1.5, 1.5, 1.5), (3, 2, 4), (5, 5, 5)])
def test_the_peak_is_over_one_millilitre_at_any_voxel_size(spacing_mm):
    volume = spheres(spacing_mm, ((60, 60, 60), 0.1, 100))
    assert measure_spot(volume, np.array([62, 60, 57])).peak == pytest.approx(1 + 100 * volume.grid.voxel_ml, rel=0.02)


def test_a_sphere_has_its_volume_and_a_plateau_has_none():
    uptake = measure_spot(spheres((2, 2, 2), ((60, 60, 60), 12, 4)), np.array([60, 60, 60]))
    assert (uptake.maximum, uptake.peak, uptake.volume_ml) == pytest.approx((5, 5, 7.24), rel=0.05)
    assert measure_spot(spheres((4, 4, 4), ((60, 60, 60), 50, 4)), np.array([60, 60, 60])).volume_ml is None


def test_each_spot_is_found_once_and_the_hottest_first():
    volume = spheres((4, 4, 4), ((32, 32, 32), 7, 4), ((80, 80, 72), 16, 9))
    found = find_hot_spots(volume, np.ones(volume.grid.shape, bool))
    np.testing.assert_allclose(found, [(80, 80, 72), (32, 32, 32)], atol=4)
