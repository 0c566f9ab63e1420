import json

import numpy as np


def test_images_are_described_and_nothing_is_written(sliding, mdpet):
    before = sorted(sliding.folder.rglob("*"))
    table = mdpet("info", sliding.folder).stdout
    assert "32 x 28 x 40 voxels of 4.5 x 5 x 4 mm, axes LPS" in table
    assert sorted(sliding.folder.rglob("*")) == before


def test_a_breathing_trace_is_described(tmp_path, mdpet):
    time_s = np.arange(0, 60, 0.04)
    np.savetxt(
        tmp_path / "trace.csv",
        np.c_[time_s, np.cos(np.pi * time_s / 4) ** 4],
        "%.4f",
        ",",
        header="time,amplitude",
        comments="",
    )
    facts = json.loads(mdpet("info", tmp_path / "trace.csv", "--json").stdout)
    assert (facts["kind"], facts["rate_hz"]) == ("breathing trace", 25)
    assert "median period s" in mdpet("info", tmp_path / "trace.csv").stdout
