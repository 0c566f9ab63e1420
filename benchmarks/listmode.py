"""Time `mdpet thin` and `mdpet gate` on a large simulated scan, beside `cp` and STIR's random rejection.

    python benchmarks/listmode.py [--gigabytes 2] [--folder DIR] [--stir PREFIX]

PREFIX is where STIR 6 is installed. The scan is in the page cache, as is what `cp` writes, so this measures the
processor and memory, not the disk. It needs about twice the scan's size free in DIR.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MDPET = [sys.executable, "-m", "mdpet_cli"]
REPEATS = 3
COUNTS_PER_MS = 400
"""The rate of a real Biograph mMR scan."""

STIR_SAMPLE = Path("etc/conda/test-files/stir/0/recon_test_pack/Siemens_mMR_seg2.hs")


def make_scan(folder: Path, gigabytes: float) -> None:
    """Simulating every event would take minutes, so each millisecond is drawn from a pool for its displacement."""
    import json

    import numpy as np

    from mdpet_cli.listmode.formats.petlink import PROMPT, TIME_TAG, WORD_COUNT
    from mdpet_cli.listmode.header import Header
    from mdpet_cli.simulation.listmode import simulate_scan
    from mdpet_cli.simulation.listmode_phantom import detect

    n_ms = round(gigabytes * 1e9 / 4 / (COUNTS_PER_MS + 1) / 1000) * 1000
    simulate_scan(folder, duration_s=n_ms / 1000, prompts_per_s=1, clock_error_s=7.3)
    truth = json.loads((folder / "truth.json").read_text())
    moved_mm = np.rint(np.repeat(truth["displacement_mm"], 25)[:n_ms]).astype(int)
    rng, pools = np.random.default_rng(0), {}
    for mm in np.unique(moved_mm):
        addresses = detect(np.full(1_500_000, mm, np.float32), rng)
        pools[mm] = (addresses[addresses >= 0] + PROMPT).astype("<u4")
    with (folder / "scan.l").open("wb") as file:
        for ms, (mm, at) in enumerate(zip(moved_mm.tolist(), rng.random(n_ms).tolist(), strict=True)):
            start = int(at * (len(pools[mm]) - COUNTS_PER_MS))
            file.write((TIME_TAG + ms).to_bytes(4, "little") + pools[mm][start : start + COUNTS_PER_MS].tobytes())
        os.fsync(file.fileno())
    header = Header.read(folder / "scan.l.hdr").with_values({WORD_COUNT: n_ms * (COUNTS_PER_MS + 1)})
    header.path.write_bytes(bytes(header))


def run(command: list[str], folder: Path, env: dict[str, str] | None = None) -> tuple[float, float]:
    """The wall time in seconds and the peak memory in MB of a command that writes into `folder / "out"`."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, env=env, stdin=quiet, stdout=quiet, stderr=quiet if env else None)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def time_stir(prefix: Path, folder: Path) -> float:
    """STIR's time for the whole scan, which would take minutes, from its time for the first 1% and the first 5%.

    It histograms the kept events. Its own template has five segments, so writing them costs little.
    """
    (folder / "part.l.hdr").write_text((folder / "scan.l.hdr").read_text().replace("scan.l", "part.l"))
    (folder / "thin.par").write_text(
        "lm_to_projdata Parameters :=\n"
        "input file := part.l.hdr\n"
        "output filename prefix := out/stir\n"
        f"template_projdata := {prefix / STIR_SAMPLE}\n"
        "seed := 1\n"
        "reject_if_above := 0.015\n"
        "End :=\n"
    )
    env = os.environ | {"STIR_CONFIG_DIR": str(next(prefix.glob("share/STIR-*/config")))}
    seconds = {}
    for percent in (1, 5):
        with (folder / "scan.l").open("rb") as scan:
            (folder / "part.l").write_bytes(scan.read((folder / "scan.l").stat().st_size * percent // 400 * 4))
        seconds[percent] = run([str(prefix / "bin/lm_to_projdata_with_random_rejection"), "thin.par"], folder, env)[0]
    return seconds[1] + (seconds[5] - seconds[1]) * 99 / 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--folder", type=Path, help="where to put the scratch files")
    parser.add_argument("--stir", type=Path, metavar="PREFIX")
    parser.add_argument("--make", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.make:
        make_scan(options.make, options.gigabytes)
        return
    gate = [*MDPET, "gate", "scan.l.hdr", "-o", "out/gates"]
    commands = {
        "cp": ["cp", "--reflink=never", "scan.l", "out/copy.l"],
        "thin --keep 1.5%": [*MDPET, "thin", "scan.l.hdr", "--keep", "1.5%", "-o", "out/low.l"],
        "thin --keep 50%": [*MDPET, "thin", "scan.l.hdr", "--keep", "50%", "-o", "out/low.l"],
        "gate --trace": [*gate, "--trace", "trace.daf"],
        "gate --trace --keep 1.5%": [*gate, "--trace", "trace.daf", "--keep", "1.5%"],
        "gate, signal from the events": gate,
    }
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        folder = Path(scratch)
        # In a process of its own, because a child's peak memory is never reported as less than its parent's.
        subprocess.run([sys.executable, __file__, "--make", scratch, f"--gigabytes={options.gigabytes}"], check=True)
        rounds = [{name: run(command, folder) for name, command in commands.items()} for _ in range(REPEATS)]
        stir_s = time_stir(options.stir.absolute(), folder) if options.stir else None
    best_s = {name: min(each[name][0] for each in rounds) for name in commands}
    print(
        f"{options.gigabytes:g} GB, best of {REPEATS}"
        + (f"; STIR needs {stir_s:.0f} s, extrapolated from 5% of the scan" if stir_s else "")
    )
    print(f"{'':30}{'seconds':>9}{'/ cp':>7}{'STIR /':>8}{'MB':>6}")
    for name, seconds in best_s.items():
        faster = f"{stir_s / seconds:.1f}" if stir_s else "-"
        memory_mb = max(each[name][1] for each in rounds)
        print(f"{name:30}{seconds:9.2f}{seconds / best_s['cp']:7.2f}{faster:>8}{memory_mb:6.0f}")


if __name__ == "__main__":
    main()
