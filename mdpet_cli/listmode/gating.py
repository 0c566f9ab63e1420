"""Split a list-mode scan into respiratory gates."""

import json
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mdpet_cli import __version__
from mdpet_cli.breathing.alignment import TRIGGER_TAGS
from mdpet_cli.breathing.cycles import Cycles, find_cycles
from mdpet_cli.breathing.schemes import REJECTED, Scheme, assign_gates, mean_amplitudes
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.draws import Draw
from mdpet_cli.listmode.formats import open_scan
from mdpet_cli.listmode.scan import CHUNK_RECORDS, Part, Reading, Scan
from mdpet_cli.listmode.signals import Breathing, SignalChoice, find_breathing
from mdpet_cli.listmode.thinning import endings, thinning_warnings
from mdpet_cli.listmode.timetable import LONGEST_TICK_MS, Timetable, follow_ticks
from mdpet_cli.outputs import staged_folder
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.report.gating import gating_page


def gate(
    source: Path,
    folder: Path,
    signal: SignalChoice | None = None,
    scheme: Scheme | None = None,
    *,
    keep: float = 1.0,
    seed: int = 0,
    accept_short: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
    chunk_records: int = CHUNK_RECORDS,
) -> dict[str, Any]:
    """Write `gate-01`... in the source's format, `gates.json` and `gates.html`. Gives the content of `gates.json`.

    Every gate keeps all the tags, so it looks like a full-length scan and its image is low by its `share` of the time.
    With `keep` below 1 the gates hold the events that `thin` keeps with the same seed.
    """
    signal, scheme, draw = signal or SignalChoice(), scheme or Scheme(), Draw((keep,), seed=seed)
    scan = open_scan(source, accept_short=accept_short)
    stale = [f"gate-[0-9][0-9]{ending}" for ending in endings(scan)]
    with staged_folder(folder, force=force, inputs=scan.inputs, stale=stale) as scratch:
        breathing = find_breathing(scan, signal, progress, chunk_records)
        cycles = find_cycles(breathing.trace, scheme.tolerance)
        timetable = _plan(scan, breathing, cycles, scheme)
        stems = [scratch / f"gate-{number:02}" for number in range(1, scheme.n_gates + 1)]
        shares = timetable.totals()[1:] / breathing.survey.reading.duration_s
        counts = np.zeros(scheme.n_gates + 1, np.int64)
        with ExitStack() as stack:
            sinks = [
                stack.enter_context(closing(scan.create(stem, Part(keep, share))))
                for stem, share in zip(stems, shares, strict=True)
            ]
            for chunk in (reading := Reading(scan, "Writing the gates", progress, chunk_records)):
                counts += timetable.sort(next(draw.apply(chunk)) if keep < 1 else chunk, sinks)
            for sink in sinks:
                sink.finish(reading.new_duration_s)
        record = _record(scan, breathing, cycles, scheme, timetable, counts, draw)
        (scratch / "gates.json").write_text(json.dumps(record, indent=1, allow_nan=False) + "\n")
        (scratch / "gates.html").write_text(gating_page(record, breathing, cycles, timetable), encoding="utf-8")
    return record


def _plan(scan: Scan, breathing: Breathing, cycles: Cycles, scheme: Scheme) -> Timetable:
    found, offset_s, trace = breathing.survey, breathing.alignment.offset_s, breathing.trace
    if trace.format == TRIGGER_TAGS and scheme.by != "phase":
        raise InputError(f"{scan.path} has only triggers, which give no amplitude. Gate by phase, or pass --trace.")
    if not _covered_share(breathing):
        raise InputError(
            f"By the offset from {breathing.alignment.offset_from}, {trace.name} runs from {offset_s:.1f} to "
            f"{offset_s + trace.duration_s:.1f} s, and so misses the scan (0 to {len(found.counts) / 1000:g} s). "
            "Check that it belongs to this scan, and pass --offset, the scan time of its first sample."
        )
    gate_of_ms = assign_gates(cycles, offset_s, found.counts, scheme)
    if not gate_of_ms.any():
        raise InputError(f"No whole, regular breath of {trace.name} falls in the scan. Check --offset and --tolerance.")
    if scan.origin_ms is None:
        follow_ticks(gate_of_ms, found.ticked)
        if not gate_of_ms.any():
            raise InputError(
                f"{scan.path} gives the time less often than every {LONGEST_TICK_MS} ms, too coarse to gate."
            )
    return Timetable.from_ms(gate_of_ms, scheme.n_gates)


def _covered_share(breathing: Breathing) -> float:
    start_s, span_s = breathing.alignment.offset_s, len(breathing.survey.counts) / 1000
    return max(0.0, min(span_s, start_s + breathing.trace.duration_s) - max(0.0, start_s)) / span_s


def _gate_entries(
    scan: Scan, breathing: Breathing, cycles: Cycles, timetable: Timetable, counts: np.ndarray
) -> list[dict[str, Any]]:
    edges_s, live_s = timetable.edges_ms / 1000, timetable.totals()
    trace_s = edges_s - breathing.alignment.offset_s
    amplitude = timetable.totals(mean_amplitudes(cycles, trace_s[:-1], trace_s[1:]))
    decay = live_s
    if scan.half_life_s:
        left = 0.5 ** (edges_s / scan.half_life_s)
        decay = timetable.totals(np.diff(left) / np.diff(edges_s) * edges_s[-1] / (left[-1] - 1))
    return [
        {
            "gate": number,
            "file": f"gate-{number:02}{scan.suffix}",
            "live_time_s": (live := float(live_s[number])),
            "share": live / breathing.survey.reading.duration_s,
            "decay_factor": round(decay[number] / live, 6) if live else 1.0,
            "counts": int(counts[number]),
            "mean_amplitude": float(f"{amplitude[number] / live:.7g}") if live else None,
        }
        for number in range(1, timetable.n_gates + 1)
    ]


def _record(
    scan: Scan,
    breathing: Breathing,
    cycles: Cycles,
    scheme: Scheme,
    timetable: Timetable,
    counts: np.ndarray,
    draw: Draw,
) -> dict[str, Any]:
    """The content of `gates.json`. It names no input, since file names often hold the patient's."""
    reading, alignment, (keep,) = breathing.survey.reading, asdict(breathing.alignment), draw.keeps
    events = breathing.events
    gates = _gate_entries(scan, breathing, cycles, timetable, counts)
    lived = [entry for entry in gates if entry["live_time_s"]]
    span_s, rejected_s, covered = reading.span_ms / 1000, float(timetable.totals()[REJECTED]), _covered_share(breathing)
    in_scan_s = np.diff(np.clip(cycles.peaks_s + alignment["offset_s"], 0, span_s))
    in_scan = in_scan_s > 0
    warnings = reading.warnings + alignment.pop("warnings") + (thinning_warnings(scan) if keep < 1 else [])
    if covered < 0.95:
        warnings.append(f"The trace covers only {covered:.0%} of the scan. Events outside it are in no gate.")
    if (lost := covered - in_scan_s[cycles.accepted].sum() / span_s) > 0.2:
        warnings.append(f"{lost:.0%} of the scan is in irregular or incomplete cycles or in gaps, and in no gate.")
    if empty := [str(entry["gate"]) for entry in gates if not entry["counts"]]:
        warnings.append(f"These gates have no events: {', '.join(empty)}.")
    return {
        "format": "mdpet-gates",
        "version": 1,
        "mdpet": __version__,
        "scan_format": scan.format,
        "scan_duration_s": reading.duration_s,
        "by": scheme.by,
        "tolerance": scheme.tolerance,
        "keep": keep,
        "seed": draw.seed if keep < 1 else None,
        "thinning_scaled": scan.thinning_scales if keep < 1 else None,
        "dose_bq": scan.dose_bq and scan.dose_bq * keep,
        "end_expiration_gate": min(lived, key=lambda entry: entry["mean_amplitude"])["gate"],
        "gates": gates,
        "input_counts": reading.n_events,
        "rejected": {"time_s": rejected_s, "counts": int(counts[REJECTED])},
        "cycles": {
            "accepted": int((in_scan & cycles.accepted).sum()),
            "rejected": dict(Counter(cycles.faults[in_scan & ~cycles.accepted].tolist())),
            "median_period_s": round(cycles.period_s, 2),
        },
        "signal": {
            "source": breathing.trace.format,
            **alignment,
            "covered_share": round(covered, 4),
            "event_signal_strength": round(events.strength, 2) if events and events.trace else None,
        },
        "tags": breathing.survey.tag_counts,
        "warnings": warnings,
    }
