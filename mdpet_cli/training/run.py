"""One model through all stages of a recipe, with validation and checkpoints."""

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from mdpet_cli.errors import InputError
from mdpet_cli.networks.model import Model
from mdpet_cli.networks.weights import ARCHITECTURES, Loaded, save_weights
from mdpet_cli.outputs import staged_file
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.training.cohort import Paired, Studies
from mdpet_cli.training.folder import BEST, LAST, Row, load_checkpoint, save_checkpoint, save_curves, save_history
from mdpet_cli.training.recipe import Recipe
from mdpet_cli.training.scores import mean_scores, score_weights
from mdpet_cli.training.team import Team
from mdpet_cli.training.trainer import DivergedError, Trainer

CRITERION = "validation_psnr_db"
_DRAW_EVERY_S = 60


def fresh_model(recipe: Recipe) -> Model:
    """Each network starts from the seed of the first stage that trains it."""
    model = None
    for stage in reversed(recipe.stages):
        torch.manual_seed(stage.seed)
        drawn = ARCHITECTURES[recipe.model](**recipe.settings)
        model = model or drawn
        for part in stage.parts:
            setattr(model, part, drawn.get_submodule(part))
    assert model is not None
    return model


def describe_training(recipe: Recipe, trained_on: str, team: Team) -> Row:
    """The origin that a weights file keeps. It holds nothing about any one study."""
    device = torch.cuda.get_device_name(team.device) if team.device.type == "cuda" else "cpu"
    machine = {"device": device, "processes": team.size, "torch": str(torch.__version__)}
    return {"trained_on": trained_on, "recipe": asdict(recipe)} | machine


@dataclass
class Run:
    folder: Path
    recipe: Recipe
    team: Team
    studies: Studies | None
    """None for the stream of simulations."""
    trained_on: str
    validation: Sequence[Callable[[], Paired]] = ()
    start: Loaded | None = None
    progress: Progress = no_progress
    history: list[Row] = field(default_factory=list)
    _drawn: float = field(default_factory=time.monotonic)

    def train(self) -> None:
        """Go on from the folder's checkpoint, if it has one."""
        model = deepcopy(self.start.model) if self.start else fresh_model(self.recipe)
        saved = load_checkpoint(self.folder)
        self.history = saved["history"] if saved else []
        if self.start and not saved and self.team.leads:  # so that the best weights are never worse than these
            self._record(model, {"stage": 0, "step": 0, "seconds": 0.0})
        for number in range(saved["stage"] if saved else 1, len(self.recipe.stages) + 1):
            try:
                self._train_stage(model, number, saved)
            except (DivergedError, torch.linalg.LinAlgError) as error:  # NaN can stop the default network half-way
                what = f"{error} of" if isinstance(error, DivergedError) else "The network's values became NaN in"
                kept = f"The last good weights are in {self.folder / LAST}" if self.history else "Nothing was saved"
                raise DivergedError(f"{what} stage {number}. {kept}. Try a lower learning_rate.") from error
            except torch.OutOfMemoryError as error:
                raise InputError(f"The GPU ran out of memory in stage {number}. Lower its shape or batch.") from error
            saved = None
            model.half().float()  # the next stage starts from the weights as they are stored
        if self.team.leads:
            save_curves(self.folder, self.history)

    def _train_stage(self, model: Model, number: int, saved: Row | None) -> None:
        stage, earlier = self.recipe.stages[number - 1], sum(s.steps for s in self.recipe.stages[: number - 1])
        trainer = Trainer(model, stage, self.recipe.losses, self.studies, self.team)
        if saved:
            trainer.objective.load_state_dict(saved["networks"])
            trainer.optimizer.load_state_dict(saved["optimizer"])
        losses, clock = [], time.monotonic()
        for step in range(saved["step"] if saved else 0, stage.steps):
            self.progress(f"Stage {number} of {len(self.recipe.stages)}: {stage.part}", step / stage.steps)
            losses.append(trainer.step(step, stage.rate(step)))
            if (done := step + 1) % stage.report_every and done < stage.steps:
                continue
            if not all(value.half().isfinite().all() for value in model.parameters()):
                raise DivergedError(f"The weights overflowed by step {done}")
            if self.team.leads:
                seconds = time.monotonic() - clock + (self.history[-1]["seconds"] if self.history else 0)
                row = {"stage": number, "step": earlier + done, "seconds": round(seconds, 1)}
                self._record(model, row | {"learning_rate": stage.rate(step)} | mean_scores(losses))
                state = {"networks": trainer.objective.state_dict(), "optimizer": trainer.optimizer.state_dict()}
                save_checkpoint(self.folder, state | {"stage": number, "step": done, "history": self.history})
            losses, clock = [], time.monotonic()

    def _record(self, model: Model, row: Row) -> None:
        """Store and validate the weights. The checkpoint comes after this, so a resumed run repeats it all."""
        origin = describe_training(self.recipe, self.trained_on, self.team) | {"steps": row["step"]}
        if self.start:
            origin["trained_on"] = f"{self.start.facts['trained_on']}, then {self.trained_on}"
            origin["started_from"] = {"sha256": self.start.facts["sha256"], "origin": self.start.origin}
        with staged_file(self.folder / LAST, force=True) as path:
            save_weights(model, path, origin)
            scores = mean_scores(score_weights(path, study(), str(self.team.device)) for study in self.validation)
            if not torch.tensor(list(scores.values())).isfinite().all():
                raise DivergedError(f"The validation scores became NaN by step {row['step']}")
            row |= {f"validation_{name}": value for name, value in scores.items()}
            if scores and all(row[CRITERION] > earlier[CRITERION] for earlier in self.history):
                path.with_name(BEST).write_bytes(path.read_bytes())
        self.history.append(row)
        save_history(self.folder, self.history)
        if time.monotonic() - self._drawn > _DRAW_EVERY_S:
            save_curves(self.folder, self.history)
            self._drawn = time.monotonic()
