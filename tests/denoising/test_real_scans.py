"""The shipped denoiser on static scans from real scanners."""

import tarfile

import numpy as np
import pytest

from mdpet_cli.correction import denoise_study
from mdpet_cli.formats.read import read_study
from mdpet_cli.imaging.hotspots import find_hot_spots, measure_spot


@pytest.mark.parametrize(
    ("name", "uniform_mm", "n_spots"),
    [("ge_discovery_st_wholebody", (-73, 54, -384), 10), ("nema_iq_phantom", (-70, 30, 50), 6)],
)
def test_noise_falls_while_means_and_peaks_stay(float32, outside_data, tmp_path, name, uniform_mm, n_spots):
    """In float32 on every machine, because one of the GE scan's peaks is within rounding of the limit."""
    with tarfile.open(outside_data / "data" / "images" / f"{name}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    result = denoise_study(read_study([tmp_path / name]))
    before, after = result.average, result.denoised

    positions = before.grid.to_world(np.moveaxis(np.indices(before.grid.shape), 0, -1))
    uniform = np.linalg.norm(positions - uniform_mm, axis=-1) < 20
    noise, mean = (f(after.values[uniform]) / f(before.values[uniform]) for f in (np.std, np.mean))
    spots = find_hot_spots(before, before.values > before.values.mean())[:n_spots]
    peaks = np.array([measure_spot(after, spot).peak / measure_spot(before, spot).peak for spot in spots])
    print(f"{name}: noise {noise - 1:+.0%}, mean {mean - 1:+.2%}, peaks {peaks.min():.3f} to {peaks.max():.3f}")
    assert noise < 0.6
    assert mean == pytest.approx(1, abs=0.01)
    assert len(peaks) == n_spots
    assert peaks == pytest.approx(1, abs=0.05)
