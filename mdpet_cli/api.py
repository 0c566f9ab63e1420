"""The functions that the commands call, under one name: `from mdpet_cli import api`.

Each is imported when it is first used, so gating never loads PyTorch. Paths may be given as text, and one path stands
for a list of one. Bad input raises `api.InputError`.
"""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

_NAMES = {
    "errors": "InputError",
    "chain.run": "run_chain",
    "chain.reconstructor": "Reconstructor",
    "listmode.gating": "gate",
    "listmode.thinning": "thin",
    "listmode.signals": "SignalChoice",
    "breathing.readers": "read_trace Columns",
    "breathing.schemes": "Scheme",
    "breathing.trace": "Trace",
    "simulation.listmode": "simulate_scan",
    "workflows.importing": "import_files describe_files",
    "workflows.correct": "correct_files denoise_files",
    "workflows.warp": "warp_files",
    "workflows.evaluate": "evaluate_files",
    "workflows.export": "ExportOptions",
    "formats.options": "ReadOptions",
    "formats.read": "read_study read_volume",
    "formats.nifti": "write_nifti",
    "correction": "correct_study denoise_study Correction",
    "imaging.grid": "Grid",
    "imaging.images": "Volume GatedStudy",
    "imaging.field": "MotionField",
    "imaging.warp": "warp_volume field_on",
    "imaging.hotspots": "measure_spot",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(import_module(f"mdpet_cli.{_HOMES[name]}"), name)
    globals()[name] = _taking_text(found) if inspect.isfunction(found) else found
    return globals()[name]


def _taking_text(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _as_annotated(value, str(signature.parameters[name].annotation))
        return function(*bound.args, **bound.kwargs)

    return call


def _as_annotated(value: Any, annotation: str) -> Any:
    if value is None or "Path" not in annotation:
        return value
    if "Sequence" not in annotation:
        return Path(value)
    return [Path(value)] if isinstance(value, str | os.PathLike) else [*map(Path, value)]
