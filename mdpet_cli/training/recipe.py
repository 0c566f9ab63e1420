"""The settings of a training run, which come from one TOML file. `docs/training.md` explains each."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mdpet_cli.errors import InputError
from mdpet_cli.imaging.grid import Shape
from mdpet_cli.networks.weights import ARCHITECTURES, SHIPPED

MAX_GATES = 24


def _within(default: Any, low: float, high: float = 1e12) -> Any:
    return field(default=default, metadata={"ge": low, "le": high})


def _check_shape(shape: Shape) -> None:
    if any(n % 2 or not 16 <= n <= 512 for n in shape):
        raise ValueError("shape needs three even sizes from 16 to 512")


@dataclass(frozen=True)
class Stage:
    part: Literal["motion", "denoiser", "both"]
    steps: int = field(metadata={"ge": 1})
    learning_rate: float = field(metadata={"gt": 0, "le": 1e6})
    shape: Shape
    seed: int = _within(0, 0)
    batch: int = _within(1, 1, 4096)
    optimizer: Literal["muon", "adam"] = "muon"
    warmup_steps: int = _within(60, 0)
    decay_share: float = _within(0.7, 0, 1)
    clip: float = _within(1.0, 0)
    report_every: int = _within(200, 1)
    # Crops of whole studies
    rotation_deg: float = _within(0.0, 0, 180)
    zoom: float = _within(1.0, 1, 2)
    # The paper's model
    adversarial: bool = False
    coarse: bool = False
    # The default model, and its stream of simulations
    passes: int | None = _within(None, 1, 16)
    gate_counts: tuple[int, ...] = (6,)
    steps_per_study: int = _within(1, 1)
    pool: int = _within(600, 1)
    artefacts: bool = True
    any_voxel_size: bool = False

    def __post_init__(self) -> None:
        _check_shape(self.shape)
        if not self.gate_counts or not all(2 <= n <= MAX_GATES for n in self.gate_counts):
            raise ValueError(f"gate_counts needs numbers from 2 to {MAX_GATES}")
        if self.adversarial and self.part == "motion":
            raise ValueError('adversarial needs the denoiser, so part must be "denoiser" or "both"')
        if self.any_voxel_size and self.part != "denoiser":
            raise ValueError('any_voxel_size is for part = "denoiser"; motion is always estimated at 4 mm')

    @property
    def parts(self) -> tuple[str, ...]:
        return ("motion", "denoiser") if self.part == "both" else (self.part,)

    def rate(self, step: int) -> float:
        """The learning rate at `step` (from 0). It rises in a line, stays, and falls in a line to zero."""
        falling = (1 - step / self.steps) / self.decay_share if self.decay_share else 1
        return self.learning_rate * min(1, (step + 1) / max(self.warmup_steps, 1), falling)


@dataclass(frozen=True)
class LossWeights:
    """Those of Eq. 15, and the λ of Eq. 7."""

    denoising: float = _within(10.0, 0)
    adversarial: float = _within(1.0, 0)
    registration: float = _within(5.0, 0)
    pyramid: float = _within(0.2, 0)
    smoothness: float = _within(0.01, 0)


@dataclass(frozen=True)
class Cohort:
    """Simulated studies with high-dose gates: the paper's model trains on them, and both models validate on others."""

    studies: int = _within(28, 1)
    validation_studies: int = _within(2, 0)
    shape: Shape = (48, 80, 96)
    counts_per_ml: tuple[float, float] = (600.0, 10_000.0)

    def __post_init__(self) -> None:
        _check_shape(self.shape)
        if not 1 <= self.counts_per_ml[0] <= self.counts_per_ml[1] <= 1e7:
            raise ValueError("counts_per_ml needs a lowest and a highest value, from 1 to 1e7")


@dataclass(frozen=True)
class Recipe:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    model: Literal["default", "paper"]
    stages: tuple[Stage, ...]
    version: Literal[1] = 1
    seed: int = _within(0, 0)
    reference_gate: int | None = _within(None, 1, MAX_GATES)
    validation_share: float = _within(0.2, 0, 0.9)
    lstm: bool = True
    losses: LossWeights = LossWeights()
    cohort: Cohort = Cohort()

    def __post_init__(self) -> None:
        if not self.stages:
            raise ValueError("there must be at least one [[stages]] table")
        if self.model == "paper":
            if any(stage.passes for stage in self.stages):
                raise ValueError('passes is for model = "default"')
        elif (
            not self.lstm
            or self.losses != LossWeights()
            or any(s.adversarial or s.coarse or s.part == "both" for s in self.stages)
        ):
            raise ValueError('lstm, [losses], adversarial, coarse and part = "both" are for model = "paper"')
        elif any(stage.part == "denoiser" and (stage.rotation_deg or stage.zoom > 1) for stage in self.stages):
            raise ValueError("the default denoiser learns the noise of the scanner's own voxels: no rotation or zoom")

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of the model's class."""
        return {"lstm": self.lstm} if self.model == "paper" else {}


def shipped_recipe(model: str, simulated: bool) -> Path:
    """The recipe that made a shipped model, or the one for training it on studies."""
    if (name := model.lower()) not in ARCHITECTURES:
        raise InputError(f"--model {model} is not one of: {', '.join(ARCHITECTURES)}. For a weights file use --from.")
    return SHIPPED / (f"{name}.toml" if simulated else f"{name}-studies.toml")


def read_recipe(path: Path) -> Recipe:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(Recipe).validate_python(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from error
    except ValidationError as error:
        first = error.errors()[-1 if error.errors()[-1]["type"] == "unexpected_keyword_argument" else 0]
        where = " ".join(str(key + 1) if isinstance(key, int) else key for key in first["loc"])
        problem = first["msg"].removeprefix("Value error, ").replace("Unexpected keyword argument", "no such setting")
        raise InputError(
            f"{path}: {where + ': ' if where else ''}{problem}. mdpet train --print-recipe shows a valid file."
        ) from error
