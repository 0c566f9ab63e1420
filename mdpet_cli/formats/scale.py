"""Put gates on one scale, applying each factor once.

A gate cut from list-mode looks like a full-length scan to a reconstructor, so its image is low by its share of the
time. A gate from a scanner is a concentration already. Totals only tell which is the case: gates are never normalised
by them, since motion alone moves activity out of view.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.source import Source
from mdpet_cli.imaging.images import GatedStudy

MOTION_EXPLAINS = 0.15
"""By how much the largest gate's total may exceed the smallest's."""


def put_on_one_scale(
    study: GatedStudy, totals: np.ndarray, sources: Sequence[Source], options: ReadOptions
) -> GatedStudy:
    """Find the gates' durations and factors, and scale `study.gates` in place."""
    study, totals = _to_first_dose(study, totals, sources)
    scaled = all(source.scaled for source in sources)
    if scaled and (options.gate_values == "counts" or options.gates_json) and study.shares:
        raise InputError(f"{sources[0].name} was divided by its time shares at import, and must not be again.")
    shares = None
    if side_file := options.gates_json or (None if scaled else _side_file_beside(sources)):
        study, shares = _apply_side_file(study, side_file, sources)
    if options.durations_s:
        if len(options.durations_s) != study.n_gates or not all(0 < value < np.inf for value in options.durations_s):
            raise InputError(f"--durations needs {study.n_gates} positive numbers, one for each gate.")
        study = replace(study, durations_s=tuple(options.durations_s), counts=None)
    if options.gate_values == "concentration" or (scaled and study.shares):
        return study
    is_settled = scaled and options.gate_values == "auto" and not options.durations_s
    if shares is None and not is_settled and _are_counts(study, totals, options):
        shares = study.weights
    totals = totals if shares is None else totals / shares
    if _spread(totals) > MOTION_EXPLAINS and not (scaled and sources[0].n_volumes > 1):
        raise _unexplained(totals, sources, divided=shares is not None)
    if shares is None:
        return study
    study.gates[:] /= shares.astype(np.float32)[:, None, None, None]
    note = "Each gate was divided by its share of the scan time" + (", from gates.json." if side_file else ".")
    return replace(study, shares=tuple(shares.tolist()), notes=(*study.notes, note))


def scale_partners(study: GatedStudy, high: GatedStudy) -> GatedStudy:
    """Attach high-dose gates, brought to the study's scale by one factor for all of them."""
    factor, reason = 1.0, "the injected doses"
    if study.suv_factor and high.suv_factor:
        factor = high.suv_factor / study.suv_factor
    elif study.dose_bq and high.dose_bq:
        factor = study.dose_bq / high.dose_bq
    low_total, high_total = (sum(np.nansum(gate, dtype=np.float64) for gate in s.gates) for s in (study, high))
    if _spread(np.array([low_total, high_total * factor])) > MOTION_EXPLAINS:
        factor, reason = low_total / high_total, "the ratio of the two studies' totals"
    notes = study.notes
    if factor != 1:
        high.gates[:] *= np.float32(factor)
        notes += (f"The high-dose gates were multiplied by {factor:.4g}, from {reason}.",)
    inputs = (*study.inputs, *(entry | {"role": "high dose"} for entry in high.inputs if entry not in study.inputs))
    # Low-dose realisations of one scan share their partners, and so their key.
    return replace(study, high_dose=high.gates, notes=notes, inputs=inputs, patient_key=high.patient_key)


def _spread(totals: np.ndarray) -> float:
    return float(totals.max() / totals.min() - 1)


def _to_first_dose(study: GatedStudy, totals: np.ndarray, sources: Sequence[Source]) -> tuple[GatedStudy, np.ndarray]:
    """Series that state different doses or decay times agree in SUV, not in their stored values."""
    factors = [source.suv_factors for source in sources if source.suv_factors is not None]
    if len(factors) != study.n_gates or np.allclose(factors, factors[0], rtol=1e-4, atol=0):
        return study, totals
    ratios = (np.array(factors) / factors[0]).astype(np.float32)
    study.gates[:] *= ratios[:, :, None, None]
    note = "The gates state different doses or reference times, and were put on the first gate's scale by their SUV."
    return replace(study, notes=(*study.notes, note)), totals * ratios.mean(1)


def _are_counts(study: GatedStudy, totals: np.ndarray, options: ReadOptions) -> bool:
    """Whether each gate is low by its share of the time."""
    if options.gate_values == "counts":
        return True
    if not (study.durations_s or study.counts):
        return False
    as_stored, divided = _spread(totals), _spread(totals / study.weights)
    if as_stored > MOTION_EXPLAINS:
        return divided <= MOTION_EXPLAINS
    if options.durations_s and as_stored > 0.02 and divided < as_stored / 3:
        raise InputError(
            f"The gates' totals follow their durations, but differ by only {as_stored:.0%}, as motion alone could make "
            "them. Pass --gate-values counts if each gate is low by its share of the time, or else "
            "--gate-values concentration."
        )
    return False


def _unexplained(totals: np.ndarray, sources: Sequence[Source], *, divided: bool) -> InputError:
    relative = ", ".join(f"{total:.2f}" for total in totals / np.median(totals))
    found = (
        f"The gates' totals differ by more than motion explains ({relative} of their median, from {sources[0].name} on)"
    )
    if divided:
        return InputError(
            f"{found} once each is divided by its share of the time. Check that the shares are of these gates, in "
            "this order. If the reconstructor has allowed for the time already, pass --gate-values concentration."
        )
    return InputError(
        f"{found}. If they differ in length, pass each one's time with --durations, or the side file of mdpet gate "
        "with --gates-json. If they are right as they are, pass --gate-values concentration."
    )


def _read_side_file(path: Path) -> dict:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Give the gates.json of mdpet gate.") from error
    return content if isinstance(content, dict) and content.get("format") == "mdpet-gates" else {}


def _rows_by_name(content: dict, sources: Sequence[Source]) -> list[dict]:
    """The row of each source, if all are named after the list-mode gates that they were made from."""
    rows = {str(row.get("file")).split(".")[0]: row for row in content.get("gates", ())}
    found = [
        [row for stem, row in rows.items() if stem in f"{source.files[0].parent.name}/{source.files[0].name}"]
        for source in sources
        if source.n_volumes == 1
    ]
    return [match[0] for match in found] if [len(match) for match in found] == [1] * len(sources) else []


def _side_file_beside(sources: Sequence[Source]) -> Path | None:
    """A gates.json in the images' folder, or in one just above it if the images bear its gates' names."""
    folder = sources[0].files[0].absolute().parent
    several = sum(source.n_volumes for source in sources) > 1
    for path in (parent / "gates.json" for parent in (folder, *folder.parents[:2])):
        content = _read_side_file(path) if path.is_file() else {}
        if content and (_rows_by_name(content, sources) or (several and path.parent == folder)):
            return path
    return None


def _apply_side_file(study: GatedStudy, path: Path, sources: Sequence[Source]) -> tuple[GatedStudy, np.ndarray]:
    content = _read_side_file(path)
    if content.get("version") != 1:
        raise InputError(f"{path} is not a version 1 side file of mdpet gate. Gate again, or pass --durations.")
    try:
        rows = _rows_by_name(content, sources) or content["gates"]
        shares, durations, counts = np.array(
            [[row["share"] * row.get("decay_factor", 1), row["live_time_s"], row["counts"]] for row in rows], float
        ).T
        dose_bq = study.dose_bq or float(content.get("dose_bq") or 0) or None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} lacks a gate's share, live time or counts. Gate again.") from error
    if len(rows) != study.n_gates:
        raise InputError(
            f"{path} lists {len(rows)} gates, but there are {study.n_gates} images. Give one for each gate."
        )
    if not ((shares > 0) & (shares < 2) & (durations > 0)).all():
        raise InputError(f"{path} gives a gate no time, or a share far above 1. Leave empty gates out.")
    return replace(study, durations_s=tuple(durations.tolist()), counts=tuple(counts.tolist()), dose_bq=dose_bq), shares
