from pathlib import Path
from typing import Annotated

import typer

from mdpet_cli.commands import _images as images
from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import show, table


def command(
    inputs: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, a list-mode scan or a trace.")],
    series: images.Series = None,
    spacing: images.Spacing = None,
    patient_position: images.PatientPosition = None,
    durations: images.Durations = None,
    gates_json: images.GatesJson = None,
    gate_values: images.GateValues = "auto",
    threads: options.Threads = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Describe images, list-mode or a breathing trace. Writes nothing.

    \b
    Examples:
      mdpet info scanner-export/
      mdpet info scan.l.hdr --json
    """
    read = images.read_options(series, spacing, patient_position, durations, gates_json, gate_values)

    from mdpet_cli.errors import InputError
    from mdpet_cli.formats.source import SeveralSeriesError
    from mdpet_cli.listmode.describe import describe
    from mdpet_cli.workflows.importing import describe_files

    if len(inputs) == 1 and (facts := describe(inputs[0])):
        rows = ([name.replace("_", " "), images.cell(value)] for name, value in facts.items())
        show(facts, table(["", ""], rows), as_json=as_json, quiet=quiet)
        return
    try:
        result = describe_files(inputs, read)
    except SeveralSeriesError as several:
        show({"candidates": several.candidates}, str(several), as_json=as_json, quiet=quiet)
        return
    problem = result.pop("problem", None)  # it names files, so it stays out of the JSON
    show(result, *images.study_lines(result), as_json=as_json, quiet=quiet)
    if problem:
        raise InputError(problem)
