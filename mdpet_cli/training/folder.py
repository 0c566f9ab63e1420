"""The folder of a training run. Each file is replaced in one move, so a run may be killed at any moment."""

import csv
import json
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from mdpet_cli.errors import InputError
from mdpet_cli.outputs import staged_file, staged_folder

VERSION = 1
LAST, BEST = "last.safetensors", "best.safetensors"
_CHECKPOINT = "checkpoint.pt"
_OUTPUTS = (LAST, BEST, _CHECKPOINT, "history.csv", "curves.png", "result.json", "fold-[0-9]*")

type Row = dict[str, Any]


@contextmanager
def claim(folder: Path, recipe_file: Path, identity: Row, inputs: Sequence[Path], force: bool) -> Iterator[None]:
    """Start a run in `folder`, or take up the one there if it has the same `identity`. `force` starts afresh."""
    record, lock = folder / "run.json", FileLock(folder / ".lock", timeout=0)
    identity = json.loads(json.dumps({"format": "mdpet-run", "version": VERSION} | identity))
    with ExitStack() as stack:
        try:
            if record.exists():
                stack.enter_context(lock)
            if record.exists() and not force:
                _check_same_run(record, identity)
            else:
                with staged_folder(folder, force=force, inputs=[recipe_file, *inputs], stale=_OUTPUTS) as scratch:
                    (scratch / "recipe.toml").write_bytes(recipe_file.read_bytes())
                    (scratch / record.name).write_text(json.dumps(identity, indent=1))
                stack.enter_context(lock)
        except Timeout:
            raise InputError(
                f"Another mdpet train is running in {folder}. Stop it, or choose another folder."
            ) from None
        yield


def _check_same_run(record: Path, identity: Row) -> None:
    try:
        earlier = dict(json.loads(record.read_bytes()))
    except (ValueError, TypeError):
        earlier = {}
    if differing := [key for key in identity if earlier.get(key) != identity[key]]:
        raise InputError(
            f"{record.parent} holds a run that differs in its {differing[0].replace('_', ' ')}. "
            "Repeat its command to resume it, choose another folder, or pass --force to start afresh."
        )


def save_checkpoint(folder: Path, state: Row) -> None:
    with staged_file(folder / _CHECKPOINT, force=True) as path:
        torch.save(state, path)


def load_checkpoint(folder: Path) -> Row | None:
    """Only tensors and plain values are read, so no code runs."""
    if not (path := folder / _CHECKPOINT).exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():  # PyTorch writes checksums, but does not check them
                raise zipfile.BadZipFile(member)
        return torch.load(path, "cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError) as error:
        raise InputError(f"{path} is damaged. Start a new run with --from {folder / LAST}.") from error


def save_result(folder: Path, result: Row) -> None:
    with staged_file(folder / "result.json", force=True) as path:
        path.write_text(json.dumps(result, indent=1))


def _columns(history: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in history for name in row))


def save_history(folder: Path, history: list[Row]) -> None:
    with staged_file(folder / "history.csv", force=True) as path, path.open("w", newline="") as stream:
        table = csv.DictWriter(stream, _columns(history))
        table.writeheader()
        table.writerows(history)


def save_curves(folder: Path, history: list[Row]) -> None:
    """One panel for each loss and validation score, with one line for each stage."""
    from matplotlib.figure import Figure

    names = [name for name in _columns(history) if name not in ("stage", "step", "seconds")]
    n_rows = -(-len(names) // 4)
    figure = Figure((14, 2.8 * n_rows))
    figure.subplots_adjust(0.06, 0.2 / n_rows, 0.98, 1 - 0.12 / n_rows, 0.3, 0.5)
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(n_rows, 4, place, title=name, xlabel="step")
        for stage in sorted({row["stage"] for row in history if name in row}):
            steps, values = zip(
                *((r["step"], r[name]) for r in history if r["stage"] == stage and name in r), strict=True
            )
            axes.plot(steps, values, ".-", color=f"C{stage}", label=f"stage {stage}" if stage else "start")
        axes.legend()
    with staged_file(folder / "curves.png", force=True) as path:
        figure.savefig(path, dpi=80)
