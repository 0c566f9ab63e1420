r"""Reconstruct a gate with Siemens' JSRecon12 and e7 tools, on Windows.

NOT RUN: it has never met those tools, and their file names differ between versions. Check it on a phantom first.

    mdpet run scan.ptd --trace breathing.daf -o result --depends-on support ^
        --recon "python examples\e7\reconstruct.py {input} {output} support parameters.txt"

SUPPORT is a folder with all that JSRecon12 needs except the list-mode: the normalisation, and the CT or the attenuation
map. PARAMETERS is its parameter file, set to a single frame over the whole scan.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

JSRECON = Path(r"C:\JSRecon12")
METHOD = "PSFTOF"


def main(gate: Path, output: Path, support: Path, parameters: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="e7-") as scratch:
        data, converted = Path(scratch, "gate"), Path(scratch, "gate-Converted", "gate-LM-00")
        shutil.copytree(support, data)
        for part in gate.parent.glob(f"{gate.name.partition('.')[0]}.*"):  # a header may come with a data file
            shutil.copy(part, data)
        subprocess.run(["cscript", JSRECON / "JSRecon12.js", data, parameters], check=True)
        for step in ("00-gate-LM-00-Histogramming", "01-gate-LM-00-Makeumap", f"04-gate-LM-00-{METHOD}"):
            subprocess.run([converted / f"Run-{step}.bat"], cwd=converted, check=True)
        (image,) = converted.glob(f"gate-LM-00-{METHOD}_000*.v.hdr")
        settings = "Run-05-gate-LM-00-IF2Dicom.txt"
        subprocess.run(["cscript", JSRECON / "IF2Dicom.js", image.name, settings], cwd=converted, check=True)
        shutil.move(converted / f"{image.stem}-DICOM", output)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
