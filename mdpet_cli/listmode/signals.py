"""Choose the breathing signal to gate a scan by, and put it on the scan's clock."""

from dataclasses import dataclass, replace
from typing import Literal

from mdpet_cli.breathing.alignment import Alignment, line_up, orient, oriented_by
from mdpet_cli.breathing.trace import Inhale, Trace
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.data_driven import SHORTEST_SCAN_S, USABLE_STRENGTH, EventSignal, derive_signal
from mdpet_cli.listmode.scan import CHUNK_RECORDS, Scan
from mdpet_cli.listmode.survey import Survey, survey
from mdpet_cli.progress import Progress, no_progress

_SAMPLED_PER_S = (10_000, 200_000)
_AMPLE_STRENGTH = 5


@dataclass(frozen=True)
class SignalChoice:
    """What the user knows about the signal. Whatever is left open is found from the scan."""

    trace: Trace | None = None
    offset_s: float | None = None
    """The scan time of the trace's first sample."""
    inhale: Inhale | None = None
    source: Literal["auto", "tags", "events"] = "auto"
    """Which of the scan's own signals to gate by, or to line the trace up with."""
    check: bool = True
    """Whether to hold the offset and the polarity against the scan's own signal."""


@dataclass(frozen=True)
class Breathing:
    """In `trace` breathing in is up. `reference` is the scan's own signal that it was matched with, if any."""

    trace: Trace
    alignment: Alignment
    survey: Survey
    events: EventSignal | None
    reference: Trace | None


def find_breathing(
    scan: Scan, choice: SignalChoice, progress: Progress = no_progress, chunk_records: int = CHUNK_RECORDS
) -> Breathing:
    """Read the scan and settle its signal: a trace if given, else waveform tags, else the events, else triggers."""
    if choice.trace is None and choice.offset_s is not None:
        raise InputError("--offset places a trace, but none is given. Pass --trace, or leave out --offset.")
    use_events = scan.can_locate and choice.source != "tags" and (choice.check or choice.trace is None)
    found, events = survey_with_events(scan, progress, chunk_records) if use_events else (None, None)
    found = found or survey(scan, 0, progress, chunk_records)
    from_events = events.usable if events else None
    waveform = found.waveform and oriented_by(found.waveform, from_events)
    own = from_events if choice.source == "events" else waveform or from_events or found.triggers
    if choice.trace:
        reference = own if choice.check else None
        alignment = line_up(choice.trace, reference, scan.clock_s, offset_s=choice.offset_s, inhale=choice.inhale)
        return Breathing(choice.trace.upright(alignment.inhale), alignment, found, events, reference)
    if own is None:
        raise InputError(f"{scan.path} {_why_no_signal(events, choice)}. Give a breathing trace with --trace.")
    alignment = orient(replace(own, inhale=None) if choice.inhale and not choice.check else own, choice.inhale)
    return Breathing(own.upright(alignment.inhale), alignment, found, events, None)


def survey_with_events(
    scan: Scan, progress: Progress = no_progress, chunk_records: int = CHUNK_RECORDS
) -> tuple[Survey, EventSignal]:
    """Derive the signal from a sample of the events, and from a much larger one if that is not enough."""
    per_s = scan.n_records / scan.duration_s if scan.duration_s else 0
    for every in dict.fromkeys(max(1, int(per_s / sampled)) for sampled in _SAMPLED_PER_S):
        found = survey(scan, every, progress, chunk_records)
        events = derive_signal(found.frames, scan)
        if events.strength >= _AMPLE_STRENGTH:
            break
    return found, events


def _why_no_signal(events: EventSignal | None, choice: SignalChoice) -> str:
    if choice.source == "tags":
        return "has no breathing tags"
    if events is None:
        reason = "its events cannot be placed along a fixed axis"
    elif events.trace is None:
        reason = f"its events do not run for the {SHORTEST_SCAN_S} s, without long breaks, that a signal needs"
    else:
        reason = f"its events show no breathing (strength {events.strength:.1f}; {USABLE_STRENGTH} is needed)"
    return f"has no breathing tags, and {reason}" if choice.source == "auto" else f"gives no signal: {reason}"
