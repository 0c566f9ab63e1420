"""Facts about a list-mode file or a breathing trace, for `mdpet info`."""

from pathlib import Path
from typing import Any

import numpy as np

from mdpet_cli.breathing.cycles import find_cycles, inhale_from_shape
from mdpet_cli.breathing.readers import SUFFIXES, read_trace
from mdpet_cli.breathing.trace import Trace
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.formats import find_scan
from mdpet_cli.listmode.scan import Reading, Scan


def describe(path: Path) -> dict[str, Any] | None:
    """Flat facts that JSON can hold, none of which identifies a patient; None if `path` is neither kind of file."""
    if path.is_file() and path.name.casefold().endswith(SUFFIXES):
        return _describe_trace(read_trace(path))
    scan = find_scan(path) if path.is_file() and path.suffix.casefold() != ".s" else None
    return _describe_scan(scan) if scan else None


def _describe_scan(scan: Scan) -> dict[str, Any]:
    scan.accept_short = True
    prompts, tags = 0, dict.fromkeys(("time_tags", "other_tags"), 0)
    for chunk in (reading := Reading(scan, "Counting")):
        prompts += scan.count_prompts(chunk)
        for kind, count in scan.read_tags(chunk).counts.items() if len(chunk.tags) else ():
            if count:
                key = f"{kind.replace(' ', '_')}_tags"
                tags[key] = tags.get(key, 0) + count
    return {
        "kind": "list-mode",
        "format": scan.format,
        "scanner": scan.scanner,
        "words": reading.n_records,
        "prompts": prompts,
        "delayeds": reading.n_events - prompts,
        **tags,
        "first_time_ms": reading.first_tick_ms,
        "duration_s": reading.span_ms / 1000,
        "header_duration_s": scan.duration_s,
        "dose_bq": scan.dose_bq,
        "cut_off": reading.shortfall,
    }


def _describe_trace(trace: Trace) -> dict[str, Any]:
    known = trace.amplitude[np.isfinite(trace.amplitude)]
    facts: dict[str, Any] = {
        "kind": "breathing trace",
        "format": trace.format,
        "samples": len(trace.time_s),
        "missing_samples": len(trace.time_s) - len(known),
        "rate_hz": round(trace.rate_hz, 2),
        "duration_s": round(trace.duration_s, 3),
        "minimum": float(known.min()) if len(known) else None,
        "maximum": float(known.max()) if len(known) else None,
        "device_marks": len(trace.marks_s),
    }
    try:
        cycles = find_cycles(trace)
        inhale = trace.inhale or inhale_from_shape(trace)
        cycles = find_cycles(trace.upright("down")) if inhale == "down" else cycles
    except InputError as error:
        return facts | {"problem": str(error).replace(trace.name, "the trace")}
    return facts | {
        "inhale": inhale,
        "cycles": len(cycles.faults),
        "rejected_cycles": int((~cycles.accepted).sum()),
        "median_period_s": round(cycles.period_s, 2),
    }
