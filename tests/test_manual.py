"""The tutorial, the API's page and the example scripts, run as a reader would run them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mdpet_cli import api

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


def shell(script, folder):
    done = subprocess.run(["bash", "-euc", script], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def follow(page, folder):
    """Run a page's blocks. Gives what its commands printed, and the variables that its Python left."""
    printed, variables = [], {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
            if language == "sh":
                printed.append(shell(code, folder))
            else:
                exec(code, variables)
    return printed, variables


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder, *follow("tutorial.md", folder)


def test_the_tutorial_ends_in_dicom_and_a_cohort(tutorial):
    folder, printed, _ = tutorial
    gating = json.loads((folder / "result" / "gates" / "gates.json").read_bytes())
    assert gating["signal"]["offset_s"] == pytest.approx(-10, abs=0.15)
    assert len(re.findall(r"\bkept\b", printed[2])) == 8
    dicom = api.read_volume(folder / "result" / "dicom" / "denoised")
    nifti = api.read_volume(folder / "result" / "denoised.nii.gz")
    assert dicom.values.sum() == pytest.approx(nifti.values.sum(), rel=1e-3)
    assert "2 done" in printed[-1]


def test_the_example_reconstructor_puts_the_lesion_where_it_is(tutorial):
    folder, _, variables = tutorial
    study = api.read_study(folder / "result" / "study.h5")
    truth = json.loads((folder / "phantom" / "truth.json").read_bytes())
    position = study.grid.to_world(np.moveaxis(np.indices(study.grid.shape), 0, -1))
    for gate, moved_mm in zip(study.gates, truth["gate_displacement_mm"], strict=True):
        expected = variables["lesion_mm"] - [0, 0, moved_mm]
        near = np.linalg.norm(position - expected, axis=-1) < 16
        assert np.average(position[near], 0, gate[near]) == pytest.approx(expected, abs=2)


def test_the_tutorial_sharpens_the_lesion(tutorial):
    *_, variables = tutorial
    assert variables["after"] > 1.1 * variables["before"]


def test_the_api_page(tutorial):
    folder = tutorial[0]
    _, variables = follow("api.md", folder)
    assert len(variables["record"]["gates"]) == 8
    assert (folder / "sharp.nii.gz").read_bytes() == (folder / "cohort/breathed-out/denoised.nii.gz").read_bytes()
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in dir(api) if not (re.search(rf"\b{name}\b", page) and getattr(api, name))] == []
    assert not hasattr(api, "nothing")


def test_the_api_loads_only_what_is_used(tmp_path):
    script = (
        "import sys; from mdpet_cli import api; print('numpy' in sys.modules); api.gate; print('torch' in sys.modules)"
    )
    assert shell(f'python -c "{script}"', tmp_path).split() == ["False", "False"]


def test_gate_and_thin(tmp_path):
    shell(f"{ROOT}/examples/gate_and_thin.sh .", tmp_path)
    assert [len(list((tmp_path / name).glob("*.l"))) for name in ("gates", "low-gates", "low")] == [6, 6, 6]


def test_step_by_step(tutorial):
    folder = tutorial[0]
    scan = "phantom/scan.l.hdr phantom/trace.daf"
    shell(f"GATES=2 examples/step_by_step.sh {scan} steps python examples/phantom_osem.py", folder)
    ours, theirs = (api.read_volume(folder / name / "average.nii.gz").values for name in ("steps/result", "result"))
    assert ours.sum() == pytest.approx(theirs.sum(), rel=0.03)


def test_dose_sweep(tutorial):
    folder = tutorial[0]
    recon = "'python examples/phantom_osem.py {input} {output}'"
    assert "keep-10pct,run,done" in shell(
        f"GATES=1 examples/dose_sweep.sh phantom/scan.l.hdr sweep {recon} 1 10%", folder
    )
    full, low = (api.read_study(folder / "sweep" / "results" / name / "study.h5") for name in ("keep-1", "keep-10pct"))
    assert low.gates.sum() / low.dose_bq == pytest.approx(full.gates.sum() / full.dose_bq, rel=0.03)


@pytest.mark.skipif(not shutil.which("OSMAPOSL"), reason="STIR is not installed")
def test_the_stir_pipelines(tmp_path):
    folder = tmp_path
    (folder / "examples").symlink_to(ROOT / "examples")
    shell("examples/stir/listmode_to_dicom.sh stir --gates 2", folder)
    assert len(list((folder / "stir" / "result" / "dicom" / "denoised").iterdir())) == 127
    shell("mdpet thin stir/phantom/scan.l.hdr --keep 0.1% -o few && examples/stir/count_events.sh few.l.hdr", folder)
