"""The page that shows how a scan was gated: the trace, its peaks, the rejected cycles and the gate bands."""

from typing import Any

import numpy as np

from mdpet_cli.breathing.cycles import Cycles
from mdpet_cli.breathing.schemes import REJECTED
from mdpet_cli.breathing.trace import GRID_HZ, Trace
from mdpet_cli.listmode.signals import Breathing
from mdpet_cli.listmode.timetable import Timetable
from mdpet_cli.report.page import render_page

_ROW_S, _UNITS_PER_S, _HEIGHT = 60, 100, 500
"""Each row is drawn in whole units, which keeps the page small. Plotting libraries take longer to load than gating."""
_DRAWN_HZ = 10


def gating_summary(record: dict[str, Any]) -> list[str]:
    """What `gates.json` says of the signal and of what was left out, in sentences."""
    signal, cycles = record["signal"], record["cycles"]
    lines = [f"Signal: {signal['source']}; breathing in is {signal['inhale']}, by {', '.join(signal['inhale_from'])}."]
    if (strength := signal["event_signal_strength"]) is not None:
        lines.append(f"The breathing in the events has strength {strength:.1f} (signal over counting noise).")
    match = signal["checked_against"] and f" (r = {signal['correlation']:.2f} with the {signal['checked_against']})"
    headers = signal["offset_from"] != "headers" and signal["header_offset_s"] is not None
    lines.append(
        f"It starts at {signal['offset_s']:.2f} s of the scan, going by {signal['offset_from']}{match or ''}, "
        f"and covers {signal['covered_share']:.0%} of it."
        + (f" The headers say {signal['header_offset_s']:.2f} s." if headers else "")
    )
    faults = ", ".join(f"{count} {fault}" for fault, count in cycles["rejected"].items()) or "none"
    lines.append(
        f"Cycles: {cycles['accepted']} accepted, typically {cycles['median_period_s']:.1f} s; rejected: {faults}. "
        f"In no gate: {record['rejected']['time_s']:.1f} s, {record['rejected']['counts']:,} counts."
    )
    return [*lines, f"Gate {record['end_expiration_gate']} is end-expiration."]


def gating_page(record: dict[str, Any], breathing: Breathing, cycles: Cycles, timetable: Timetable) -> str:
    offset_s, edges_s = breathing.alignment.offset_s, timetable.edges_ms / 1000
    time_s = np.arange(0, edges_s[-1] + 1 / _DRAWN_HZ, 1 / _DRAWN_HZ)
    curve, peaks_s = _resampled(cycles.wave, offset_s, time_s), cycles.peaks_s + offset_s
    low, high = np.nanpercentile(cycles.wave, [0.5, 99.5])

    def height(values: np.ndarray) -> np.ndarray:
        return _HEIGHT * np.clip(0.92 - 0.8 * (values - low) / (high - low), 0, 1)

    curves = {"trace": height(curve)}
    if breathing.reference and breathing.alignment.checked_against:
        curves = {"reference": height(_fitted(breathing.reference, curve, time_s))} | curves
    peak_heights = height(cycles.wave[np.rint(cycles.peaks_s * GRID_HZ).astype(int)])
    middles_s = (peaks_s[1:] + peaks_s[:-1]) / 2
    rows = []
    for start_s in range(0, int(np.ceil(edges_s[-1] - 0.5)) or 1, _ROW_S):
        stop_s = min(start_s + _ROW_S, edges_s[-1])
        drawn = slice(start_s * _DRAWN_HZ, (start_s + _ROW_S) * _DRAWN_HZ + 1)
        edges = np.rint((np.clip(edges_s, start_s, stop_s) - start_s) * _UNITS_PER_S).astype(int)
        bands = [""] * (timetable.n_gates + 1)
        for i in np.flatnonzero(np.diff(edges)):
            bands[timetable.gates[i]] += f"M{edges[i]} 0H{edges[i + 1]}V{_HEIGHT}H{edges[i]}z"
        peaks = (peaks_s >= start_s) & (peaks_s < stop_s)
        faults = (middles_s >= start_s) & (middles_s < stop_s) & ~cycles.accepted
        rows.append(
            {
                "start_s": start_s,
                "bands": bands,
                "curves": {name: _path(heights[drawn]) for name, heights in curves.items()},
                "peaks": zip((peaks_s[peaks] - start_s) * _UNITS_PER_S, peak_heights[peaks], strict=True),
                "faults": zip((middles_s[faults] - start_s) * _UNITS_PER_S, cycles.faults[faults], strict=True),
            }
        )
    colours = [f"hsl({360 * gate // timetable.n_gates} 65% 84%)" for gate in range(timetable.n_gates)]
    colours.insert(REJECTED, "#c9cdd2")
    return render_page("gating.html", record=record, summary=gating_summary(record), rows=rows, colours=colours)


def _resampled(wave: np.ndarray, offset_s: float, time_s: np.ndarray) -> np.ndarray:
    return np.interp(time_s - offset_s, np.arange(len(wave)) / GRID_HZ, wave, left=np.nan, right=np.nan)


def _fitted(reference: Trace, curve: np.ndarray, time_s: np.ndarray) -> np.ndarray:
    """The scan's own signal in the trace's units."""
    values = _resampled(reference.wave, reference.offset_s or 0, time_s)
    both = np.isfinite(values + curve)
    return np.polyval(np.polyfit(values[both], curve[both], 1), values)


def _path(heights: np.ndarray) -> str:
    """An SVG line that breaks at gaps."""
    known = np.flatnonzero(np.isfinite(heights))
    moves = np.where(np.diff(known, prepend=-2) > 1, "M", " ")
    points = moves.tolist(), (known * (_UNITS_PER_S // _DRAWN_HZ)).tolist(), heights[known].astype(int).tolist()
    return "".join(map("{}{},{}".format, *points))
