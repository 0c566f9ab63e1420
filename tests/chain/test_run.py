import inspect
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest

from mdpet_cli.chain import reconstructor
from mdpet_cli.commands import run
from mdpet_cli.formats.dicom.write import SeriesWriter
from mdpet_cli.formats.read import read_study
from mdpet_cli.ledger import Ledger


def repeated(done):
    assert done.returncode == 0, done.stderr
    return {step["step"].split("-")[0] for step in json.loads(done.stdout)["steps"] if not step["kept"]}


def is_running(pid_file):
    status = Path(f"/proc/{pid_file.read_text().strip()}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def test_the_chain_gives_what_the_single_commands_give(site, phantom, mdpet, tmp_path):
    result = json.loads(site.run("--keep", "50%", "--format", "both").stdout)
    gates = tmp_path / "gates"
    options = ("--trace", phantom / "trace.daf", "--no-check", "--gates", 3, "--keep", "50%")
    mdpet("gate", phantom / "scan.l.hdr", *options, "-o", gates)
    reference = result["gating"]["end_expiration_gate"]
    images = sorted(phantom.glob("image-*"))
    mdpet("correct", *images, "--gates-json", gates / "gates.json", "--reference", reference, "-o", tmp_path / "one")
    assert (gates / "gate-02.l").read_bytes() == (site.output / "gates" / "gate-02.l").read_bytes()
    ours, theirs = (nibabel.load(folder / "denoised.nii.gz").get_fdata() for folder in (site.output, tmp_path / "one"))
    assert np.array_equal(ours, theirs)
    assert ours[5:11, 5:11].mean() == pytest.approx(900, rel=0.03)
    assert result["report"]["study"]["dose_bq"] == 100e6
    assert result["report"]["reference_gate"] == reference
    assert len(list((site.output / "dicom" / "denoised").iterdir())) == 16
    assert str(tmp_path) not in json.dumps(result)


def test_every_borrowed_option_is_passed_on():
    offered, source = inspect.signature(run.command).parameters, inspect.getsource(run)
    own = inspect.getargs(run.command.__code__).args
    borrowed = set(offered).difference(own, ["threads"])  # which acts as it is parsed
    assert {"trace", "reference"} <= borrowed
    assert [name for name in borrowed if not re.search(rf"\bgiven\.{name}\b", source)] == []


def test_only_what_changed_is_repeated(site, tmp_path):
    assert repeated(site.run()) == {"gate", "reconstruct", "import", "correct"}
    assert site.reconstructed() == [1, 2, 3]
    assert repeated(site.run("--timeout", 99, "--recon-jobs", 2)) == set()
    assert repeated(site.run("--no-denoise")) == {"correct"}
    assert not (site.output / "denoised.nii.gz").exists()
    shutil.rmtree(site.output / "gates")
    assert repeated(site.run("--no-denoise")) == {"gate"}
    (site.output / "images" / "gate-02" / "gate-02.nii").write_bytes(b"cut")
    assert repeated(site.run("--no-denoise")) == {"reconstruct", "import", "correct"}
    assert site.reconstructed() == [2]
    (tmp_path / "mu-map").touch()
    thinned = ("--no-denoise", "--keep", "50%")
    for options in (thinned, (*thinned, "--seed", 1), (*thinned, "--seed", 1, "--depends-on", tmp_path / "mu-map")):
        assert "correct" in repeated(site.run(*options))
        assert site.reconstructed() == [1, 2, 3]
    for changed in (site.script, tmp_path / "mu-map"):
        changed.write_text(changed.read_text() + "\n")
        assert repeated(site.run(*options)) == {"reconstruct", "import", "correct"}
    assert len(repeated(site.run(*options, "--force"))) == 4


def test_fewer_gates_leave_nothing_of_the_earlier_ones_and_one_gate_is_denoised(site):
    site.run()
    assert json.loads(site.run("--by", "quiescent").stdout)["report"]["command"] == "denoise"
    assert sorted(path.name for path in (site.output / "images").iterdir()) == ["gate-01", "gate-01.log"]
    assert not (site.output / "fields").exists()


def test_a_failure_shows_the_last_lines_and_keeps_the_finished_gates(site):
    site.before.write_text('if [ $3 = 2 ]; then seq 100; echo "\033[31mno norm file" >&2; touch "$2.v"; exit 3; fi')
    done = site.run()
    assert done.returncode == 1
    assert "gate 2, the reconstructor failed with exit code 3" in done.stderr
    assert done.stderr.endswith("  99\n  100\n  no norm file\n")
    assert site.reconstructed() == [1, 2]
    assert not (site.output / "images" / "gate-02").exists()
    site.before.write_text("")
    assert site.run().returncode == 0
    assert site.reconstructed() == [2, 3]


def test_a_hanging_reconstructor_is_stopped_with_its_children(site, tmp_path):
    site.before.write_text(f"echo waiting for a licence; sleep 600 & echo $! >{tmp_path}/pid; wait")
    done = site.run("--timeout", 1)
    assert "stopped after 1 s" in done.stderr
    assert "waiting for a licence" in done.stderr
    assert not is_running(tmp_path / "pid")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("exit 0", "without writing anything"),
        ('echo text >"$2.nii"; exit 0', "no usable image"),
        ('for n in 1 2; do cp PHANTOM/image-1.nii "$2_$n.nii"; done; exit 0', "holds 2 images"),
        ("kill -9 $$", "signal 9"),
        ("while :; do read answer || echo 'Enter a file name'; done", "asking for input"),
    ],
)
def test_other_ways_to_go_wrong(site, phantom, monkeypatch, code, message):
    monkeypatch.setattr(reconstructor, "MAX_LOG_BYTES", 1000)
    site.before.write_text(code.replace("PHANTOM", str(phantom)))
    assert message in site.run().stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--recon", "cp {input} out"), "lacks {output}"),
        (("--recon", "cp {input} '{output}"), "no closing quotation"),
        (("--recon", "cat {input} > {output}"), "not run by a shell"),
        (("--recon", "bash -ec 'cp {input} {output}'"), "read as code"),
        (("--recon", "no-such-program {input} {output}"), "was not found"),
        (("--depends-on", "nothing"), "does not exist"),
        (("--patient-from", "nothing"), "does not exist"),
        (("--model", "nothing"), "neither a file"),
        (("--device", "abacus"), "not known"),
        (("--reference", 4), "not one of the 3 gates"),
        (("--gates", 25), "more than the 24"),
        (("--gates", 1, "--no-denoise"), "nothing to do"),
    ],
)
def test_mistakes_are_refused_before_any_work(site, options, message):
    assert message in site.run(*options).stderr
    assert not site.output.exists()


def test_file_names_stay_single_arguments(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site.before.write_text('test -f "$1" -a $# = 3 || exit 9')
    assert site.run(output="Zoë's scan; $(touch made) {gate} [1]").returncode == 0
    assert not (tmp_path / "made").exists()


def test_other_results_are_not_replaced_unasked(site, phantom, tmp_path):
    site.output.mkdir()
    (site.output / "notes.txt").write_text("mine")
    assert "not empty" in site.run().stderr
    assert site.run("--force").returncode == 0
    assert (site.output / "notes.txt").read_text() == "mine"
    moved = shutil.copytree(phantom, tmp_path / "moved") / "scan.l.hdr"
    assert repeated(site.run(scan=moved)) == set()
    other = shutil.copytree(phantom, tmp_path / "other", copy_function=shutil.copy) / "scan.l.hdr"
    assert "another scan" in site.run(scan=other).stderr
    with Ledger(site.output, "run").opened(force=False):
        assert "Another mdpet run" in site.run(scan=moved).stderr


def test_dicom_gates_keep_their_order_and_must_state_the_thinned_dose(site, phantom, tmp_path):
    for number in (1, 2, 3):
        study = read_study([phantom / f"image-{number}.nii"])
        SeriesWriter(study, None).write(tmp_path / f"dicom-{number}", [study.volume(0)], "denoised", "")
        for path in (tmp_path / f"dicom-{number}").iterdir():
            image = pydicom.dcmread(path)
            image.SeriesNumber, image.PatientID, image.PatientWeight = 9 - number, "one", 70
            image.StudyInstanceUID = image.FrameOfReferenceUID = "1.2.3"
            image.RadiopharmaceuticalInformationSequence = [pydicom.Dataset()]
            image.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose = 200e6
            image.save_as(path)
    site.before.write_text(f'cp -r {tmp_path}/dicom-$3 "$2"; exit')
    assert repeated(site.run())
    study = read_study([site.output / "study.h5"])
    first = read_study([phantom / "image-1.nii"]).gates[0]
    assert np.allclose(np.sort(study.gates[0], None) * study.shares[0], np.sort(first, None), atol=0.1)
    assert pydicom.dcmread(next((site.output / "dicom" / "denoised").iterdir())).PatientID == "one"
    assert "state the full dose" in site.run("--keep", "10%").stderr


def test_an_interrupt_stops_the_reconstructor(site, phantom, tmp_path):
    site.before.write_text(f"echo $$ >{tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; exec sleep 600")
    words = ["run", phantom / "scan.l.hdr", "--trace", phantom / "trace.daf", "--no-check", "--recon", site.recon]
    with subprocess.Popen([sys.executable, "-m", "mdpet_cli", *words, "-o", site.output]) as process:
        while not (tmp_path / "pid").exists() and process.poll() is None:
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGTERM)
    assert process.returncode == 130
    assert not is_running(tmp_path / "pid")
    assert [path.name for path in (site.output / "images").iterdir()] == ["gate-01.log"]
