"""One study of a cohort: what to do, and what came of it."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from mdpet_cli.errors import InputError, explain
from mdpet_cli.ledger import Ledger, clear_scratch


@dataclass(frozen=True)
class Study:
    """`work` fills the study's own folder and returns a result for JSON. It must pickle, as another process runs it."""

    name: str
    command: str
    work: Callable[[bool], dict[str, Any]] | None = None
    """Is told whether it may overwrite."""
    key: str = ""
    """The fingerprint of the inputs and settings."""
    problem: str | None = None
    """Why there is no `work`."""
    disposable: tuple[str, ...] = ()
    """Intermediate outputs that may be deleted without the study counting as missing."""


def attempt(study: Study, ledger: Ledger) -> None:
    """Do the study and record the outcome, good or bad. The lock keeps out workers left over from a killed batch."""
    assert study.work
    with ledger.lock(study.name):
        if ledger.is_finished(study.name, study.key):
            return
        start, folder = perf_counter(), ledger.folder / study.name
        folder.mkdir(exist_ok=True)
        clear_scratch(folder)
        try:
            result = study.work(any(folder.iterdir()))
        except Exception as error:
            record_failure(study, ledger, _explain(error, ledger.records / f"{study.name}.log"))
            with suppress(OSError):
                folder.rmdir()
        else:
            seconds = round(perf_counter() - start, 2)
            outputs = [path for path in folder.iterdir() if path.name not in study.disposable]
            ledger.finish(study.name, study.key, outputs, command=study.command, result=result, seconds=seconds)


def record_failure(study: Study, ledger: Ledger, message: str) -> None:
    ledger.write(study.name, command=study.command, error=message)


def _explain(error: Exception, log: Path) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return explain(error)
    log.write_text("".join(traceback.format_exception(error)), encoding="utf-8")
    return f"Unexpected {type(error).__name__}: {error}. The traceback is in {log}."
