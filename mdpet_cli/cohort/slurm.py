"""Work through studies as a Slurm job array."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from mdpet_cli.cohort.studies import Study, record_failure
from mdpet_cli.cohort.workers import run_locally
from mdpet_cli.errors import InputError
from mdpet_cli.ledger import Ledger

LOGS = "slurm-logs"
THREADS = 4
_DEFAULTS = {"job-name": "mdpet", "time": "4:00:00", "mem": "16G"}


def run_on_slurm(
    studies: Sequence[Study],
    ledger: Ledger,
    jobs: int,
    threads: int,
    sbatch: Mapping[str, str],
    tell: Callable[[int], None],
) -> None:
    """Deal the studies out to `jobs` tasks and wait for them. `sbatch` holds options such as `partition` or `gres`."""
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("--slurm needs sbatch and srun, which are not on the PATH. Run it on a login node.")
    asked = {name.replace("_", "-"): value or True for name, value in sbatch.items()}
    defaults = {name: value for name, value in _DEFAULTS.items() if not any(key.startswith(name) for key in asked)}
    options = {name.replace("-", "_"): value for name, value in (defaults | asked).items()}
    executor = submitit.SlurmExecutor(ledger.folder / LOGS)
    executor.update_parameters(cpus_per_task=threads, stderr_to_stdout=True, additional_parameters=options)
    shares = [studies[first::jobs] for first in range(min(jobs, len(studies)))]
    try:
        tasks = executor.submit_array([partial(run_locally, share, ledger, 1, threads) for share in shares])
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"Slurm did not take the job: {str(error).strip()}") from None
    waiting, pause_s = list(studies), 0.5
    try:
        while True:
            ended = all(task.done() for task in tasks)
            waiting = [study for study in waiting if not {"key", "error"} & ledger.read(study.name).keys()]
            tell(len(studies) - len(waiting))
            if ended or not waiting:
                break
            time.sleep(pause_s := min(10, 1.2 * pause_s))
    except KeyboardInterrupt:
        for task in tasks:
            task.cancel(check=False)
        raise
    left = {study.name for study in waiting}
    for task, share in zip(tasks, shares, strict=True):
        for study in (study for study in share if study.name in left):
            message = f"Slurm job {task.job_id} ended before this study did. See {task.paths.stdout}, and run again."
            record_failure(study, ledger, message)
