import shlex
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest

from mdpet_cli.breathing.readers import read_trace
from mdpet_cli.breathing.schemes import Scheme
from mdpet_cli.listmode.gating import gate
from mdpet_cli.listmode.signals import SignalChoice
from mdpet_cli.simulation.listmode import simulate_scan


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    """A small scan, and images that a stand-in reconstructor copies: each is low by its gate's share of the time."""
    folder = tmp_path_factory.mktemp("phantom")
    simulate_scan(folder, duration_s=20, prompts_per_s=1000)
    signal = SignalChoice(read_trace(folder / "trace.daf"), check=False)
    for number, row in enumerate(gate(folder / "scan.l.hdr", folder / "gates", signal, Scheme(gates=3))["gates"], 1):
        values = np.zeros((16, 16, 16), np.float32)
        values[3:13, 3:13] = np.random.default_rng(number).normal(900 * row["share"], 10, (10, 10, 16))
        nibabel.save(nibabel.Nifti1Image(values, np.diag([4, 4, 4, 1])), folder / f"image-{number}.nii")
    return folder


@pytest.fixture
def site(phantom, tmp_path, mdpet):
    """`run(*options)` is mdpet run with a reconstructor that notes its calls, and obeys the shell code in `before`."""
    script, before, calls = tmp_path / "my recon.sh", tmp_path / "before.sh", tmp_path / "calls"
    before.touch()
    calls.touch()
    script.write_text(f'#!/bin/sh\necho $3 >>{calls}\n. {before}\ncp {phantom}/image-$3.nii "$2.nii"\n')
    script.chmod(0o755)
    recon = f"{shlex.quote(str(script))} {{input}} {{output}} {{gate}}"

    def run(*options, scan=phantom / "scan.l.hdr", output=tmp_path / "out"):
        usual = ("--trace", phantom / "trace.daf", "--no-check", "--gates", 3, "--no-report", "--json")
        return mdpet("run", scan, *usual, "--recon", recon, "-o", output, *options)

    def reconstructed():
        """The gates reconstructed since the last call."""
        numbers = sorted(map(int, calls.read_text().split()))
        calls.write_text("")
        return numbers

    return SimpleNamespace(
        run=run, script=script, before=before, recon=recon, reconstructed=reconstructed, output=tmp_path / "out"
    )
