"""Write the breathing phantom as PETLINK list-mode, with an Anzai trace and the truth."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mdpet_cli.breathing.anzai import INTERVAL_MS, write_anzai
from mdpet_cli.breathing.cycles import check_not_flat, find_cycles, inhale_from_shape
from mdpet_cli.breathing.schemes import Scheme, assign_gates
from mdpet_cli.breathing.trace import GRID_HZ, Trace
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.formats.petlink import PROMPT, TIME_TAG
from mdpet_cli.outputs import staged_folder
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.simulation import listmode_phantom as phantom

LEAD_S = 10.0
"""The trace starts this long before the scan."""
_START_S, _RANDOMS_SHARE, _EVENTS_AT_ONCE = 12 * 3600, 0.1, 100_000
_DOSE_BQ = 200e6


def simulate_scan(
    folder: Path,
    trace: Trace | None = None,
    *,
    duration_s: float = 120,
    prompts_per_s: float = 100_000,
    excursion_mm: float = 15,
    clock_error_s: float = 0,
    seed: int = 0,
    force: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Write `scan.l.hdr`, `scan.l`, `trace.daf` and `truth.json`, and give the content of the last.

    The organs follow `trace`, or a made-up one, and move by `excursion_mm` in a typical breath. With 0 they stay at
    end-expiration, at the same activity. The trace's clock is `clock_error_s` ahead of the scanner's.
    """
    rng, n_ms = np.random.default_rng(seed), round(duration_s * 1000)
    level = _levels(trace or _made_up_breathing(duration_s + 2 * LEAD_S, rng), duration_s)
    level_s = np.arange(len(level)) * INTERVAL_MS / 1000
    cycles = find_cycles(Trace(level_s, level, "Anzai"))
    displacement_mm = np.interp((np.arange(n_ms) + 0.5) / 1000 + LEAD_S, level_s, level) * excursion_mm / 100
    gates = assign_gates(cycles, -LEAD_S, np.ones(n_ms, np.int8), Scheme())
    gate_mm = np.bincount(gates, displacement_mm, 7)[1:] / np.maximum(np.bincount(gates, minlength=7)[1:], 1)
    with staged_folder(folder, force=force, inputs=[Path(trace.name)] if trace else []) as scratch:
        prompts, delayeds = _write_events(scratch / "scan.l", displacement_mm, prompts_per_s, rng, progress)
        (scratch / "scan.l.hdr").write_text(_header(n_ms, prompts + delayeds + n_ms))
        write_anzai(scratch / "trace.daf", level, cycles.peaks_s, "2000/01/01", _START_S - LEAD_S + clock_error_s)
        truth = {
            "format": "mdpet-phantom",
            "version": 1,
            "seed": seed,
            "duration_s": n_ms / 1000,
            "prompts": prompts,
            "delayeds": delayeds,
            "dose_bq": _DOSE_BQ,
            "trace_offset_s": -LEAD_S,
            "clock_error_s": clock_error_s,
            "frame": "mm from the scanner's centre at end-expiration: x left, y back, z feet. Organs move along +z.",
            "organs": {name: asdict(organ) for name, organ in phantom.ORGANS.items()},
            "uptake": {"lung": phantom.LUNG, "soft tissue": phantom.SOFT_TISSUE},
            "excursion_mm": excursion_mm,
            "mm_per_trace_unit": excursion_mm / 100,
            "gate_displacement_mm": gate_mm.round(3).tolist(),
            "gate_excursion_mm": round(float(np.ptp(gate_mm)), 3),
            "displacement_interval_s": INTERVAL_MS / 1000,
            "displacement_mm": displacement_mm[::INTERVAL_MS].round(3).tolist(),
        }
        (scratch / "truth.json").write_text(json.dumps(truth) + "\n")
    return truth


def _made_up_breathing(duration_s: float, rng: np.random.Generator) -> Trace:
    """Breaths of about 4 s that vary in length and depth, and rest after breathing out."""
    ends_s = np.cumsum(np.append(0, 4 * rng.lognormal(0, 0.12, int(duration_s / 2) + 2)))
    time_s = np.arange(int(duration_s * GRID_HZ) + 1) / GRID_HZ
    turns = np.interp(time_s, ends_s, np.arange(len(ends_s)))
    depth = rng.lognormal(0, 0.12, len(ends_s))[turns.astype(int)]
    return Trace(time_s, depth * np.sin(np.pi * (turns % 1) ** 0.85) ** 4, "made up", inhale="up")


def _levels(trace: Trace, duration_s: float) -> np.ndarray:
    """The trace as whole Anzai levels: 0 is the usual end-expiration and 100 the usual peak."""
    if trace.duration_s < duration_s + LEAD_S:
        raise InputError(
            f"{trace.name} lasts {trace.duration_s:.1f} s and starts {LEAD_S:g} s before the scan, so it cannot "
            f"drive a scan of {duration_s:g} s. Pass a shorter --duration."
        )
    check_not_flat(trace)
    trace = trace.upright(trace.inhale or inhale_from_shape(trace) or "up")
    cycles = find_cycles(trace)
    peaks = np.rint(cycles.peaks_s * GRID_HZ).astype(int)
    low, high = np.nanmedian(np.minimum.reduceat(cycles.wave, peaks)[:-1]), np.median(cycles.wave[peaks])
    time_s = np.arange(0, min(trace.duration_s, duration_s + 2 * LEAD_S), INTERVAL_MS / 1000)
    known = np.flatnonzero(np.isfinite(trace.wave))
    return np.rint(100 * (np.interp(time_s * GRID_HZ, known, trace.wave[known]) - low) / (high - low))


def _write_events(
    path: Path, displacement_mm: np.ndarray, prompts_per_s: float, rng: np.random.Generator, progress: Progress
) -> tuple[int, int]:
    """Write a time tag and the events of each millisecond. Gives the numbers of prompts and delayeds."""
    randoms = _RANDOMS_SHARE * prompts_per_s / 1000
    emissions = (1 - _RANDOMS_SHARE) * prompts_per_s / 1000 / phantom.detected_share()
    per_ms, step = emissions + 2 * randoms, max(1, int(1000 * _EVENTS_AT_ONCE / prompts_per_s))
    prompts = delayeds = 0
    with path.open("wb") as file:
        for start in range(0, len(displacement_mm), step):
            moved_mm = displacement_mm[start : start + step].astype(np.float32)
            counts = rng.poisson(per_ms, len(moved_mm))
            addresses = phantom.detect(np.repeat(moved_mm, counts), rng)
            kind = rng.random(len(addresses), np.float32) * per_ms
            random, delayed = np.flatnonzero(kind < 2 * randoms), kind < randoms
            addresses[random] = rng.integers(phantom.N_BINS, size=len(random))
            seen = np.flatnonzero(addresses >= 0)
            words = (addresses + PROMPT * ~delayed)[seen].astype("<u4")
            tags = TIME_TAG + start + np.arange(len(counts))
            file.write(np.insert(words, seen.searchsorted(np.cumsum(counts) - counts), tags).data)
            prompts, delayeds = prompts + len(words) - int(delayed.sum()), delayeds + int(delayed.sum())
            progress("Simulating", start / len(displacement_mm))
    return prompts, delayeds


def _header(n_ms: int, n_words: int) -> str:
    return f"""\
!INTERFILE:=
!originating system:=2008
%SMS-MI header name space:=PETLINK bin address
%SMS-MI version number:=3.4
%comment:=Simulated by mdpet

!GENERAL DATA:=
!data offset in bytes:=0
name of data file:=scan.l

!GENERAL IMAGE DATA:=
!type of data:=PET
%study date (yyyy:mm:dd):=2000:01:01
%study time (hh:mm:ss GMT+00:00):=12:00:00
isotope name:=F-18
isotope branching factor:=0.97
radiopharmaceutical:=FDG
tracer activity at time of injection (Bq):={_DOSE_BQ:.0f}
%tracer injection date (yyyy:mm:dd):=2000:01:01
%tracer injection time (hh:mm:ss GMT+00:00):=11:00:00
%patient orientation:=HFS
PET data type:=Emission
data format:=CoincidenceList
horizontal bed translation:=stepped
start horizontal bed position (mm):=0
start vertical bed position (mm):=0
number of energy windows:=1
%energy window lower level (keV) [1]:=430
%energy window upper level (keV) [1]:=610

!PET STUDY (Emission data):=
PET scanner type:=cylindrical
number of rings:={phantom.RINGS}
distance between rings (cm):={phantom.RING_MM / 10}
%number of TOF time bins:=1

!IMAGE DATA DESCRIPTION:=
image duration (sec):={n_ms / 1000:.10g}
%total listmode word counts:={n_words}

%COINCIDENCE LIST DATA:=
%LM event and tag words format (bits):=32
%timing tagwords interval (msec):=1
%axial compression:=1
%maximum ring difference:={phantom.MAX_RING_DIFFERENCE}
%number of projections:={phantom.RADIAL_BINS}
%number of views:={phantom.VIEWS}
%number of segments:={len(phantom.SEGMENT_SIZES)}
%segment table:={{{", ".join(map(str, phantom.SEGMENT_SIZES))}}}
"""
