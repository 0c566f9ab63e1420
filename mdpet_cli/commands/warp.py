from pathlib import Path
from typing import Annotated, Literal

import typer

from mdpet_cli.commands import _images as images
from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import progress_bar, show


def command(
    inputs: images.Inputs,
    fields: Annotated[Path, typer.Option(metavar="DIR", help="The output of mdpet correct, or one field file.")],
    output: options.OutputFolder,
    gate: Annotated[int | None, typer.Option(metavar="N", help="Use this gate's field alone.")] = None,
    inverse: Annotated[bool, typer.Option("--inverse", help="Move from the reference position to the gates.")] = False,
    interpolation: Annotated[
        Literal["auto", "cubic", "linear", "nearest"],
        typer.Option(case_sensitive=False, help="auto: nearest for labels, cubic for PET gates, otherwise linear."),
    ] = "auto",
    high_dose: Annotated[bool, typer.Option("--high-dose", help="Move the high-dose gates of an HDF5 study.")] = False,
    output_format: images.Format = "auto",
    series: images.Series = None,
    spacing: images.Spacing = None,
    patient_position: images.PatientPosition = None,
    durations: images.Durations = None,
    gates_json: images.GatesJson = None,
    gate_values: images.GateValues = "auto",
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Move other images with stored fields, each on its own grid.

    Give one image per gate, or one image for every field to move. Writes gate-01.nii.gz and so on.

    \b
    Examples:
      mdpet warp high-dose/ --fields result -o aligned
      mdpet warp mask.nii.gz --fields result --gate 1 -o mask-at-reference
      mdpet warp mu-map.hv --fields result --inverse -o mu-per-gate
    """
    read = images.read_options(series, spacing, patient_position, durations, gates_json, gate_values)

    from mdpet_cli.workflows.export import ExportOptions
    from mdpet_cli.workflows.warp import warp_files

    with progress_bar(quiet) as progress:
        result = warp_files(
            inputs,
            fields,
            output,
            gate=gate,
            inverse=inverse,
            interpolation=interpolation,
            high_dose=high_dose,
            read=read,
            export=ExportOptions(output_format),
            force=force,
            progress=progress,
        )
    done = f"Wrote {', '.join(result['outputs'])} to {output}, with {result['interpolation']} interpolation"
    show(result, *result["notes"], done, as_json=as_json, quiet=quiet)
