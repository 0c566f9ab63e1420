from typing import Annotated

import typer

from mdpet_cli.commands import _images as images
from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import progress_bar, show


def command(
    inputs: images.Inputs,
    output: options.OutputFolder,
    reference: Annotated[
        int | None, typer.Option(metavar="N", help="Gate to align to, from 1.", show_default="end-expiration")
    ] = None,
    denoise: Annotated[bool, typer.Option("--denoise/--no-denoise", help="Denoise the aligned gates' mean.")] = True,
    model: options.Model = "default",
    output_format: images.Format = "auto",
    aligned: Annotated[bool, typer.Option("--aligned", help="Also write each gate at the reference position.")] = False,
    dicom_fields: Annotated[
        bool, typer.Option("--dicom-fields", help="Also write the fields as a DICOM registration object.")
    ] = False,
    patient_from: images.PatientFrom = None,
    report: images.Report = True,
    series: images.Series = None,
    spacing: images.Spacing = None,
    patient_position: images.PatientPosition = None,
    durations: images.Durations = None,
    gates_json: images.GatesJson = None,
    gate_values: images.GateValues = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Align noisy gates, average them and denoise the result.

    Writes denoised.nii.gz, average.nii.gz, fields/ and a report, and DICOM series for DICOM input.

    \b
    Examples:
      mdpet correct gate-*.nii.gz -o result
      mdpet correct scanner-export/ -o result --reference 4
    """
    read = images.read_options(series, spacing, patient_position, durations, gates_json, gate_values)

    from mdpet_cli.workflows.correct import correct_files
    from mdpet_cli.workflows.export import ExportOptions

    with progress_bar(quiet) as progress:
        result = correct_files(
            inputs,
            output,
            reference_gate=reference,
            denoise=denoise,
            model=model,
            device=device,
            read=read,
            export=ExportOptions(output_format, aligned, dicom_fields, patient_from),
            report=report,
            force=force,
            progress=progress,
        )
    show(result, *images.result_lines(result, output), as_json=as_json, quiet=quiet)
