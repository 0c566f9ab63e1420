"""Take simulated list-mode through STIR with `mdpet run`, and hold the result against the truth.

    python benchmarks/chain_stir.py TRACE FOLDER [--keep 1.5%] [--model FILE]

TRACE is a real breathing trace of 130 s or more. Needs STIR on the PATH. FOLDER keeps the scans (1 GB) and the
reconstructions, so the first run takes about ten minutes and later ones only correct again. Exits with 1 on a miss.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from mdpet_cli.formats.nifti import read_field
from mdpet_cli.formats.read import read_study, read_volume
from mdpet_cli.imaging.hotspots import measure_spot
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.regions import ball

RECIPE = Path(__file__).parents[1] / "examples" / "stir" / "reconstruct_phantom.sh"


def mdpet(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "mdpet_cli", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def static_image(folder: Path, recipe: Path, *making: object) -> tuple[Volume, float]:
    """STIR's image of the ungated scan in `folder`, which the mdpet command `making` writes, and its header's dose."""
    scan, image = folder / "scan.l.hdr", folder / "image.hv"
    if not scan.exists():
        mdpet(*making)
    if not image.exists():
        subprocess.run([recipe, scan, image], capture_output=True, check=True)
    return read_volume(image), mdpet("info", scan)["dose_bq"]


def within(values: np.ndarray, image: Volume, position_mm: np.ndarray, radius_mm: float) -> np.ndarray:
    box, distance = ball(image.grid, position_mm, radius_mm)
    return values[..., *box][..., distance <= radius_mm]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", default="1.5%")
    parser.add_argument("--model", default="default")
    given = parser.parse_args()
    folder, label = given.folder.absolute(), given.keep.replace("%", "pct")
    folder.mkdir(parents=True, exist_ok=True)
    if not (recipe := folder / RECIPE.name).exists():
        shutil.copy(RECIPE, recipe)

    moving, still, thinned, result = (folder / name for name in ("moving", "still", f"thin-{label}", f"run-{label}"))
    simulate, scan = ("simulate", "--trace", given.trace, "--rate", 1e6, "-o"), moving / "scan.l.hdr"
    images = {
        "ungated, all counts": static_image(moving, recipe, *simulate, moving),
        "motion-free, all counts": static_image(still, recipe, *simulate, still, "--excursion", 0, "--seed", 1),
        "ungated, thinned": static_image(thinned, recipe, "thin", scan, "--keep", given.keep, "-o", thinned / "scan"),
    }
    (result / "report.json").unlink(missing_ok=True)  # so that the last step runs on the present code
    recon = f"{shlex.quote(str(recipe))} {{input}} {{output}}"
    run = mdpet(
        "run",
        scan,
        "--trace",
        given.trace,
        "--keep",
        given.keep,
        "--recon",
        recon,
        "--model",
        given.model,
        "-o",
        result,
    )
    study, dose_bq = read_study([result / "study.h5"]), run["report"]["study"]["dose_bq"]
    images["gates' mean, unaligned"] = study.mean(), dose_bq
    images |= {name: (read_volume(result / f"{name}.nii.gz"), dose_bq) for name in ("average", "denoised")}

    truth, sharp = json.loads((moving / "truth.json").read_bytes()), images["motion-free, all counts"][0]
    lesion, liver = (
        sharp.grid.corners_mm.mean(0) + np.multiply(truth["organs"][name]["centre_mm"], (1, 1, -1))
        for name in ("lesion", "liver")
    )
    down = np.array([0, 0, -truth["gate_excursion_mm"] / 2])
    figures = {}
    for name, (image, dose) in images.items():
        organ = within(image.values, image, liver + down, 40) / dose
        peak = max(measure_spot(image, place).peak for place in (lesion, lesion + down)) / dose
        figures[name] = np.array([peak, organ.mean()]), organ.std() / organ.mean()
    base = np.array([figures["motion-free, all counts"][0][0], figures["ungated, all counts"][0][1]])
    ratios = {name: pair / base for name, (pair, _) in figures.items()}
    print(f"{'Uptake over dose':26} {'lesion peak':>12} {'liver mean':>11} {'liver noise':>12}")
    for name, (peak, mean) in ratios.items():
        print(f"{name:26} {peak:12.3f} {mean:11.3f} {figures[name][1]:12.1%}")
    gates = within(study.gates, sharp, liver + down, 40).mean(1) / dose_bq / base[1]
    print("Liver mean in each gate:", gates.round(3), f"({run['gating']['gates'][0]['counts']:,} counts in gate 1)")

    fields = (read_field(path)[0] for path in sorted((result / "fields").iterdir()))
    moved_mm = np.array([-within(field[2], sharp, lesion, 8).mean() for field in fields])
    true_mm = np.array(truth["gate_displacement_mm"])
    print("Lesion's displacement, mm:", moved_mm.round(1))
    print("Truth, mm:                ", (true_mm - true_mm[run["report"]["reference_gate"] - 1]).round(1))
    miss = {name: abs(peak - 1) for name, (peak, _) in ratios.items()}
    worst_liver = max(abs(mean - 1) for _, mean in ratios.values())
    checks = {
        f"Excursion {np.ptp(moved_mm):.1f} mm, true {np.ptp(true_mm):.1f}, within 2 mm": (
            abs(np.ptp(moved_mm) - np.ptp(true_mm)) <= 2
        ),
        "The corrected peaks are nearer the motion-free one than the ungated peaks are": (
            max(miss["average"], miss["denoised"]) < min(miss["ungated, all counts"], miss["ungated, thinned"])
        ),
        f"Liver means agree to {worst_liver:.1%}, within 3%": worst_liver <= 0.03,
    }
    for text, holds in checks.items():
        print("met   " if holds else "MISSED", text)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
