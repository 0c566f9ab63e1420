"""Settle when a trace started and which way up it is, and check both against the scan wherever that is possible."""

from dataclasses import dataclass, field, replace
from typing import Literal

from mdpet_cli.breathing.cycles import check_not_flat, inhale_from_shape
from mdpet_cli.breathing.matching import GOOD_CORRELATION, Match
from mdpet_cli.breathing.trace import GRID_HZ, Inhale, Trace
from mdpet_cli.errors import InputError

EVENTS, WAVEFORM_TAGS, TRIGGER_TAGS = "events", "waveform tags", "trigger tags"
"""The `Trace.format` of signals that come out of a scan."""

_OFFSET_SLACK_S = 0.3
"""A belt may lead or lag the organs by about this much, so an offset that is given may differ so far from ours."""
_CLOCK_SLACK_S = 2.0
_DAY_S = 86_400
_SHAPE, _FORMAT, _MOTION = "the shape of the breaths", "the file format", "the way the activity moves"
_OPPOSITE: dict[Inhale, Inhale] = {"up": "down", "down": "up"}


@dataclass
class Alignment:
    """`offset_s` is the scan time of the trace's first sample: negative if the trace started first."""

    offset_s: float
    offset_from: str
    inhale: Inhale
    inhale_from: list[str]
    checked_against: str | None = None
    correlation: float | None = None
    header_offset_s: float | None = None
    warnings: list[str] = field(default_factory=list)


def line_up(
    trace: Trace,
    reference: Trace | None,
    scan_clock_s: float | None,
    *,
    offset_s: float | None = None,
    inhale: Inhale | None = None,
) -> Alignment:
    """Place `trace` on the scan's clock.

    `reference` is a breathing signal from the scan itself, if it has one. It settles the offset and the polarity, and
    an `offset_s` or `inhale` that contradicts it is refused. `scan_clock_s` is the time of day at which the scan began.
    """
    check_not_flat(trace)
    match = Match.between(trace, reference) if reference else None
    votes = _own_votes(trace)
    best = None
    if match and reference and reference.format != TRIGGER_TAGS:
        best = match.clear_winner()
        if best is not None and reference.inhale:
            votes[_MOTION] = reference.inhale if match.correlation[best] > 0 else _OPPOSITE[reference.inhale]
    header_s = trace.offset_s
    if trace.clock_s is not None and scan_clock_s is not None:
        header_s = round((trace.clock_s - scan_clock_s + _DAY_S / 2) % _DAY_S - _DAY_S / 2, 3)
    given_s = header_s if offset_s is None else offset_s
    result = _with_polarity(trace, votes, inhale, given_s or 0.0, "headers" if offset_s is None else "--offset")
    result.header_offset_s = header_s
    if match and reference:
        _apply_match(result, trace, reference, match, best, given_s)
    if result.checked_against is None:
        if given_s is None:
            raise InputError(
                f"Nothing tells when {trace.name} started: the headers have no common clock, and the scan has no "
                "breathing signal to match. Pass --offset, the scan time in seconds of the trace's first sample."
            )
        clocks = " Two clocks often differ by seconds, which blurs the gates." if offset_s is None else ""
        result.warnings.append(f"The offset comes from {result.offset_from} and was not checked on the scan.{clocks}")
    return result


def orient(signal: Trace, inhale: Inhale | None = None) -> Alignment:
    """The alignment of a signal that came out of the scan, for which only the polarity is open."""
    check_not_flat(signal)
    result = _with_polarity(signal, _own_votes(signal), inhale, signal.offset_s or 0.0, "the scan's own clock")
    if signal.format == TRIGGER_TAGS:
        result.warnings.append(
            "The scan has triggers but no waveform. Gate 1 starts at the trigger, taken to be peak inspiration, "
            "so the amplitudes and the end-expiration gate are assumed."
        )
    return result


def oriented_by(signal: Trace, events: Trace | None) -> Trace:
    """`signal`, which is on the scan's clock, with the polarity that the signal from the events shows it to have."""
    if events and events.inhale and (match := Match.between(signal, events)):
        for sign, inhale in ((1, events.inhale), (-1, _OPPOSITE[events.inhale])):
            best = match.best_near(signal.offset_s or 0, _OFFSET_SLACK_S, sign)
            if best is not None and sign * match.correlation[best] >= GOOD_CORRELATION:
                return replace(signal, inhale=inhale)
    return signal


def _own_votes(trace: Trace) -> dict[str, Inhale]:
    votes = {
        _MOTION if trace.format in (EVENTS, WAVEFORM_TAGS) else _FORMAT: trace.inhale,
        _SHAPE: inhale_from_shape(trace),
    }
    return {source: vote for source, vote in votes.items() if vote}


def _with_polarity(
    trace: Trace, votes: dict[str, Inhale], stated: Inhale | None, offset_s: float, offset_from: str
) -> Alignment:
    """Take the user's word unless the scan contradicts it; otherwise take a majority, and never guess."""
    sides = {way: [source for source, vote in votes.items() if vote == way] for way in _OPPOSITE}
    inhale = stated or max(sides, key=lambda way: len(sides[way]))
    agree, disagree = sides[inhale], sides[_OPPOSITE[inhale]]
    against = f"Going by {' and '.join(disagree)}, breathing in is {_OPPOSITE[inhale]}"
    if stated and _MOTION in disagree and _SHAPE not in agree:
        raise InputError(f"{against} in {trace.name}, not {stated}. Leave out --inhale, or insist with --no-check.")
    if not stated and len(agree) == len(disagree):
        doubt = f"{against}, but {agree[0]} says {inhale}," if votes else "Nothing tells which way breathing in goes"
        raise InputError(f"{doubt} in {trace.name}. Pass --inhale up or --inhale down.")
    warnings = [f"{against}, but it was taken to be {inhale}. Check the curve."] if disagree else []
    if not stated and agree == [_SHAPE]:
        warnings.append(f"Only {_SHAPE} tells that breathing in is {inhale}. Check the curve, or pass --inhale.")
    return Alignment(offset_s, offset_from, inhale, ["--inhale"] * bool(stated) + agree, warnings=warnings)


def _apply_match(
    result: Alignment, trace: Trace, reference: Trace, match: Match, best: int | None, given_s: float | None
) -> None:
    """Replace or confirm the offset in `result`. `best` is the index of an offset that is clearly the right one."""
    stated, triggers = result.offset_from == "--offset", reference.format == TRIGGER_TAGS
    source = f"the scan's {reference.format}"
    signs = _expected_signs(result.inhale, reference)
    if triggers:
        best = match.clear_winner(signs[0])
        if stated:  # a trigger may fall anywhere in the breath, so it cannot overrule the user
            return
        result.warnings.append("The triggers in the scan were taken to mark peak inspiration. If not, pass --offset.")
    if best is None:
        if given_s is None:
            raise InputError(
                f"No one offset makes {trace.name} match {source}. Check that the trace belongs to this scan. "
                "If so, pass --offset, the scan time in seconds of its first sample."
            )
        found = [match.best_near(given_s, _OFFSET_SLACK_S if stated else _CLOCK_SLACK_S, sign) for sign in signs]
        scores = {i: sign * match.correlation[i] for i, sign in zip(found, signs, strict=True) if i is not None}
        if not scores:
            return
        best = max(scores, key=scores.__getitem__)
        if scores[best] < GOOD_CORRELATION:
            raise InputError(
                f"At the offset from {result.offset_from} ({given_s:.2f} s), {trace.name} does not follow {source} "
                f"(r = {scores[best]:.2f}), and no other offset clearly fits. Check that the trace belongs to this "
                "scan, or insist with --no-check."
            )
        if not stated:
            result.warnings.append(f"Several offsets fit {source}. The one nearest to the headers' was taken.")
    elif stated and abs(match.offset_s[best] - result.offset_s) > _OFFSET_SLACK_S + 1 / GRID_HZ:
        raise InputError(
            f"--offset is {result.offset_s:g} s, but {trace.name} matches {source} at {match.offset_s[best]:.2f} s "
            f"(r = {abs(match.correlation[best]):.2f}). Leave out --offset, or insist with --no-check."
        )
    if not stated:
        result.offset_s, result.offset_from = round(float(match.offset_s[best]), 3), source
    result.checked_against, result.correlation = reference.format, round(abs(float(match.correlation[best])), 4)


def _expected_signs(inhale: Inhale, reference: Trace) -> list[Literal[1, -1]]:
    """The signs that the correlation with `reference` may have."""
    known = reference.inhale or inhale_from_shape(reference)
    return [1, -1] if known is None else [1] if known == inhale else [-1]
