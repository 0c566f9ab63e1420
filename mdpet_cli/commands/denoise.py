from pathlib import Path
from typing import Annotated, Literal

import typer

from mdpet_cli.commands import _images as images
from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import progress_bar, show


def command(
    inputs: images.Inputs,
    output: options.OutputFolder,
    model: options.Model = "default",
    mri: Annotated[
        Path | None, typer.Option(metavar="T1", help="The patient's MRI, to guide the denoising of a brain PET.")
    ] = None,
    mri_series: Annotated[str | None, typer.Option(metavar="N", help="DICOM series of the MRI, if several.")] = None,
    method: Annotated[
        Literal["default", "paper", "cnr-stop"], typer.Option(case_sensitive=False, help="With --mri: how to fit.")
    ] = "default",
    roi: Annotated[Path | None, typer.Option(metavar="MASK", help="With --mri: the target region.")] = None,
    background: Annotated[Path | None, typer.Option(metavar="MASK", help="With --mri: its background.")] = None,
    iterations: Annotated[
        int | None, typer.Option(min=1, help="With --mri: steps of the fit.", show_default="by method")
    ] = None,
    seed: options.Seed = 0,
    output_format: images.Format = "auto",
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
    """Denoise a static image, or the mean of gates that are already aligned.

    Writes denoised.nii.gz and a report, and a DICOM series for DICOM input.

    \b
    Examples:
      mdpet denoise scanner-export/ -o result
      mdpet denoise brain-pet.nii.gz --mri t1.nii.gz -o result
    """
    read = images.read_options(series, spacing, patient_position, durations, gates_json, gate_values)

    from mdpet_cli.workflows.correct import denoise_files
    from mdpet_cli.workflows.export import ExportOptions

    with progress_bar(quiet) as progress:
        result = denoise_files(
            inputs,
            output,
            model=model,
            device=device,
            mri=mri,
            mri_series=mri_series,
            method=method,
            roi=roi,
            background=background,
            iterations=iterations,
            seed=seed,
            read=read,
            export=ExportOptions(output_format, patient_from=patient_from),
            report=report,
            force=force,
            progress=progress,
        )
    show(result, *images.result_lines(result, output), as_json=as_json, quiet=quiet)
