import math
from pathlib import Path
from typing import Annotated

import typer

from mdpet_cli.commands._console import progress_bar, show, table
from mdpet_cli.commands._options import Force, Json, Quiet, Seed, Threads
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.fractions import parse_fraction

AcceptShort = Annotated[
    bool,
    typer.Option("--accept-short", help="Use a scan that is shorter than its header says, and correct the header."),
]


def share(text: str | float) -> float:
    """An option's parser for a fraction or a percentage."""
    try:
        return parse_fraction(str(text))
    except InputError as error:
        raise typer.BadParameter(str(error)) from None


def finite(value: float | None) -> float | None:
    """An option's callback that refuses `nan` and `inf`."""
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter(f"{value} is not a number that can be used.")
    return value


def command(
    scan: Annotated[Path, typer.Argument(metavar="SCAN", help="List-mode, or an Interfile sinogram of counts.")],
    keep: Annotated[
        list[float], typer.Option(parser=share, metavar="SHARE", help="Share to keep, as 1.5% or 0.015. May repeat.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUTPUT", help="File to write; a folder if there are several.")
    ],
    realisations: Annotated[
        int, typer.Option("--realisations", "--realizations", min=1, metavar="N", help="Disjoint sets of each share.")
    ] = 1,
    seed: Seed = 0,
    accept_short: AcceptShort = False,
    threads: Threads = None,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Make a low-count scan by keeping a random share of the events.

    The output is in the scan's own format and keeps every tag. The dose in its header is scaled, so SUV stays right.
    This mimics a shorter scan: a truly lower dose has fewer randoms.

    \b
    Examples:
      mdpet thin scan.l.hdr --keep 1.5% -o low.l.hdr
      mdpet thin scan.ptd --keep 1% --keep 10% --realisations 5 -o low
    """
    from mdpet_cli.listmode.thinning import thin

    with progress_bar(quiet) as progress:
        record = thin(
            scan,
            output,
            keep,
            realisations=realisations,
            seed=seed,
            accept_short=accept_short,
            force=force,
            progress=progress,
        )
    folder = output if len(record["outputs"]) > 1 else output.parent
    rows = [(folder / each["file"], f"{100 * each['keep']:g}%", f"{each['counts']:,}") for each in record["outputs"]]
    scaled = record["thinning_scaled"] and f" The {record['thinning_scaled']} in the header is scaled: SUV stays right."
    show(
        record,
        table(("File", "Keep", "Counts"), rows),
        f"From {record['input_counts']:,} counts, with seed {seed}.{scaled or ''}",
        *(f"Warning: {warning}" for warning in record["warnings"]),
        as_json=as_json,
        quiet=quiet,
    )
