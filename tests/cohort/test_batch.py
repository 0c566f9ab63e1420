import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest

from mdpet_cli.cohort.batch import run_batch
from mdpet_cli.cohort.studies import Study
from mdpet_cli.simulation.listmode import simulate_scan


def summary(folder):
    with (folder / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["study"]: row for row in csv.DictReader(file)}


def counts(done):
    result = json.loads(done.stdout)
    return result["done"], result["kept"], result["failed"]


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page.read_text("utf-8"))
    return found


def test_a_killed_batch_goes_on_and_matches_single_runs(cohort, mdpet, tmp_path):
    listing, output = cohort(8), tmp_path / "out"
    (tmp_path / "p02" / "gate-2.nii").write_bytes((tmp_path / "p02" / "gate-2.nii").read_bytes()[:900])
    shutil.rmtree(tmp_path / "p07")
    words = ["batch", listing, "-o", output, "--json"]
    with subprocess.Popen([sys.executable, "-m", "mdpet_cli", *words], start_new_session=True) as process:
        while not (output / "p04" / "report.json").exists() and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    first = (output / "p01" / "denoised.nii.gz").stat().st_mtime_ns

    done = mdpet(*words)
    assert done.returncode == 1
    now, kept, failed = counts(done)
    assert (now + kept, failed, now > 0, kept >= 2) == (6, 2, True, True)
    assert (output / "p01" / "denoised.nii.gz").stat().st_mtime_ns == first
    assert not list(output.rglob(".mdpet-*"))
    rows = summary(output)
    assert "gate-2.nii" in rows["p02"]["message"]
    assert "found nothing at" in rows["p07"]["message"]
    assert all(rows[name]["message"] in done.stderr for name in ("p02", "p07"))
    assert (rows["p01"]["status"], rows["p02"]["status"], rows["p01"]["n_gates"]) == ("done", "failed", "3")
    links = [unquote(attributes["href"]) for tag, attributes in tags(output / "index.html") if tag == "a"]
    assert len({link for link in links if link.endswith("report.html")}) == 6
    assert all((output / link).exists() for link in links)
    for name in ("p01", "p05", "p08"):
        single = tmp_path / "single" / name
        mdpet("correct", tmp_path / name, "-o", single, "--no-report")
        for path in single.rglob("*.nii.gz"):
            assert path.read_bytes() == (output / name / path.relative_to(single)).read_bytes()


def test_a_rerun_does_what_is_missing_or_changed(cohort, mdpet, tmp_path):
    batch = partial(mdpet, "batch", cohort(3), "-o", tmp_path / "out", "--command", "import", "--json")
    assert counts(batch("--jobs", 2)) == (3, 0, 0)
    assert counts(done := batch("--threads", 3)) == (0, 3, 0)
    assert done.returncode == 0
    (tmp_path / "out" / "p01" / "study.h5").unlink()
    os.utime(tmp_path / "p02" / "gate-1.nii", (0, 0))
    assert counts(batch()) == (2, 1, 0)
    assert counts(batch("--", "--durations", "1,1,1")) == (3, 0, 0)
    assert "holds the results of mdpet import" in batch("--command", "info").stderr
    assert counts(batch("--command", "info", "--force")) == (3, 0, 0)
    assert json.loads((tmp_path / "out" / "p03" / "result.json").read_bytes())["n_gates"] == 3


def test_nothing_of_the_users_is_replaced(cohort, mdpet, tmp_path):
    listing, output = cohort(2), tmp_path / "out"
    assert "not empty" in mdpet("batch", listing, "-o", tmp_path).stderr
    assert "lies inside the input" in mdpet("batch", listing, "-o", tmp_path, "--force").stderr
    assert "own summary" in mdpet("batch", tmp_path / "summary.csv", "-o", tmp_path).stderr
    (output / ".batch").mkdir(parents=True)
    for name in ("p01", "p02"):
        (output / name).mkdir()
        (output / name / "study.h5").write_text("mine")
    for _ in range(2):
        assert "did not write" in mdpet("batch", listing, "-o", output, "-c", "import").stderr
    assert (output / "p01" / "study.h5").read_text() == "mine"


def test_rows_may_run_different_commands(cohort, mdpet, tmp_path):
    cohort(1)
    simulate_scan(tmp_path / "phantom", duration_s=20, prompts_per_s=1000)
    (tmp_path / "list.csv").write_text(
        "study;command;input;trace;no check;keep;reference;duration;rate\n"
        "a;Gate;phantom/scan.l.hdr;phantom/trace.daf;yes\n"
        "b;thin;phantom/scan.l;;;1,5%\n"
        "c;evaluate;p01/gate-[12].nii;;;;p01/gate-3.nii\n"
        "d;simulate;;;;;;12,5;100\n"
        "e;thin;phantom/scan.l;;;15\n"
    )
    batch = partial(mdpet, "batch", tmp_path / "list.csv", "-o", tmp_path / "out", "--json")
    assert counts(batch()) == (4, 0, 1)
    rows = summary(tmp_path / "out")
    assert (rows["a"]["page"], rows["a"]["warnings"]) == ("a/gates.html", "1")
    assert (tmp_path / "out" / "b" / "thinned.l.hdr").exists()
    assert 0 < float(rows["c"]["image2_nmae"]) < float(rows["c"]["image1_nmae"]) < 1
    assert rows["d"]["duration_s"] == "12.5"
    assert "--keep" in rows["e"]["message"]
    os.utime(tmp_path / "phantom" / "scan.l", (0, 0))
    assert counts(batch()) == (2, 2, 1)


def test_names_stay_text(tmp_path):
    names = ["=1+1", "-2", "a;@b", "<img src=x>"]
    run_batch([Study(name, "correct", problem=f"{name} <b>\n=A1") for name in names], tmp_path)
    assert list(summary(tmp_path)) == ["'=1+1", "'-2", "a;'@b", "<img src=x>"]
    assert summary(tmp_path)["'-2"]["message"] == "'-2 <b> =A1"
    assert "img" not in dict(tags(tmp_path / "index.html"))


def test_a_crash_or_a_bug_costs_one_study_and_workers_live_on(tmp_path):
    works = [lambda _: {"pid": os.getpid()}] * 3
    works[1:1] = [lambda _: os.kill(os.getpid(), signal.SIGKILL), lambda _: {"pid": os.getpid()}, lambda _: 1 / 0]
    rows = run_batch([Study(str(n), "test", work, "key") for n, work in enumerate(works)], tmp_path)["studies"]
    assert [row["status"] for row in rows] == ["done", "failed", "done", "failed", "done", "done"]
    assert "crashed" in rows[1]["message"]
    assert "ZeroDivisionError" in (tmp_path / ".batch" / "3.log").read_text()
    assert rows[0]["pid"] != rows[2]["pid"] == rows[4]["pid"] == rows[5]["pid"] != os.getpid()


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for Slurm that run a job array at once, here. A task whose number is in the file `lost` never runs."""
    programs = {
        "sbatch": f"""cp "$1" {tmp_path}/job.sh
            if grep -q partition=nowhere "$1"; then echo 'invalid partition' >&2; exit 1; fi
            for n in 0 1; do
                grep -qs $n {tmp_path}/lost ||
                    SLURM_JOB_ID=7$n SLURM_ARRAY_JOB_ID=$$ SLURM_ARRAY_TASK_ID=$n bash "$1" >&2
            done
            echo Submitted batch job $$""",
        # The job can start only once sbatch has returned, as that is when its work is put in place.
        "srun": 'shift 3; (sleep 0.5; "$@") >/dev/null 2>&1 &',
        "sacct": f"""echo 'JobID|State|NodeList'
            for n in $(cat {tmp_path}/lost); do for id in "$@"; do echo "${{id}}_$n|TIMEOUT|node"; done; done""",
    }
    (tmp_path / "bin").mkdir()
    (tmp_path / "lost").touch()
    for name, code in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{code}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def test_slurm_gets_an_array_and_a_lost_task_is_made_up_for(cohort, mdpet, slurm, tmp_path):
    batch = partial(mdpet, "batch", cohort(4), "-o", tmp_path / "out", "-c", "info", "--slurm", "-j", 2, "--json")
    assert "invalid partition" in batch("--sbatch", "partition=nowhere").stderr
    assert {row["status"] for row in summary(tmp_path / "out").values()} == {"not run"}
    (tmp_path / "lost").write_text("1")
    done = batch("--sbatch", "time=9:00", "--sbatch", "mem-per-cpu=4G", "--sbatch", "gres=gpu:1", "--threads", 2)
    assert counts(done) == (2, 0, 2)
    assert "ended before this study" in summary(tmp_path / "out")["p04"]["message"]
    job = (tmp_path / "job.sh").read_text()
    for option in ("array=0-1%2", "time=9:00", "mem-per-cpu=4G", "gres=gpu:1", "cpus-per-task=2"):
        assert f"#SBATCH --{option}\n" in job
    assert (job.count("--time="), job.count("--mem=")) == (1, 0)
    (tmp_path / "lost").write_text("")
    assert counts(batch()) == (2, 2, 0)


def test_slurm_must_be_there(cohort, mdpet, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    batch = partial(mdpet, "batch", cohort(1), "-o", tmp_path / "out")
    assert "needs sbatch" in batch("--slurm").stderr
    assert batch("--sbatch", "time=5").returncode == 2
