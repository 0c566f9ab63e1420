"""Kill a batch of 30 small studies half-way, start it again, and compare every result with a single run's.

    python benchmarks/chain_batch.py [--jobs N] [--processes N]

Two studies are broken. The first `--processes` single runs are commands of their own, which gives the time that a batch
saves. The others are calls in this process. Exits with 1 on any difference.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import torch

from mdpet_cli import api
from mdpet_cli.simulation.study import Protocol, simulate_study
from mdpet_cli.simulation.truth import as_gated_study

MDPET = (sys.executable, "-m", "mdpet_cli")
NAMES = [f"p{number:02}" for number in range(1, 31)]
CUT_OFF, MISSING = "p05", "p22"


def write_cohort(folder: Path) -> None:
    """Each study is another part of one simulated torso."""
    study = as_gated_study(simulate_study(0, Protocol(counts_per_ml=3000, typical=True), torch.device("cpu")))
    for number, name in enumerate(name for name in NAMES if name != MISSING):
        shifts = number % 5 - 2, number // 5 - 3, 0
        box = tuple(slice(n // 2 - 16 + s, n // 2 + 16 + s) for n, s in zip(study.grid.shape, shifts, strict=True))
        (folder / name).mkdir()
        for gate, values in enumerate(study.gates, 1):
            api.write_nifti(folder / name / f"gate-{gate}.nii.gz", api.Volume(values[box], study.grid.crop(box)))
    os.truncate(folder / CUT_OFF / "gate-2.nii.gz", 5000)
    (folder / "studies.csv").write_text("\n".join(["input", *NAMES]))


def contents(folder: Path) -> dict[object, object]:
    """The bytes of every image, and the report without its timings."""
    report = json.loads((folder / "report.json").read_bytes()) | {"seconds": None}
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.nii.gz")} | report


def main(folder: Path, jobs: int, processes: int) -> bool:
    write_cohort(folder)
    output = folder / "cohort"
    batch = [*MDPET, "batch", folder / "studies.csv", "-o", output, f"--jobs={jobs}", "--threads=1", "--json"]
    with subprocess.Popen(batch, start_new_session=True) as process:
        while len(list(output.glob("*/report.json"))) < 14 and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        os.killpg(process.pid, signal.SIGKILL)
    start = time.perf_counter()
    again = subprocess.run(batch, capture_output=True, text=True)
    batch_s, result = time.perf_counter() - start, json.loads(again.stdout)
    print(f"After the kill: {result['kept']} kept, {result['done']} done, exit code {again.returncode}\n{again.stderr}")

    good, seconds = [name for name in NAMES if name not in (CUT_OFF, MISSING)], []
    for name in good[:processes]:
        start = time.perf_counter()
        subprocess.run([*MDPET, "correct", folder / name, "-o", folder / "single" / name, "--quiet"], check=True)
        seconds.append(time.perf_counter() - start)
    for name in good[processes:]:
        api.correct_files(folder / name, folder / "single" / name)
    same = sum(contents(output / name) == contents(folder / "single" / name) for name in good)
    moving = sum(bool(row.get("largest_motion_mm")) for row in result["studies"])
    print(f"{same} of {len(good)} results are identical to single runs. Motion was found in {moving}.")
    ratio = sum(seconds) / len(seconds) / (batch_s / result["done"])
    print(f"Per study, a batch of {jobs} worker(s) is {ratio:.1f} times as fast as one command after another.")
    failed = [row["study"] for row in result["studies"] if row["status"] == "failed"]
    return same == len(good) and failed == [CUT_OFF, MISSING] and again.returncode == 1 and 0 < result["kept"] < 28


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--processes", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch), **vars(parser.parse_args())))
