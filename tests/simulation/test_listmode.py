import json

import numpy as np
import pytest

from mdpet_cli.listmode.describe import describe
from mdpet_cli.simulation import listmode_phantom as phantom


def test_the_command_writes_what_its_truth_says(mdpet, tmp_path):
    assert mdpet("simulate", "-o", tmp_path, "--duration", 20, "--rate", 5000, "--excursion", 10).returncode == 0
    truth, facts = json.loads((tmp_path / "truth.json").read_text()), describe(tmp_path / "scan.l.hdr")
    assert (facts["prompts"], facts["delayeds"], facts["cut_off"]) == (truth["prompts"], truth["delayeds"], None)
    assert (facts["duration_s"], facts["prompts"]) == (20, pytest.approx(100_000, rel=0.03))
    assert np.ptp(truth["displacement_mm"]) == pytest.approx(10, rel=0.3)
    assert describe(tmp_path / "trace.daf")["rate_hz"] == 40
    too_long = mdpet("simulate", "-o", tmp_path / "x", "--trace", tmp_path / "trace.daf", "--duration", 100)
    assert "shorter --duration" in too_long.stderr


@pytest.mark.parametrize("moved_mm", [0, 12])
def test_the_lesion_is_where_the_truth_puts_it(moved_mm):
    addresses = phantom.detect(np.full(2_000_000, moved_mm, np.float32), np.random.default_rng(0))
    plane, view, radial = np.unravel_index(addresses[addresses >= 0], (phantom.SEGMENT_SIZES.sum(), 252, 344))
    heights = np.concatenate([np.arange(size) - (size - 1) / 2 for size in phantom.SEGMENT_SIZES]) * phantom.RING_MM
    x, y, z = phantom.ORGANS["lesion"].centre_mm
    angle = np.pi * view / 252
    miss_mm = np.abs(335 * np.sin((radial - 172) * np.pi / 504) - x * np.cos(angle) - y * np.sin(angle))
    near = np.abs(heights[plane] - z - moved_mm) < 13
    weights = (miss_mm < 6) * 1.0 - ((miss_mm > 10) & (miss_mm < 16))
    assert np.average(heights[plane][near], weights=weights[near]) == pytest.approx(z + moved_mm, abs=1)
