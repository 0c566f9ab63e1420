import csv
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

from mdpet_cli.errors import InputError
from mdpet_cli.formats.hdf5 import write_study
from mdpet_cli.networks.weights import load_weights
from mdpet_cli.training import trainer
from mdpet_cli.training.recipe import read_recipe
from mdpet_cli.training.run import fresh_model
from mdpet_cli.training.train import train

CPU = torch.device("cpu")
MOTION, DENOISER, BOTH = {"part": "motion"}, {"part": "denoiser"}, {"part": "both", "adversarial": True}
ONE_PASS = MOTION | {"passes": 1}


@pytest.fixture(autouse=True)
def curves_drawn_once(request, monkeypatch):
    """Drawing takes longer than these runs do, so one test checks it and the rest leave it out."""
    if "three_stages" not in request.node.name:
        monkeypatch.setattr("mdpet_cli.training.run.save_curves", lambda folder, history: None)


def history(folder):
    with (folder / "history.csv").open() as stream:
        return list(csv.DictReader(stream))


def changed_parts(before, after):
    return {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}


def test_the_papers_three_stages_give_weights_that_correct_takes(mdpet, recipe, study_files, tmp_path):
    settings, run = recipe("paper", MOTION | {"rotation_deg": 30, "zoom": 1.1}, DENOISER, BOTH), tmp_path / "run"
    done = mdpet("train", *study_files, "--recipe", settings, "-o", run)
    assert (done.returncode, done.stderr) == (0, "")
    assert str(run / "best.safetensors") in done.stdout
    assert (run / "recipe.toml").read_text() == settings.read_text()
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    terms = ("pyramid", "registration", "denoising", "adversarial", "discriminator")
    assert [[name for name in terms if row[name]] for row in history(run)] == [[*terms[:2]], [terms[2]], [*terms]]
    best = max(history(run), key=lambda row: float(row["validation_psnr_db"]))
    assert load_weights(run / "best.safetensors", CPU).origin["steps"] == int(best["step"])
    assert not any(b"jane-doe" in path.read_bytes() for path in run.iterdir())

    for command in ("correct", "denoise"):
        used = mdpet(
            command, study_files[1], "--model", run / "best.safetensors", "-o", tmp_path / command, "--no-report"
        )
        assert used.returncode == 0, used.stderr


def test_fine_tuning_moves_only_the_named_part_and_records_its_start(recipe, study_files, tmp_path):
    shipped = load_weights("default", CPU)
    before = {name: value.half() for name, value in shipped.model.state_dict().items()}
    for stage in (ONE_PASS, DENOISER):
        run = tmp_path / stage["part"]
        settings = recipe("default", stage | {"batch": 2}, reference_gate=None)
        result = train(study_files[1:3], run, recipe_file=settings, start_from="default")
        assert changed_parts(before, load_file(run / "last.safetensors")) == {stage["part"]}
        assert result["validation"]["trained"]["psnr_db"] >= result["validation"]["start"]["psnr_db"]
    tuned = load_weights(run / "last.safetensors", CPU)
    assert tuned.facts["trained_on"].endswith(", then 1 study with high-dose gates")
    assert tuned.origin["started_from"]["sha256"] == shipped.facts["sha256"]
    assert not changed_parts(before, {name: value.half() for name, value in shipped.model.state_dict().items()})


def test_folds_hold_out_each_patient_once(mdpet, recipe, study_files, tmp_path):
    settings = recipe("default", ONE_PASS | {"steps": 1})
    done = mdpet("train", *study_files, "--recipe", settings, "--folds", 4, "-o", tmp_path / "run", "--json")
    result = json.loads(done.stdout)
    folds = [study["held_out_in"] for study in json.loads((tmp_path / "run/run.json").read_text())["studies"]]
    assert sorted(folds[:4]) == [1, 2, 3, 4]
    assert folds[4] == folds[0]
    assert sorted(row["fold"] for row in result["validation_studies"]) == sorted(folds)
    assert result["weights"] == [f"fold-{fold}/last.safetensors" for fold in (1, 2, 3, 4)]
    seen = [load_weights(tmp_path / "run" / name, CPU).facts["trained_on"][0] for name in result["weights"]]
    assert seen == [str(5 - folds.count(fold)) for fold in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("model", "stages"),
    [("default", [MOTION | {"passes": 2}, DENOISER | {"any_voxel_size": True}]), ("paper", [MOTION])],
)
def test_simulations_need_no_data(model, stages, mdpet, recipe, tmp_path):
    cohort = {"cohort.studies": 1, "cohort.validation_studies": 1, "cohort.shape": [16, 16, 16]}
    settings = recipe(model, *stages, **cohort)
    assert mdpet("train", "--simulated", "--recipe", settings, "-o", tmp_path / "run").returncode == 0
    before = {name: value.half() for name, value in fresh_model(read_recipe(settings)).state_dict().items()}
    assert changed_parts(before, load_file(tmp_path / "run/last.safetensors")) == {stage["part"] for stage in stages}
    assert load_weights(tmp_path / "run/last.safetensors", CPU).facts["trained_on"] == "simulations"


KILLED = """
import os, signal, sys
from pathlib import Path
from mdpet_cli.training.train import train

def kill(stage, done):
    if stage.startswith("Stage 2") and done > 0.7:
        os.kill(os.getpid(), signal.SIGKILL)

settings, run, *studies = map(Path, sys.argv[1:])
train(studies, run, recipe_file=settings, device="cpu", progress=kill)
"""


INTERRUPTED = {"steps": 4, "report_every": 2, "rotation_deg": 30}


@pytest.mark.parametrize(
    ("model", "stages"),
    [
        ("default", [ONE_PASS, ONE_PASS | INTERRUPTED | {"optimizer": "muon"}, DENOISER]),
        ("paper", [MOTION, BOTH | INTERRUPTED]),
    ],
)
def test_a_killed_run_resumes_to_the_same_bytes(model, stages, recipe, study_files, tmp_path):
    settings = recipe(model, *({"steps": 1} | stage for stage in stages))
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    killed = subprocess.run([sys.executable, "-c", KILLED, settings, broken, *study_files[:3]], env=threads)
    assert killed.returncode == -signal.SIGKILL
    assert [row["step"] for row in history(broken)] == ["1", "3"]

    results = [train(study_files[:3], folder, recipe_file=settings, device="cpu") for folder in (whole, broken)]
    assert results[0] == results[1]
    for name in ("last.safetensors", "best.safetensors"):
        assert (whole / name).read_bytes() == (broken / name).read_bytes()
    assert [row["loss"] for row in history(whole)] == [row["loss"] for row in history(broken)]


IN_FLOAT32 = """
from mdpet_cli import cli, devices
devices._has_bfloat16 = lambda device_type: False
cli.main()
"""


def test_two_processes_match_one_with_twice_the_batch(float32, recipe, study_files, tmp_path):
    """In float32, because bfloat16 rounds a sum of gradients and its parts differently."""
    (script := tmp_path / "train.py").write_text(IN_FLOAT32)
    two, one = (recipe("paper", BOTH | {"batch": batch, "steps": 3}, validation_share=0) for batch in (2, 1))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    arguments = ["train", *study_files[:2], "--recipe", two, "--device", "cpu", "-o", tmp_path / "shared", "--json"]
    shared = subprocess.run([*torchrun, "--nproc-per-node=2", script, *arguments], capture_output=True, text=True)
    assert shared.returncode == 0, shared.stderr
    assert json.loads(shared.stdout)["steps"] == 3
    train(study_files[:2], tmp_path / "alone", recipe_file=two, device="cpu")
    train(study_files[:2], tmp_path / "half", recipe_file=one, device="cpu")

    def learnt(name):
        after = torch.load(tmp_path / name / "checkpoint.pt")["networks"]
        return torch.cat([(after[f"model.{key}"] - value).flatten() for key, value in start.items()])

    start = fresh_model(read_recipe(two)).state_dict()
    alone = learnt("alone")
    assert (learnt("shared") - alone).norm() < 0.01 * alone.norm()
    assert (learnt("half") - alone).norm() > 0.2 * alone.norm()
    losses = [float(history(tmp_path / name)[0]["loss"]) for name in ("shared", "alone")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_nan_stops_the_run_and_leaves_the_last_good_checkpoint(mdpet, monkeypatch, recipe, study_files, tmp_path):
    forward = trainer.Objective.forward

    def spoilt(self, batch, step, slots):
        return forward(self, replace(batch, high_dose=batch.high_dose * torch.nan) if step == 3 else batch, step, slots)

    settings, run = recipe("default", ONE_PASS | {"steps": 6, "report_every": 2}, validation_share=0), tmp_path / "run"
    monkeypatch.setattr(trainer.Objective, "forward", spoilt)
    done = mdpet("train", study_files[0], "--recipe", settings, "-o", run)
    assert done.returncode == 1
    assert "NaN or infinite at step 4 of stage 1" in done.stderr
    good = load_weights(run / "last.safetensors", CPU)
    assert good.origin["steps"] == torch.load(run / "checkpoint.pt")["step"] == 2
    assert all(value.isfinite().all() for value in good.model.parameters())


@pytest.mark.parametrize("steps", [1, 8])
def test_a_wild_learning_rate_gets_a_message(steps, recipe, study_files, tmp_path):
    settings = recipe("default", MOTION | {"learning_rate": 1e5, "steps": steps}, validation_share=0)
    with pytest.raises(InputError, match=r"Nothing was saved\. Try a lower learning_rate"):
        train(study_files[:1], tmp_path / "run", recipe_file=settings)


def test_a_run_is_never_mixed_with_another_or_lost(recipe, study_files, tmp_path):
    first, second = (recipe("default", ONE_PASS | {"steps": steps}, validation_share=0) for steps in (1, 2))
    run, studies = tmp_path / "run", study_files[:1]
    result = train(studies, run, recipe_file=first)
    written = (run / "last.safetensors").stat().st_mtime_ns
    assert train(studies, run, recipe_file=run / "recipe.toml") == result
    with pytest.raises(InputError, match="differs in its recipe"):
        train(studies, run, recipe_file=second)
    with pytest.raises(InputError, match="differs in its studies"):
        train(study_files[1:2], run, recipe_file=first)
    with pytest.raises(InputError, match="would replace an input"):
        train(studies, run, recipe_file=first, start_from=run / "last.safetensors", force=True)
    with FileLock(run / ".lock"), pytest.raises(InputError, match="Another mdpet train"):
        train(studies, run, recipe_file=first, force=True)
    with pytest.raises(InputError, match="is not empty"):
        train(studies, tmp_path, recipe_file=first)
    damaged = bytearray((run / "checkpoint.pt").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (run / "checkpoint.pt").write_bytes(damaged)
    with pytest.raises(InputError, match="is damaged"):
        train(studies, run, recipe_file=first)
    assert (run / "last.safetensors").stat().st_mtime_ns == written
    assert train(studies, run, recipe_file=second, force=True)["steps"] == 2


def test_bad_requests_get_one_message_and_write_nothing(mdpet, make_study, recipe, study_files, tmp_path):
    write_study(low_only := tmp_path / "low.h5", replace(make_study(0), high_dose=None))
    usual = ("--recipe", recipe("default", MOTION))
    for arguments, message in [
        ((), "either study files or --simulated"),
        ((study_files[0], "--simulated"), "either study files or --simulated"),
        (("--simulated", "--folds", 4), "needs study files"),
        (("--simulated", "--model", "best"), "not one of: default, paper"),
        (("--simulated", "--model", "paper", "--from", "default"), "--from gives the default model"),
        (("--simulated", "--model", "paper", *usual), "a recipe for the default model"),
        (("--simulated", "--from", low_only), "not a whole mdpet weights file"),
        ((low_only, *usual), "no high-dose gates"),
        ((study_files[0], study_files[4], *usual), "one patient"),
        ((*study_files, "--folds", 5, *usual), "at least 5 patients"),
        ((*study_files, "--recipe", recipe("default", MOTION, reference_gate=4)), "has 3 gates"),
    ]:
        done = mdpet("train", *arguments, "-o", tmp_path / "run")
        assert done.returncode
        assert message in done.stderr
        assert not (tmp_path / "run").exists()
