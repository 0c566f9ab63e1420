import pytest

from mdpet_cli.errors import InputError
from mdpet_cli.training.recipe import LossWeights, Stage, read_recipe, shipped_recipe


@pytest.mark.parametrize("model", ["default", "paper"])
@pytest.mark.parametrize("flags", [[], ["--simulated"]])
def test_printed_recipes_are_valid_also_as_windows_saves_them(model, flags, mdpet, tmp_path):
    printed = mdpet("train", "--print-recipe", "--model", model.upper(), *flags).stdout
    (path := tmp_path / "mine.toml").write_text(printed, "utf-8-sig", newline="\r\n")
    assert read_recipe(path) == read_recipe(shipped_recipe(model, bool(flags)))
    assert read_recipe(path).model == model


def test_the_papers_recipe_is_as_published():
    recipe = read_recipe(shipped_recipe("paper", simulated=False))
    assert recipe.losses == LossWeights(denoising=10, adversarial=1, registration=5, pyramid=0.2, smoothness=0.01)
    assert [(s.part, s.adversarial) for s in recipe.stages] == [("motion", False), ("denoiser", False), ("both", True)]
    for stage in recipe.stages:
        assert (stage.optimizer, stage.batch, stage.shape, stage.rotation_deg) == ("adam", 1, (96, 96, 96), 30)
        assert stage.rate(0) == stage.rate(stage.steps - 1) == 1e-4


def test_the_learning_rate_rises_stays_and_falls():
    stage = Stage("motion", 100, 2.0, (16, 16, 16), warmup_steps=10, decay_share=0.5)
    assert [stage.rate(step) for step in (0, 9, 50, 75, 99)] == pytest.approx([0.2, 2, 2, 1, 0.04])


@pytest.mark.parametrize(
    ("model", "stage", "settings", "message"),
    [
        ("default", {"step": 5}, {}, "stages 1 step: no such setting"),
        ("default", {"steps": None, "step": 5}, {}, "stages 1 step: no such setting"),
        ("default", {}, {"epochs": 5}, "epochs: no such setting"),
        ("default", {"steps": 0}, {}, "stages 1 steps: .* greater than or equal to 1"),
        ("default", {"learning_rate": "fast"}, {}, "learning_rate: .* number"),
        ("default", {"shape": [15, 16, 16]}, {}, "three even sizes"),
        ("default", {"gate_counts": [1]}, {}, "from 2 to 24"),
        ("default", {"part": "both"}, {}, 'for model = "paper"'),
        ("default", {}, {"lstm": False}, 'for model = "paper"'),
        ("default", {"part": "denoiser", "rotation_deg": 30}, {}, "no rotation"),
        ("paper", {"adversarial": True}, {}, "needs the denoiser"),
        ("paper", {"passes": 2}, {}, 'for model = "default"'),
        ("paper", {}, {"version": 2}, "version"),
        ("paper", {}, {"two words": 2}, "not a TOML file"),
    ],
)
def test_a_wrong_setting_is_named(model, stage, settings, message, recipe):
    with pytest.raises(InputError, match=message):
        read_recipe(recipe(model, {"part": "motion"} | stage, **settings))
