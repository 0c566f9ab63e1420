"""Time `mdpet correct` beside elastix's registration alone.

    uv run --group peers python benchmarks/correct.py STUDY_FOLDER...

Each folder holds one study as gate-*.nii.gz; `mdpet demo` writes one to its `gates` folder.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter
from timeit import repeat

from mdpet_cli.correction import correct_study
from mdpet_cli.formats.read import read_study


def whole_process(gates: list[Path]) -> tuple[float, float]:
    """Seconds and peak memory in GB of the command, with start-up, files and the report."""
    with tempfile.TemporaryDirectory() as folder:
        start = perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "mdpet_cli", "correct", *gates, "-o", folder, "--quiet"])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("mdpet correct failed")
        return perf_counter() - start, usage.ru_maxrss / 1e6


def measure(gates: list[Path], process_s: float, memory_gb: float) -> None:
    import elastix

    study = read_study(gates)
    result = correct_study(study)
    computing_s = median(repeat(lambda: correct_study(study), number=1, repeat=5))
    elastix.parameters()
    start = perf_counter()
    elastix.register(study, result.motion.reference_gate)
    peer_s = perf_counter() - start
    print(f"{gates[0].parent.name}: {study.n_gates} gates of {study.grid.shape[::-1]} on {result.model['device']}")
    print(f"  elastix, registration alone   {peer_s:6.2f} s")
    print(f"  motion, warping and denoising {computing_s:6.2f} s  {peer_s / computing_s:5.1f} times faster")
    print(f"  the whole process, in {memory_gb:.1f} GB  {process_s:6.2f} s  {peer_s / process_s:5.1f} times faster")


if __name__ == "__main__":
    studies = [sorted(Path(folder).glob("gate-*.nii.gz")) for folder in sys.argv[1:]]
    # First, because a child's peak memory starts from its parent's.
    processes = [sorted(whole_process(gates) for _ in range(3))[1] for gates in studies]
    for gates, process in zip(studies, processes, strict=True):
        measure(gates, *process)
