from pathlib import Path
from typing import Annotated

import typer

from mdpet_cli.commands._console import progress_bar, show
from mdpet_cli.commands._options import Force, Json, OutputFolder, Quiet, Seed
from mdpet_cli.commands.thin import finite


def command(
    output: OutputFolder,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Breathe as in this trace.", show_default="made up")
    ] = None,
    duration: Annotated[
        float, typer.Option(min=1, max=3600, callback=finite, metavar="SECONDS", help="Length of the scan.")
    ] = 120,
    rate: Annotated[
        float, typer.Option(min=1, max=1e7, callback=finite, metavar="COUNTS", help="Prompts a second, about.")
    ] = 100_000,
    excursion: Annotated[
        float,
        typer.Option(min=0, max=40, callback=finite, metavar="MM", help="Depth of a typical breath; 0 for no motion."),
    ] = 15,
    clock_error: Annotated[
        float,
        typer.Option(callback=finite, metavar="SECONDS", help="How far the trace's clock is ahead of the scanner's."),
    ] = 0,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Simulate a list-mode scan of a breathing phantom.

    Writes scan.l.hdr and scan.l (PETLINK, in the geometry of a Biograph mMR), trace.daf (Anzai) and truth.json.

    \b
    Example:
      mdpet simulate -o phantom
      mdpet gate phantom/scan.l.hdr --trace phantom/trace.daf -o gates
    """
    from mdpet_cli.breathing.readers import read_trace
    from mdpet_cli.simulation.listmode import simulate_scan

    with progress_bar(quiet) as progress:
        truth = simulate_scan(
            output,
            read_trace(trace) if trace else None,
            duration_s=duration,
            prompts_per_s=rate,
            excursion_mm=excursion,
            clock_error_s=clock_error,
            seed=seed,
            force=force,
            progress=progress,
        )
    del truth["displacement_mm"]
    show(
        truth,
        f"Wrote {truth['prompts']:,} prompts over {truth['duration_s']:g} s to {output / 'scan.l.hdr'}, "
        "with trace.daf and truth.json.",
        as_json=as_json,
        quiet=quiet,
    )
