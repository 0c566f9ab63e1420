"""The arithmetic of standardised uptake values."""

from __future__ import annotations

import math


def decay_to_frame_mean_s(duration_s: float, half_life_s: float) -> float:
    """How long after a frame's start the activity equals its mean over the frame."""
    decay = math.log(2) * duration_s / half_life_s
    return duration_s * math.log(decay / -math.expm1(-decay)) / decay if decay > 0 else 0.0


def body_weight_factor(weight_kg: float, dose_bq: float, delay_s: float, half_life_s: float) -> float:
    """From Bq/ml at `delay_s` after the injection to SUVbw."""
    return 1000 * weight_kg / dose_bq * 2 ** (delay_s / half_life_s)


def normalising_mass_kg(kind: str, weight_kg: float, height_cm: float, sex: str) -> float | None:
    """What an SUV of a DICOM SUVType is normalised by, in place of the weight. None for a kind or sex not known.

    For BSA that is an area, in thousands of cm². For a sex of `O` it is the mean of the two sexes' formulas.
    """
    if kind == "BSA":  # Du Bois
        return 0.07184 * weight_kg**0.425 * height_cm**0.725
    ratio = (weight_kg / height_cm) ** 2
    bmi = 1e4 * weight_kg / height_cm**2
    formulas = {
        "LBM": (1.10 * weight_kg - 120 * ratio, 1.07 * weight_kg - 148 * ratio),
        "LBMJAMES128": (1.10 * weight_kg - 128 * ratio, 1.07 * weight_kg - 148 * ratio),
        "LBMJANMA": (9270 * weight_kg / (6680 + 216 * bmi), 9270 * weight_kg / (8780 + 244 * bmi)),
        "IBW": (48.0 + 1.06 * (height_cm - 152), 45.5 + 0.91 * (height_cm - 152)),
    }
    if kind not in formulas:
        return None
    male, female = formulas[kind]
    mass = {"M": male, "F": female, "O": (male + female) / 2}.get(sex, 0)
    return mass if mass > 0 else None
