"""Time reading and writing DICOM against SimpleITK, and what the report adds to `mdpet correct`.

    python benchmarks/images.py --series STATIC_PET_DICOM_FOLDER --gates FOLDER_OF_NIFTI_GATES

The series is copied six times, as the gates of one scan. Each time is the best of a few runs that take turns.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

from mdpet_cli.formats.dicom.write import SeriesWriter
from mdpet_cli.formats.read import read_study

N_GATES = 6


def best_seconds(jobs: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def copy_as_gates(series: Path, folder: Path) -> list[Path]:
    folders = [folder / f"gate-{gate}" for gate in range(1, N_GATES + 1)]
    images = [pydicom.dcmread(path) for path in sorted(series.iterdir())]
    for gate, target in enumerate(folders, 1):
        target.mkdir(parents=True)
        series_uid = pydicom.uid.generate_uid()
        for number, image in enumerate(images):
            image.SeriesInstanceUID, image.SeriesNumber, image.SeriesDescription = series_uid, gate, f"Gate {gate}"
            image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = pydicom.uid.generate_uid()
            image.save_as(target / f"{number}.dcm")
    return folders


def time_dicom(series: Path, scratch: Path) -> None:
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    folders = copy_as_gates(series, scratch / "export")

    def list_series() -> list[tuple[str, ...]]:
        return [sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)) for folder in folders]

    listed, study, runs = list_series(), read_study([scratch / "export"]), count()
    theirs = sitk.GetArrayFromImage(sitk.ReadImage(listed[0], sitk.sitkFloat32))
    np.testing.assert_allclose(study.gates[0], theirs, rtol=1e-5)
    seconds = best_seconds(
        {
            "ours": lambda: read_study([scratch / "export"]),
            "sorting and reading": lambda: [sitk.ReadImage(files, sitk.sitkFloat32) for files in list_series()],
            "reading sorted files": lambda: [sitk.ReadImage(files, sitk.sitkFloat32) for files in listed],
            "writing": lambda: SeriesWriter(study).write(scratch / str(next(runs)), [study.mean()], "average", "mean"),
        },
        repeats=3,
    )
    print(f"Reading {N_GATES} x {study.grid.shape[0]} DICOM slices: {seconds['ours']:.2f} s")
    for name in ("sorting and reading", "reading sorted files"):
        print(f"  over SimpleITK {name} ({seconds[name]:.2f} s): {seconds['ours'] / seconds[name]:.2f}")
    print(f"Writing {study.grid.shape[0]} DICOM slices: {seconds['writing']:.2f} s")


def time_report(gates: Path, scratch: Path) -> None:
    command = [sys.executable, "-m", "mdpet_cli", "correct", gates, "-o", scratch / "out", "--force", "--quiet"]
    seconds = best_seconds(
        {flag: lambda flag=flag: subprocess.run([*command, flag], check=True) for flag in ("--report", "--no-report")},
        repeats=3,
    )
    print(
        f"mdpet correct on {gates.name}: {seconds['--report']:.2f} s, with --no-report {seconds['--no-report']:.2f} s"
    )
    print(f"  the report adds {seconds['--report'] / seconds['--no-report'] - 1:.0%} (target: under 20%)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=Path)
    parser.add_argument("--gates", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if arguments.series:
            time_dicom(arguments.series, Path(temporary))
        for gates in arguments.gates:
            time_report(gates, Path(temporary))
