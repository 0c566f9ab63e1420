"""`mdpet batch`: do the studies that are missing, and sum up all of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mdpet_cli.cohort import slurm
from mdpet_cli.cohort.studies import Study
from mdpet_cli.cohort.summary import SUMMARIES, outcome, write_summaries
from mdpet_cli.cohort.workers import run_locally
from mdpet_cli.errors import InputError
from mdpet_cli.ledger import Ledger
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.threads import thread_count


def run_batch(
    studies: Sequence[Study],
    output: Path,
    *,
    jobs: int = 1,
    threads: int | None = None,
    sbatch: Mapping[str, str] | None = None,
    force: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Give each study a folder in `output`, and write `summary.csv` and `index.html`. With `sbatch`, use Slurm.

    Returns the counts of studies that were `done` now, `kept` from before and `failed`, and a row for each.
    """
    for study in (study for study in studies if study.name.casefold() in (*SUMMARIES, slurm.LOGS)):
        raise InputError(f"No study can be called {study.name}, as the batch writes that itself. Rename it.")
    ledger = Ledger(output.absolute(), "batch")
    with ledger.opened(force=force):
        studies = [study if force else _unless_in_the_way(study, ledger) for study in studies]
        ready = [study for study in studies if not study.problem]
        missing = [study for study in ready if force or not ledger.is_finished(study.name, study.key)]
        for study in missing:
            ledger.write(study.name, command=study.command)
        step = partial(progress, f"Working on {len(missing)} of {len(studies)} studies")

        def tell(count: int) -> None:
            step(count / len(missing))

        try:
            step(0)
            if missing and sbatch is not None:
                slurm.run_on_slurm(missing, ledger, jobs, threads or slurm.THREADS, sbatch, tell)
            elif missing:
                run_locally(missing, ledger, jobs, threads or max(1, thread_count() // min(jobs, len(missing))), tell)
        finally:
            rows = [outcome(study, ledger) for study in studies]
            write_summaries(ledger, rows)
    failed, kept = sum(row["status"] != "done" for row in rows), len(ready) - len(missing)
    counts = {"done": len(rows) - failed - kept, "kept": kept, "failed": failed}
    return {"format": "mdpet-batch", "version": 1, **counts, "studies": rows}


def _unless_in_the_way(study: Study, ledger: Ledger) -> Study:
    """Only what this batch wrote with the same command may be replaced unasked."""
    folder, before = ledger.folder / study.name, ledger.read(study.name).get("command")
    if study.problem or before == study.command or not (folder.is_file() or any(folder.glob("*"))):
        return study
    held = f"the results of mdpet {before}" if before else "files that this batch did not write"
    return replace(study, problem=f"{folder} holds {held}. Choose another output folder, or pass --force.")
