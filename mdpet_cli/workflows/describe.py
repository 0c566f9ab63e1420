"""The facts about a study that `import`, `info` and the reports state. None of them identifies the patient."""

from __future__ import annotations

from typing import Any

import numpy as np

from mdpet_cli.imaging.images import GatedStudy


def describe_study(study: GatedStudy) -> dict[str, Any]:
    """Sizes are in the order x, y, z of the stored axes, and `orientation` says where each of those points."""
    directions = study.grid.affine[:3, :3].T
    columns = {"duration_s": study.durations_s, "counts": study.counts, "divided_by": study.shares}
    gates = [
        {"gate": index + 1, "weight": float(study.weights[index])}
        | {name: values[index] if values else None for name, values in columns.items()}
        | {"sum": _total(gate), "max": _finite(np.fmax.reduce(gate, axis=None))}
        for index, gate in enumerate(study.gates)
    ]
    return {
        "n_gates": study.n_gates,
        "matrix": list(study.grid.shape[::-1]),
        "spacing_mm": list(study.grid.spacing_mm[::-1]),
        "origin_lps_mm": study.grid.affine[:3, 3].tolist(),
        "orientation": "".join(("LPS" if d[np.abs(d).argmax()] > 0 else "RAI")[np.abs(d).argmax()] for d in directions),
        "unit": study.unit,
        "has_suv": study.suv_factors is not None,
        "suv_factor": study.suv_factor,
        "dose_bq": study.dose_bq,
        "has_high_dose": study.high_dose is not None,
        "gates": gates,
        "inputs": list(study.inputs),
        "notes": list(study.notes),
    }


def _total(gate: np.ndarray) -> float | None:
    total = gate.sum(dtype=np.float64)
    return _finite(gate.sum(dtype=np.float64, where=~np.isnan(gate)) if np.isnan(total) else total)


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
