"""How many threads our own pools may use."""

import os

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
"""The environment variables that numerical libraries read when they are first imported."""


def thread_count() -> int:
    """`OMP_NUM_THREADS`, which `--threads` and cluster schedulers set, or else the cores this process may use."""
    from joblib import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() and int(asked) > 0 else cpu_count()
