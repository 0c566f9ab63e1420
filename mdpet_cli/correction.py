"""From noisy gates to one sharp image: estimate the motion, align, average and denoise."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.progress import Progress, no_progress


@dataclass(frozen=True, eq=False)
class Correction:
    """What `correct_study` and `denoise_study` found. Images are on the input's grid and in its units."""

    average: Volume
    """The weighted mean of the aligned gates."""
    denoised: Volume | None
    motion: MotionField | None
    """None when only denoising was asked for. All zero when the gates show no motion."""
    model: dict[str, Any]
    """Name, checksum and training origin of the weights, and the device."""
    seconds: dict[str, float] = field(default_factory=dict)


def correct_study(
    study: GatedStudy,
    *,
    reference_gate: int | None = None,
    denoise: bool = True,
    model: str = "default",
    device: str = "auto",
    progress: Progress = no_progress,
) -> Correction:
    """Align the gates to `reference_gate` (from 1; end-expiration if None), average them and denoise the average."""
    raise NotImplementedError


def denoise_study(
    study: GatedStudy, *, model: str = "default", device: str = "auto", progress: Progress = no_progress
) -> Correction:
    """Denoise the mean of gates that are already aligned, or one static image."""
    raise NotImplementedError
