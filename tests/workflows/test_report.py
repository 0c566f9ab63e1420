"""The report is given corrections whose faults are known, so that these tests do not depend on the weights."""

from dataclasses import replace

import numpy as np
import pytest

from mdpet_cli.correction import Correction
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.warp import warp_volume
from mdpet_cli.report.correction import assess, write_page
from mdpet_cli.workflows.describe import describe_study


@pytest.fixture
def report_on(sliding, tmp_path):
    def make(study=sliding.study, vectors=sliding.motion.vectors_mm, denoised=sliding.clean[0]):
        motion = replace(sliding.motion, vectors_mm=vectors)
        average = np.mean([warp_volume(study.volume(n), motion, n).values for n in range(4)], 0)
        correction = Correction(Volume(average, study.grid), Volume(denoised, study.grid), motion, {"name": "<i>"})
        facts = {"options": {"reference": 1}, "reference_gate": 1, "model": correction.model}
        report, figures = assess(study, correction, facts | {"study": describe_study(study)})
        write_page(tmp_path / "report.html", report, figures)
        return report, " ".join(item["text"] for item in report["findings"] if item["level"] == "warning")

    return make


def test_a_true_correction_is_measured_rightly(tmp_path, sliding, report_on):
    report, warnings = report_on(replace(sliding.study, suv_factors=np.full(40, 1e-3)))
    assert not warnings
    assert [gate["superior_mm"] for gate in report["motion"]["gates"]] == pytest.approx([0, -4, -12, -8], abs=0.01)
    spot = report["hot_spots"][0]
    assert spot["position_lps_mm"] == pytest.approx(sliding.lesion_mm, abs=3)
    assert spot["excursion_mm"] == pytest.approx({"before": 12, "after": 0, "from_noise": 0}, abs=0.7)
    assert spot["denoised"]["max"] == pytest.approx(sliding.clean[0].max() / 1000)
    assert spot["uncorrected"]["peak"] < 0.9 * spot["average"]["peak"]
    noise = report["noise"]
    assert noise["denoised"]["cov"] < 0.02
    assert noise["average"]["mean"] == pytest.approx(noise["denoised"]["mean"], rel=0.02)
    assert noise["average"]["cov"] == pytest.approx((4 * noise["denoised"]["mean"] / 0.03) ** -0.5, rel=0.2)  # Poisson
    page = (tmp_path / "report.html").read_text()
    assert (page.count("data:image/png"), page.count("data:image/gif")) == (11, 2)
    assert not any(text in page for text in ("<i>", "http", "<script"))


def test_still_gates_are_called_still(sliding, report_on):
    gates = np.random.default_rng(0).poisson(sliding.clean[[0, 0, 0, 0]]).astype(np.float32)
    report, warnings = report_on(replace(sliding.study, gates=gates), 0 * sliding.motion.vectors_mm)
    assert not warnings
    assert "next to no motion" in report["findings"][0]["text"]


def test_motion_that_was_missed_is_not_called_stillness(sliding, report_on):
    report, warnings = report_on(vectors=0 * sliding.motion.vectors_mm, denoised=sliding.clean.mean(0))
    assert "still moves" in warnings
    assert not any("next to no motion" in item["text"] for item in report["findings"])


def test_fields_that_do_harm(sliding, report_on):
    assert "agree less well" in report_on(vectors=-sliding.motion.vectors_mm)[1]
    folded = sliding.motion.vectors_mm.copy()
    folded[2, 0, :, :, 10:] -= 12
    assert "folds" in report_on(vectors=folded)[1]


def test_a_gate_that_does_not_fit(sliding, report_on):
    gates = sliding.study.gates.copy()
    gates[1] = np.roll(gates[1], 2, axis=2)
    assert "Gate 2 does not fit" in report_on(replace(sliding.study, gates=gates))[1]


def test_denoising_that_loses_uptake(sliding, report_on):
    assert "changed the peak of hot spot 1" in report_on(denoised=sliding.clean[0].clip(0, 7000))[1]
