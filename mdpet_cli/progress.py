"""How library functions tell a caller how far they are."""

from collections.abc import Callable

type Progress = Callable[[str, float], None]
"""Called with the name of the present step and the share of it that is done, from 0 to 1."""


def no_progress(step: str, done: float) -> None:
    """The default `Progress`, for callers that do not listen."""
