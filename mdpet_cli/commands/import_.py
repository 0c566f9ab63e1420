from pathlib import Path
from typing import Annotated

import typer

from mdpet_cli.commands import _images as images
from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import show


def command(
    inputs: images.Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="STUDY.h5", help="Study file to write.")],
    high_dose: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="High-dose partners of the gates: a folder, a 4D file, or repeat it per gate."
        ),
    ] = None,
    high_dose_series: Annotated[str | None, typer.Option(metavar="N[,N...]", help="Their DICOM series.")] = None,
    patient: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="Marks studies of one patient, for training. Only a hash is kept."),
    ] = None,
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
    """Gather reconstructed gates into one study file, on one scale.

    A study from DICOM keeps the patient's header, so that results can go back to the PACS. Guard it likewise.

    \b
    Examples:
      mdpet import scanner-export/ -o study.h5
      mdpet import low/gate-*.hv --high-dose high/ --gates-json gates/gates.json -o study.h5
    """
    read = images.read_options(series, spacing, patient_position, durations, gates_json, gate_values)

    from mdpet_cli.workflows.importing import import_files

    result = import_files(
        inputs,
        output,
        high_dose=high_dose or (),
        high_dose_series=high_dose_series,
        patient=patient,
        read=read,
        force=force,
    )
    show(result, *images.study_lines(result), f"Wrote {output}", as_json=as_json, quiet=quiet)
