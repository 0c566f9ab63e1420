"""Options that mean the same in every command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from mdpet_cli.threads import THREAD_LIMITS


def _limit_threads(count: int | None) -> int | None:
    """Options are parsed before any numerical library is imported."""
    if count:
        os.environ.update(dict.fromkeys(THREAD_LIMITS, str(count)))
    return count


OutputFolder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Folder to write to.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite earlier outputs.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON on standard output.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print errors only.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the random numbers.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N. auto takes a GPU if there is one.")]
Model = Annotated[str, typer.Option(metavar="NAME|FILE", help="default, paper, or a weights file from mdpet train.")]
Threads = Annotated[
    int | None, typer.Option(min=1, callback=_limit_threads, help="CPU threads to use.", show_default="all")
]
