import csv
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from mdpet_cli.commands import _images as images
from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import show, table


def command(
    inputs: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Images to score, in any format.")],
    reference: Annotated[Path | None, typer.Option(metavar="REF", help="The image to compare with.")] = None,
    mask: Annotated[Path | None, typer.Option(metavar="FILE", help="Give uptake in each label of this mask.")] = None,
    within: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare inside this mask only.", show_default="everywhere")
    ] = None,
    resample: Annotated[
        bool, typer.Option("--resample", help="Bring images on other grids to the reference's.")
    ] = False,
    suv_factor: Annotated[
        float | None, typer.Option(min=0, max=1e30, help="Turns values into SUVbw, for images that do not say how.")
    ] = None,
    csv_file: Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Also write the table as CSV.")] = None,
    series: images.Series = None,
    spacing: images.Spacing = None,
    patient_position: images.PatientPosition = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Give NMAE, SSIM, PSNR and RMSE against a reference, and uptake in a mask.

    JSON and CSV name each image by its place on the command line and its checksum, never by its file name.

    \b
    Example:
      mdpet evaluate result/average.nii.gz result/denoised.nii.gz --reference full-dose.nii.gz --mask lesions.nii.gz
    """
    read = images.read_options(series, spacing, patient_position)

    from mdpet_cli.outputs import staged_file
    from mdpet_cli.workflows.evaluate import evaluate_files, flat_rows

    protected = filter(None, (*inputs, reference, mask, within))
    with staged_file(csv_file, force=force, inputs=protected) if csv_file else nullcontext() as scratch:
        result = evaluate_files(
            inputs, reference, mask=mask, within=within, resample=resample, suv_factor=suv_factor, read=read
        )
        rows = flat_rows(result)
        if scratch:
            with scratch.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, list(rows[0]))
                writer.writeheader()
                writer.writerows(rows)
    columns = [
        key for key in rows[0] if key not in ("image", "sha256") and any(row[key] not in (None, "") for row in rows)
    ]
    cells = ([inputs[row["image"] - 1], *(images.cell(row[key]) for key in columns)] for row in rows)
    show(result, table(["image", *columns], cells), as_json=as_json, quiet=quiet)
