"""`report.json` and `report.html` of `mdpet correct` and `mdpet denoise`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from mdpet_cli.correction import Correction
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.report import measures, pictures
from mdpet_cli.report.findings import MISFIT, findings, peak_change
from mdpet_cli.report.overview import Overview
from mdpet_cli.report.page import render_page


def assess(study: GatedStudy, correction: Correction, facts: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """`facts` about the run with the quality measures and findings added, and the pictures that go with them."""
    images = {"uncorrected": study.mean()} if correction.motion else {}
    images["average"] = correction.average
    if correction.denoised:
        images["denoised"] = correction.denoised
    overview = Overview.of(study, correction.denoised or correction.average, correction.motion)
    report = facts | {
        "uptake_unit": "SUVbw" if study.suv_factors is not None else study.unit,
        "motion": measures.measure_motion(overview, correction.motion) if correction.motion else None,
        "agreement": measures.measure_agreement(overview),
        "hot_spots": measures.measure_spots(overview, images, study),
        "noise": measures.measure_noise(overview, images, study),
    }
    report = json.loads(json.dumps(report, default=np.generic.item))
    return {"findings": findings(report)} | report, _figures(report, overview, images, study)


def write_page(path: Path, report: dict[str, Any], figures: dict[str, Any]) -> None:
    path.write_text(render_page("correction.html", report=report, misfit_limit=MISFIT, **figures), encoding="utf-8")


def _figures(
    report: dict[str, Any], overview: Overview, images: dict[str, Volume], study: GatedStudy
) -> dict[str, Any]:
    marks = {str(n): np.array(spot["position_lps_mm"]) for n, spot in enumerate(report["hot_spots"], 1)}
    shown = _most_telling(report["hot_spots"])
    through = marks.get(shown, overview.grid.corners_mm.mean(0))
    if report["noise"]:
        marks["N"] = np.array(report["noise"]["position_lps_mm"])
    top = pictures.window_top(overview)
    figures: dict[str, Any] = {
        "shown_spot": shown if report["hot_spots"] else None,
        "window_top": top * (1 if study.suv_factors is None else float(np.median(study.suv_factors))),
        "views": {name: pictures.views(image, overview, through, top, marks) for name, image in images.items()},
    }
    if report["motion"]:
        top_mm = max(2, round(report["motion"]["largest_mm"]))
        figures |= {
            "loops": [
                pictures.loop(gates, overview.grid, through, top) for gates in (overview.gates, overview.aligned)
            ],
            "motion_maps": pictures.motion_maps(overview, through, top, top_mm),
            "motion_top_mm": top_mm,
            "motion_colours": pictures.MOTION_COLOURS.tolist(),
        }
    return figures


def _most_telling(spots: list[dict[str, Any]]) -> str:
    """The number of the clear, moving spot that alignment changed most, or else of the hottest."""
    changes = {
        str(number): abs(peak_change(spot, "uncorrected", "average"))
        for number, spot in enumerate(spots, 1)
        if spot["excursion_mm"] and spot["excursion_mm"]["from_noise"] and spot["excursion_mm"]["before"] > 5
    }
    return max(changes, key=changes.__getitem__, default="1")
