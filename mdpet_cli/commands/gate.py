import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from mdpet_cli.commands._console import progress_bar, show, table
from mdpet_cli.commands._options import Force, Json, OutputFolder, Quiet, Seed, Threads
from mdpet_cli.commands.thin import AcceptShort, finite, share


def command(
    scan: Annotated[Path, typer.Argument(metavar="SCAN", help="List-mode: PETLINK, CASToR, PETSIRD or GE RDF9.")],
    output: OutputFolder,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Anzai .daf, Varian .vxp, BIDS physio, Siemens .resp or CSV.")
    ] = None,
    gates: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Number of gates.")] = 6,
    by: Annotated[
        Literal["phase", "amplitude", "quiescent"],
        typer.Option(help="Equal times per breath, bands of equal counts, or one gate where the breath rests."),
    ] = "phase",
    window: Annotated[
        float, typer.Option(parser=share, metavar="SHARE", help="Share of each breath in the quiescent gate.")
    ] = 0.5,
    tolerance: Annotated[
        float,
        typer.Option(min=0, callback=finite, help="Reject cycles longer or shorter than usual by a factor 1 + this."),
    ] = 0.5,
    offset: Annotated[
        float | None,
        typer.Option(callback=finite, metavar="SECONDS", help="Scan time of the trace's first sample; may be < 0."),
    ] = None,
    inhale: Annotated[
        Literal["up", "down"] | None, typer.Option(help="Which way the signal goes on breathing in.")
    ] = None,
    signal: Annotated[
        Literal["auto", "tags", "events"], typer.Option(help="The scan's own signal to gate by or to match a trace to.")
    ] = "auto",
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Do not hold the offset and polarity against the scan's own signal.")
    ] = False,
    column: Annotated[str | None, typer.Option(metavar="NAME|N", help="CSV: the breathing column.")] = None,
    time_column: Annotated[str | None, typer.Option(metavar="NAME|N", help="CSV: the time column.")] = None,
    time_unit: Annotated[Literal["s", "ms"] | None, typer.Option(help="CSV: the unit of the time column.")] = None,
    rate: Annotated[
        float | None,
        typer.Option(min=2, callback=finite, metavar="HZ", help="CSV: samples a second, if it has no time."),
    ] = None,
    keep: Annotated[
        float, typer.Option(parser=share, metavar="SHARE", help="Also thin, to a share such as 1.5% or 0.015.")
    ] = 1.0,
    seed: Seed = 0,
    accept_short: AcceptShort = False,
    threads: Threads = None,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Split list-mode into respiratory gates.

    Writes gate-01... in the scan's own format, with gates.json and gates.html. Gate 1 starts at peak inspiration.
    The trace is lined up with the breathing in the scan itself where possible. Without a trace, the scan's tags or
    its events give the signal.

    \b
    Examples:
      mdpet gate scan.l.hdr --trace breathing.daf -o gates
      mdpet gate scan.ptd --by amplitude --gates 8 --keep 1.5% -o gates
    """
    # Gating's matrices are small. More BLAS threads only spin, and take a core from the thread that reads the scan.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from mdpet_cli.breathing.readers import Columns, read_trace
    from mdpet_cli.breathing.schemes import Scheme
    from mdpet_cli.listmode.gating import gate
    from mdpet_cli.listmode.signals import SignalChoice
    from mdpet_cli.report.gating import gating_summary

    given = read_trace(trace, Columns(column, time_column, time_unit, rate)) if trace else None
    choice, scheme = SignalChoice(given, offset, inhale, signal, not no_check), Scheme(by, gates, window, tolerance)
    with progress_bar(quiet) as progress:
        record = gate(
            scan,
            output,
            choice,
            scheme,
            keep=keep,
            seed=seed,
            accept_short=accept_short,
            force=force,
            progress=progress,
        )
    rows = [
        (output / each["file"], f"{each['live_time_s']:.1f}", f"{each['share']:.1%}", f"{each['counts']:,}")
        for each in record["gates"]
    ]
    show(
        record,
        table(("File", "Live time (s)", "Share", "Counts"), rows),
        *gating_summary(record),
        *(f"Warning: {warning}" for warning in record["warnings"]),
        f"See {output / 'gates.html'}",
        as_json=as_json,
        quiet=quiet,
    )
