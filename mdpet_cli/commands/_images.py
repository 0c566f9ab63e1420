"""Options and tables that the image commands share."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from mdpet_cli.commands._console import table
from mdpet_cli.formats.options import GateValues as GateValueChoice
from mdpet_cli.formats.options import PatientPosition as PositionChoice
from mdpet_cli.formats.options import ReadOptions

Inputs = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", help="NIfTI, Interfile or HDF5 files, or DICOM files or folders.")
]
Series = Annotated[
    str | None, typer.Option(metavar="N[,N...]", help="DICOM series to read, by number or UID: 4, or 3-8 for gates.")
]
Spacing = Annotated[
    str | None, typer.Option(metavar="X,Y,Z", help="Voxel size in mm, for Interfile and for HDF5 without geometry.")
]
PatientPosition = Annotated[
    PositionChoice | None,
    typer.Option(case_sensitive=False, help="How the patient lay, for those formats.", show_default="header, or HFS"),
]
Durations = Annotated[str | None, typer.Option(metavar="S,S...", help="Each gate's duration in seconds.")]
GatesJson = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Side file of mdpet gate.", show_default="beside the images")
]
GateValues = Annotated[
    GateValueChoice,
    typer.Option(
        case_sensitive=False, help="counts: each gate is low by its share of the time. concentration: it is not."
    ),
]
Format = Annotated[
    Literal["auto", "nifti", "dicom", "both"],
    typer.Option("--format", case_sensitive=False, help="auto writes both for DICOM input, and NIfTI otherwise."),
]
PatientFrom = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="For input that is not DICOM: write DICOM for the patient and study of this file."
    ),
]
Report = Annotated[bool, typer.Option("--report/--no-report", help="Measure the result and write report.html.")]


def read_options(
    series: str | None,
    spacing: str | None,
    patient_position: PositionChoice | None,
    durations: str | None = None,
    gates_json: Path | None = None,
    gate_values: GateValueChoice = "auto",
) -> ReadOptions:
    spacing_mm = None
    if spacing:
        sizes = _numbers(spacing, "--spacing")
        if len(sizes) not in (1, 3):
            raise typer.BadParameter("Give one size or three, such as 2.04,2.04,2.03.", param_hint="--spacing")
        spacing_mm = (sizes[0], sizes[1], sizes[2]) if len(sizes) == 3 else (sizes[0],) * 3
    durations_s = _numbers(durations, "--durations") if durations else None
    return ReadOptions(series, spacing_mm, patient_position, durations_s, gates_json, gate_values)


def _numbers(text: str, option: str) -> tuple[float, ...]:
    try:
        numbers = tuple(float(part) for part in re.split(r"[,;x×\s]+", text.lower().strip(" ,;")))
    except ValueError:
        numbers = (0.0,)
    if not all(0 < number < float("inf") for number in numbers):
        raise typer.BadParameter(f"{text!r} is not a list of positive numbers, such as 4,4,3.27.", param_hint=option)
    return numbers


def cell(value: object) -> str:
    return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def study_lines(study: dict[str, Any]) -> list[Any]:
    """What `describe_study` found, for `show`."""

    def triple(name: str, separator: str = " x ") -> str:
        return separator.join(map(cell, study[name]))

    suv = "per slice" if study["has_suv"] else "not known"
    formats = ", ".join(dict.fromkeys(entry["format"] for entry in study["inputs"]))
    columns = [name for name in study["gates"][0] if any(gate[name] is not None for gate in study["gates"])]
    return [
        f"Format      {formats}, {sum(entry['n_files'] for entry in study['inputs'])} file(s)",
        f"Gates       {study['n_gates']}" + ", with high-dose partners" * study["has_high_dose"],
        f"Grid        {triple('matrix')} voxels of {triple('spacing_mm')} mm, axes {study['orientation']}",
        f"Origin      {triple('origin_lps_mm', ', ')} mm (LPS)",
        f"Unit        {study['unit'] or 'not stated'}",
        f"SUV factor  {cell(study['suv_factor'] or suv)}",
        "",
        table(
            [name.replace("_", " ") for name in columns], ([cell(g[name]) for name in columns] for g in study["gates"])
        ),
        *study["notes"],
    ]


def result_lines(result: dict[str, Any], output: Path) -> list[str]:
    """What `correct` and `denoise` say when they end."""
    lines = ["Check: " * (item["level"] == "warning") + item["text"] for item in result.get("findings", ())]
    if result["reference_gate"] and not any("aligned to gate" in line for line in lines):
        lines.append(f"The reference is gate {result['reference_gate']}.")
    return [*result["study"]["notes"], *lines, f"Wrote {', '.join(result['outputs'])} to {output}"]
