"""Work through studies in long-lived processes, so that each loads PyTorch and the weights once."""

from __future__ import annotations

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from threading import Thread

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from mdpet_cli.cohort.studies import Study, attempt, record_failure
from mdpet_cli.ledger import Ledger
from mdpet_cli.threads import THREAD_LIMITS


def run_locally(
    studies: Sequence[Study], ledger: Ledger, jobs: int, threads: int, tell: Callable[[int], None] | None = None
) -> None:
    """Each worker is a pool of its own: a shared pool would lose every study under way when one process crashed."""

    def new_worker() -> ProcessPoolExecutor:
        limits = dict.fromkeys(THREAD_LIMITS, str(threads))
        return ProcessPoolExecutor(1, initializer=_end_with_parent, initargs=(os.getpid(),), env=limits)

    waiting = deque(studies)
    idle: list[ProcessPoolExecutor] = []
    busy: dict[Future[None], tuple[ProcessPoolExecutor, Study]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                worker, study = idle.pop() if idle else new_worker(), waiting.popleft()
                busy[worker.submit(attempt, study, ledger)] = worker, study
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                worker, study = busy[future]
                try:
                    future.result()
                    idle.append(worker)
                except BrokenProcessPool:
                    record_failure(study, ledger, "Its process crashed or was killed. If memory ran out, lower --jobs.")
                    worker.shutdown()
                except OSError as error:
                    record_failure(study, ledger, f"Its folder cannot be written: {error.strerror}.")
                    idle.append(worker)
                del busy[future]
            if tell:
                tell(len(studies) - len(waiting) - len(busy))
    finally:
        for worker, _ in busy.values():
            worker.shutdown(kill_workers=True)
        for worker in idle:
            worker.shutdown()


def _end_with_parent(parent: int) -> None:
    """A worker whose batch was killed outright would otherwise hold its memory for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGINT)  # which stops a reconstructor and clears scratch files
        time.sleep(5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    Thread(target=watch, daemon=True).start()
