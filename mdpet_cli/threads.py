"""How many threads our own pools may use."""

import os

from joblib import cpu_count


def thread_count() -> int:
    """`OMP_NUM_THREADS`, which `--threads` and cluster schedulers set, or else the cores this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() and int(asked) > 0 else cpu_count()
