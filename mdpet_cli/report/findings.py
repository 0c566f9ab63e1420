"""What a report's numbers mean, in plain words."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from mdpet_cli.report.measures import BEYOND_NOISE

STILL_MM = 1.0
LEFT_MM = 4.0
MISFIT = 1.6
"""A gate this many times further from the others than is typical does not fit them."""

type Finding = tuple[str, str]


def findings(report: dict[str, Any]) -> list[dict[str, str]]:
    """Sentences with a `level` of `ok` or `warning`, the warnings first."""
    found = [*_about_motion(report), *_about_gates(report), *_about_spots(report), *_about_noise(report)]
    return [{"level": level, "text": text} for level, text in sorted(found, key=lambda item: item[0] != "warning")]


def _about_motion(report: dict[str, Any]) -> Iterator[Finding]:
    if not (motion := report["motion"]):
        return
    left = {n: spot["excursion_mm"] for n, spot in enumerate(report["hot_spots"], 1) if spot["excursion_mm"]["after"]}
    left = {n: mm["after"] for n, mm in left.items() if mm["after"] > max(LEFT_MM, BEYOND_NOISE * mm["from_noise"])}
    if left:
        yield (
            "warning",
            f"Uptake still moves after alignment, by up to {max(left.values()):.0f} mm, at {_named(left)}. Noise does "
            "not explain that, so the motion there is not fully corrected.",
        )
    if motion["largest_mm"] < STILL_MM:
        if not left:
            yield (
                "ok",
                f"There was next to no motion (under {STILL_MM:g} mm), so the result is close to the gates' mean.",
            )
        return
    chosen = "" if report["options"]["reference"] else ", found to be end-expiration"
    yield (
        "ok",
        f"Breathing moved tissue by up to {motion['largest_mm']:.0f} mm, and {motion['share_moving_over_2mm']:.0%} of "
        f"the body by over 2 mm. The gates were aligned to gate {report['reference_gate']}{chosen}.",
    )
    if motion["folded_share"] > 0:
        yield "warning", f"A field folds in {motion['folded_share']:.2%} of the volume. Uptake there is not reliable."
    before, after = report["agreement"]["before"], report["agreement"]["after"]
    if after > 1.02 * before:
        yield "warning", "The gates agree less well after alignment than before. Do not rely on this correction."
    elif after < 0.95 * before:
        yield "ok", f"Alignment cut the differences between the gates by {1 - after / before:.0%}."


def _about_gates(report: dict[str, Any]) -> Iterator[Finding]:
    for index, misfit in enumerate(report["agreement"]["misfit"] if report["agreement"] else ()):
        if misfit > MISFIT:
            advice = "Look at it in the loop, and consider leaving it out" if report["motion"] else "It may have moved"
            yield (
                "warning",
                f"Gate {index + 1} does not fit the others: it differs {misfit:.1f} times as much. {advice}.",
            )


def _about_spots(report: dict[str, Any]) -> Iterator[Finding]:
    spots = dict(enumerate(report["hot_spots"], 1))
    moving = [spot for spot in spots.values() if "uncorrected" in spot and spot["excursion_mm"]["before"] > 5]
    if moving and report["motion"]["largest_mm"] >= STILL_MM:
        change = np.median([peak_change(spot, "uncorrected", "average") for spot in moving])
        which = f"{len(moving)} hot spots that move" if len(moving) > 1 else "one hot spot that moves"
        yield (
            "ok" if change > -0.02 else "warning",
            f"In the {which} over 5 mm, alignment changed the peak by {change:+.0%} (median).",
        )
    changed = [
        n for n, spot in spots.items() if "denoised" in spot and abs(peak_change(spot, "average", "denoised")) > 0.15
    ]
    if changed:
        yield (
            "warning",
            f"Denoising changed the peak of {_named(changed)} by over "
            "15%. Compare with the image before denoising when you measure there.",
        )


def _named(numbers: Collection[int]) -> str:
    return f"hot spot{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def peak_change(spot: dict[str, Any], before: str, after: str) -> float:
    return spot[after]["peak"] / spot[before]["peak"] - 1 if spot[before]["peak"] > 0 else 0.0


def _about_noise(report: dict[str, Any]) -> Iterator[Finding]:
    if not (noise := report["noise"]) or "denoised" not in noise:
        return
    before, after = noise["average"], noise["denoised"]
    shift = after["mean"] / before["mean"] - 1
    yield (
        "ok" if abs(shift) < 0.05 and after["cov"] <= before["cov"] + 0.002 else "warning",
        f"Denoising took the noise in a uniform region from {before['cov']:.1%} to {after['cov']:.1%}, and changed its "
        f"mean by {shift:+.1%}.",
    )
