import re
from pathlib import Path
from typing import Annotated

import typer

from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import progress_bar, show
from mdpet_cli.errors import InputError


def command(
    studies: Annotated[Path, typer.Argument(metavar="LIST", help="CSV or .xlsx, with a row for each study.")],
    output: options.OutputFolder,
    shared: Annotated[
        list[str] | None, typer.Argument(metavar="[-- OPTION...]", help="Options of the command, for every study.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--command", "-c", metavar="NAME", help="What to run.", show_default="correct; run, given recon"),
    ] = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Studies to work on at a time.")] = 1,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the N workers to Slurm, and wait for them.")] = False,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="For each Slurm worker, such as partition=gpu. May repeat."),
    ] = None,
    device: options.Device = "auto",
    threads: Annotated[
        int | None, typer.Option(min=1, help="CPU threads of each worker.", show_default="all / N; 4 on Slurm")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Repeat every study, and overwrite what is in DIR.")] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Run a command on every study of a list.

    The list has a column "input", and may have "study" for the folders' names and a column for any option of the
    command. Writes a folder per study, summary.csv and index.html. A study that fails does not stop the others, but
    makes the exit code 1. Run it again and it does only what is missing or has changed.

    \b
    Examples:
      mdpet batch studies.csv -o cohort --jobs 4
      mdpet batch scans.xlsx -o cohort -- --keep 10% --recon './osem.sh {input} {output}'
      mdpet batch studies.csv -o cohort --jobs 20 --slurm --sbatch partition=gpu --sbatch gres=gpu:1
    """
    settings = [re.fullmatch(r"-*(\w[\w-]+)(?:=(.*))?", text) for text in sbatch or ()]
    if not all(settings) or (settings and not slurm):
        raise typer.BadParameter("Give it with --slurm, and in the form time=2:00:00.", param_hint="--sbatch")

    from mdpet_cli.cohort.batch import run_batch
    from mdpet_cli.commands._lines import command_names
    from mdpet_cli.commands._rows import read_listing

    if name and name.casefold() not in command_names():
        raise typer.BadParameter(f"Use one of {', '.join(command_names())}.", param_hint="--command")
    if studies.resolve() in (output.resolve() / "summary.csv", output.resolve() / "index.html"):
        raise InputError(f"{studies} would be replaced by the batch's own summary. Copy it to another name.")
    with progress_bar(quiet) as progress:
        progress("Checking the list", 0)
        listing = read_listing(studies, name, shared or ())
        result = run_batch(
            [line.as_study(study, output, device=device, force=force) for study, line in listing.lines.items()],
            output,
            jobs=jobs,
            threads=threads,
            sbatch={found[1]: found[2] or "" for found in settings if found} if slurm else None,
            force=force,
            progress=progress,
        )
    lines = [f"Columns not used: {', '.join(listing.ignored)}."] if listing.ignored else []
    lines.append(f"{result['done']} done, {result['kept']} kept from before, {result['failed']} failed.")
    result["ignored_columns"] = listing.ignored
    show(result, *lines, f"See {output / 'index.html'} and summary.csv", as_json=as_json, quiet=quiet)
    if failed := [f"{row['study']}: {row['message']}" for row in result["studies"] if row["status"] != "done"]:
        more = [f"... and {len(failed) - 20} more, in summary.csv"] * (len(failed) > 20)
        raise InputError("\n".join([f"{len(failed)} of {len(result['studies'])} studies failed.", *failed[:20], *more]))
