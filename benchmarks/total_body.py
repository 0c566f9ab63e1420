"""Time and memory of `mdpet correct` on a study of total-body size, beside one of a quarter of its length.

    uv run python benchmarks/total_body.py [SLICES...]

The study is a simulated bed position, enlarged to 440 x 440 voxels of 1.65 mm, repeated along the body, in 8 gates.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from correct import whole_process

from mdpet_cli.formats.nifti import write_nifti
from mdpet_cli.imaging.filters import resize
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.simulation.study import Protocol, simulate_study

if __name__ == "__main__":
    protocol = Protocol(n_gates=8, excursion_mm=16, counts_per_ml=3000, typical=True, artefacts=False)
    gates = simulate_study(0, protocol, torch.device("cpu")).gates
    for n_slices in [int(text) for text in sys.argv[1:]] or (161, 645):
        grid = Grid.axial((n_slices, 440, 440), (1.65, 1.65, 1.65))
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder) / f"gate-{number}.nii" for number in range(1, 9)]
            for path, gate in zip(paths, gates, strict=True):
                bed = F.pad(resize(gate, (136, 194, 232)), (104, 104, 123, 123)).numpy()
                write_nifti(path, Volume(np.resize(bed, grid.shape), grid))
            seconds, memory_gb = whole_process(paths)
        print(
            f"440 x 440 x {n_slices} x 8: {seconds:.0f} s, {seconds / n_slices:.3f} s a slice, {memory_gb:.1f} GB",
            flush=True,
        )
