from pathlib import Path
from typing import Annotated, Any

import typer

from mdpet_cli.commands import _images as images
from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import progress_bar, show, table


def command(
    studies: Annotated[
        list[Path] | None, typer.Argument(metavar="[STUDY]...", help="Files from mdpet import, with high-dose gates.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="RUN", help="Folder of the run.")] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="default or paper.", show_default="as --from or --recipe, or default"),
    ] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="NAME|FILE", help="Fine-tune default, paper, or a weights file.")
    ] = None,
    simulated: Annotated[bool, typer.Option("--simulated", help="Train on simulations, without any study.")] = False,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="TOML file of settings.", show_default="the shipped one")
    ] = None,
    print_recipe: Annotated[bool, typer.Option("--print-recipe", help="Print the shipped recipe and exit.")] = False,
    folds: Annotated[int | None, typer.Option(min=2, metavar="N", help="Cross-validate by patient.")] = None,
    spacing: images.Spacing = None,
    patient_position: images.PatientPosition = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    force: Annotated[bool, typer.Option("--force", help="Discard the run in RUN and start afresh.")] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Train or fine-tune a model on low- and high-dose gates, or on simulations.

    Keeps the recipe, curves, and the last and best weights in RUN. Repeat the command to resume a stopped run.

    \b
    Examples:
      mdpet train studies/*.h5 --from default -o tuned
      mdpet train studies/*.h5 --model paper --folds 4 -o cross
      mdpet train --simulated -o remade
      torchrun --nproc-per-node 4 -m mdpet_cli train studies/*.h5 --recipe my.toml -o run
    """
    if not print_recipe:
        if bool(studies) == simulated:
            raise typer.BadParameter("Give either study files or --simulated.")
        if output is None:
            raise typer.BadParameter("Give a folder for the run.", param_hint="--output")
        if folds and simulated:
            raise typer.BadParameter("Cross-validation needs study files.", param_hint="--folds")
    read = images.read_options(None, spacing, patient_position)

    from mdpet_cli.training.train import choose_recipe, train

    if print_recipe or output is None:
        print(choose_recipe(model, start_from, simulated).read_text("utf-8"), end="")
        return
    with progress_bar(quiet) as progress:
        result = train(
            studies or None,
            output,
            model=model,
            recipe_file=recipe,
            start_from=start_from,
            folds=folds,
            read=read,
            device=device,
            force=force,
            progress=progress,
        )
    if result:
        show(result, *_lines(result, output), as_json=as_json, quiet=quiet)


def _lines(result: dict[str, Any], output: Path) -> list[Any]:
    lines: list[Any] = [f"Trained the {result['model']} model for {result['steps']} steps."]
    if result["validation"]:
        rows = [
            [name, *(f"{scores[key]:.4f}" for key in ("motion_nmae", "nmae", "ssim")), f"{scores['psnr_db']:.2f}"]
            for name, scores in result["validation"].items()
        ]
        header = [f"{len(result['validation_studies'])} held out", "motion NMAE", "image NMAE", "SSIM", "PSNR, dB"]
        lines.append(table(header, rows))
    if not result["weights_step"]:
        lines.append("Training did not improve on the starting weights, so those are kept as the best.")
    return [*lines, *(f"Weights for --model: {output / name}" for name in result["weights"])]
