"""`mdpet train`: on a site's studies, with or without cross-validation, or on simulations."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import torch

from mdpet_cli.devices import flushed_denormals
from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import DEFAULTS, ReadOptions
from mdpet_cli.networks.weights import Loaded, load_weights
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.training.cohort import Paired, simulate_paired, simulated_studies
from mdpet_cli.training.folder import BEST, LAST, Row, claim, save_result
from mdpet_cli.training.recipe import Recipe, read_recipe, shipped_recipe
from mdpet_cli.training.run import CRITERION, Run
from mdpet_cli.training.scores import mean_scores, score_weights
from mdpet_cli.training.team import Team, join_team


def train(
    studies: Sequence[Path] | None,
    output: Path,
    *,
    model: str | None = None,
    recipe_file: Path | None = None,
    start_from: str | Path | None = None,
    folds: int | None = None,
    read: ReadOptions = DEFAULTS,
    device: str = "auto",
    force: bool = False,
    progress: Progress = no_progress,
) -> Row | None:
    """Train on study files, or on simulations if `studies` is None. The same call resumes an unfinished run.

    Gives what `result.json` holds, or None in all but the first of several processes.
    """
    start = load_weights(start_from, torch.device("cpu")) if start_from else None
    recipe_file = recipe_file or choose_recipe(model, start_from, studies is None)
    recipe = read_recipe(recipe_file)
    with join_team(device) as team:
        _check(recipe, recipe_file, model, start, team)
        new_run = partial(Run, recipe=recipe, team=team, start=start, progress=progress if team.leads else no_progress)
        identity: Row = {"recipe": asdict(recipe), "starting_weights": start and start.facts["sha256"], "folds": folds}
        if studies is None:
            runs, identity["studies"] = [_simulated_run(new_run, output, recipe, team)], None
        else:
            runs, identity["studies"] = _study_runs(new_run, output, recipe, team, studies, folds, read, progress)
        inputs = [*(studies or ()), *([Path(start_from)] if start_from else ())]
        with claim(output, recipe_file, identity, inputs, force) if team.leads else nullcontext():
            team.wait()
            for run in runs:
                run.train()
            if not team.leads:
                return None
            result = {"model": recipe.model} | _summarise(runs, output, progress)
            save_result(output, result)
            return result


def choose_recipe(model: str | None, start_from: str | Path | None, simulated: bool) -> Path:
    """The shipped recipe that serves when none is given."""
    if start_from and not model:
        model = load_weights(start_from, torch.device("cpu")).model.architecture
    return shipped_recipe(model or "default", simulated)


def _check(recipe: Recipe, path: Path, model: str | None, start: Loaded | None, team: Team) -> None:
    if model and model.lower() != recipe.model:
        raise InputError(f"--model is {model}, but {path} is a recipe for the {recipe.model} model. Leave --model out.")
    if start and start.model.architecture != recipe.model:
        raise InputError(f"--from gives the {start.model.architecture} model, but the {recipe.model} model is trained.")
    if start and not recipe.settings.items() <= start.model.settings.items():
        raise InputError(f"The weights of --from and {path} differ in lstm. Train this ablation without --from.")
    if any(stage.batch % team.size for stage in recipe.stages):
        raise InputError(f"{team.size} processes share each batch. Make every batch in {path} a multiple of that.")


def _simulated_run(new_run: Callable[..., Run], output: Path, recipe: Recipe, team: Team) -> Run:
    @flushed_denormals()
    def held_out(index: int) -> Paired:
        return Paired.of(simulate_paired(recipe.cohort, [recipe.seed, index, 0, 7], team.device))

    validation = [cache(partial(held_out, index)) for index in range(recipe.cohort.validation_studies)]
    studies = simulated_studies(recipe.cohort, recipe.seed, team.device) if recipe.model == "paper" else None
    return new_run(folder=output, studies=studies, trained_on="simulations", validation=validation)


def _study_runs(
    new_run: Callable[..., Run],
    output: Path,
    recipe: Recipe,
    team: Team,
    paths: Sequence[Path],
    folds: int | None,
    read: ReadOptions,
    progress: Progress,
) -> tuple[list[Run], list[Row]]:
    """The runs, and a record of the studies that names neither files nor patients."""
    from mdpet_cli.training.files import StudyFile, as_studies, held_out_patients  # simulations need no readers

    files = []
    for done, path in enumerate(paths):
        progress("Checking studies", done / len(paths))
        files.append(StudyFile.inspect(path, read, recipe.reference_gate, str(team.device)))
    held_out = held_out_patients([file.patient for file in files], folds, recipe.validation_share, recipe.seed)
    runs = []
    for number, patients in enumerate(held_out, 1):
        training = [file for file in files if file.patient not in patients]
        run = new_run(
            folder=output / f"fold-{number}" if folds else output,
            studies=as_studies(training, output, team.device),
            trained_on=f"{len(training)} {'study' if len(training) == 1 else 'studies'} with high-dose gates",
            validation=[file.read for file in files if file.patient in patients],
        )
        runs.append(run)
    return runs, [
        {
            "sha256": file.checksum,
            "reference_gate": file.reference_gate,
            "held_out_in": next((fold for fold, patients in enumerate(held_out, 1) if file.patient in patients), None),
        }
        for file in files
    ]


def _summarise(runs: list[Run], output: Path, progress: Progress) -> Row:
    """Scores on the held-out studies. Folds are scored by their last weights, as the best were picked on these."""
    first = runs[0]
    rows: list[Row] = []
    chosen = BEST if first.validation and len(runs) == 1 else LAST
    for fold, run in enumerate(runs, 1):
        progress("Scoring", (fold - 1) / len(runs))
        weights = {"uncorrected": None, "trained": run.folder / chosen}
        for study in (read() for read in run.validation):
            scores = {name: score_weights(path, study, str(run.team.device)) for name, path in weights.items()}
            rows.append({"fold": fold} | scores)
    means = {name: mean_scores(row[name] for row in rows) for name in ("uncorrected", "trained")} if rows else {}
    kept = max(first.history, key=lambda row: row[CRITERION]) if chosen == BEST else first.history[-1]
    if rows and first.start:
        starts = (run.history[0] for run in runs for _ in run.validation)
        means["start"] = mean_scores({name: row[f"validation_{name}"] for name in means["trained"]} for row in starts)
    return {
        "weights": [str((run.folder / chosen).relative_to(output)) for run in runs],
        "weights_step": kept["step"],
        "steps": first.history[-1]["step"],
        "validation": {name: means[name] for name in ("uncorrected", "start", "trained") if name in means},
        "validation_studies": rows,
    }
