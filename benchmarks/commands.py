"""Time each command as a process and through the API, on a small input and on one ten times as large.

    uv run python benchmarks/commands.py

The images are 6 gates of 96 x 80 x 56 voxels, repeated ten times along the body. The scans last 60 and 600 s.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import torch

from mdpet_cli import api
from mdpet_cli.simulation.study import Protocol, simulate_study


def jobs(scale: int) -> dict[str, Callable[[], object]]:
    """Each command line, and the call that does the same. Later ones read what earlier ones wrote."""
    scan, image = "phantom/scan.l.hdr", "result/average.nii.gz"
    return {
        f"simulate -o phantom --duration {60 * scale} --rate 20000": lambda: api.simulate_scan(
            "phantom", duration_s=60 * scale, prompts_per_s=20_000, force=True
        ),
        f"thin {scan} --keep 10% -o low.l": lambda: api.thin(scan, "low.l", [0.1], force=True),
        f"gate {scan} --trace phantom/trace.daf -o gated": lambda: api.gate(
            scan, "gated", api.SignalChoice(api.read_trace("phantom/trace.daf")), force=True
        ),
        "info gates": lambda: api.describe_files("gates"),
        "import gates -o study.h5": lambda: api.import_files("gates", "study.h5", force=True),
        "correct study.h5 -o result": lambda: api.correct_files("study.h5", "result", force=True),
        f"denoise {image} -o static": lambda: api.denoise_files(image, "static", force=True),
        "warp gates --fields result -o warped": lambda: api.warp_files("gates", "result", "warped", force=True),
        f"evaluate static/denoised.nii.gz --reference {image}": lambda: api.evaluate_files(
            "static/denoised.nii.gz", image
        ),
    }


def measure(gates: np.ndarray, scale: int) -> dict[str, tuple[float, float]]:
    seconds = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("gates").mkdir()
        for number, gate in enumerate(np.tile(gates, (1, scale, 1, 1)), 1):
            api.write_nifti(f"gates/gate-{number}.nii.gz", api.Volume(gate, api.Grid.axial(gate.shape, (4, 4, 4))))
        for line, call in jobs(scale).items():
            command = [sys.executable, "-m", "mdpet_cli", *line.split()]
            process_s = timeit(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL), number=1)
            if scale == 1:
                call()  # imports and weights
            seconds[line.split()[0]] = process_s, timeit(call, number=1)
    return seconds


if __name__ == "__main__":
    protocol = Protocol(excursion_mm=15, counts_per_ml=2000, typical=True, artefacts=False)
    gates = simulate_study(8001, protocol, torch.device("cpu")).gates.numpy()
    small, large = measure(gates, 1), measure(gates, 10)
    print("| Command | Process, s | API, s | Ten times the input: process | API |\n|---|---|---|---|---|")
    for name, (process_s, api_s) in small.items():
        ratios = f"{large[name][0] / process_s:.1f} x | {large[name][1] / api_s:.1f} x"
        print(f"| `{name}` | {process_s:.2f} | {api_s:.2f} | {ratios} |")
