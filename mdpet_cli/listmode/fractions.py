"""Shares as people type them."""

from mdpet_cli.errors import InputError


def parse_fraction(text: str) -> float:
    """`0.015`, `1.5%` or `1,5 %` as a number above 0 and at most 1."""
    number = text.strip().replace(",", ".")
    try:
        value = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        value = 0
    if not 0 < value <= 1:
        raise InputError(f"{text!r} is not a share above 0 and up to 1. Write it as 0.015 or as 1.5%.")
    return float(f"{value:.12g}")
