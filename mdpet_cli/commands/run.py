from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from mdpet_cli.commands import _images as images
from mdpet_cli.commands import correct, gate
from mdpet_cli.commands._borrow import options_of
from mdpet_cli.commands._console import progress_bar, show, table


@options_of(correct.command, but="inputs output dicom_fields durations gates_json force")
@options_of(gate.command, but="force threads as_json quiet")
def command(
    *,
    recon: Annotated[
        str, typer.Option(metavar="COMMAND", help="Reconstructs the list-mode {input} into an image at {output}.")
    ],
    recon_jobs: Annotated[int, typer.Option(min=1, metavar="N", help="Gates to reconstruct at a time.")] = 1,
    timeout: Annotated[
        float | None,
        typer.Option(min=0.1, metavar="SECONDS", help="Time allowed for one gate.", show_default="6 hours"),
    ] = None,
    depends_on: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Reconstruct again when this file or folder changes. May repeat."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Repeat every step, and overwrite what is in DIR.")] = False,
    **borrowed: Any,
) -> None:
    """Go from list-mode to a corrected, denoised image, through your own reconstructor.

    Gates and thins the scan, runs COMMAND on each gate, and corrects the images. Run it again and it repeats only the
    steps whose inputs or settings have changed.

    COMMAND is not run by a shell. {output} is a name without an ending: write one image there, in any format, or make
    it a folder of DICOM files. {gate} is the gate's number, and {scan_folder} the folder of SCAN.

    \b
    Example:
      mdpet run scan.l.hdr --trace breathing.daf --keep 1.5% --recon './osem.sh {input} {output}' -o result
    """
    given = SimpleNamespace(**borrowed)
    read = images.read_options(given.series, given.spacing, given.patient_position, gate_values=given.gate_values)

    from mdpet_cli.breathing.readers import Columns, read_trace
    from mdpet_cli.breathing.schemes import Scheme
    from mdpet_cli.chain.reconstructor import TIMEOUT_S, Reconstructor
    from mdpet_cli.chain.run import run_chain
    from mdpet_cli.listmode.signals import SignalChoice
    from mdpet_cli.report.gating import gating_summary
    from mdpet_cli.workflows.export import ExportOptions

    trace = given.trace and read_trace(
        given.trace, Columns(given.column, given.time_column, given.time_unit, given.rate)
    )
    with progress_bar(given.quiet) as progress:
        result = run_chain(
            given.scan,
            given.output,
            Reconstructor(recon, timeout or TIMEOUT_S, recon_jobs, depends_on or ()),
            SignalChoice(trace, given.offset, given.inhale, given.signal, not given.no_check),
            Scheme(given.by, given.gates, given.window, given.tolerance),
            keep=given.keep,
            seed=given.seed,
            accept_short=given.accept_short,
            reference_gate=given.reference,
            denoise=given.denoise,
            model=given.model,
            device=given.device,
            read=read,
            export=ExportOptions(given.output_format, given.aligned, patient_from=given.patient_from),
            report=given.report,
            force=force,
            progress=progress,
        )
    steps = ((step["step"], "kept" if step["kept"] else f"{step['seconds']:.1f} s") for step in result["steps"])
    show(
        result,
        table(("Step", "Time"), steps),
        *gating_summary(result["gating"]),
        *(f"Warning: {warning}" for warning in result["gating"]["warnings"]),
        *images.result_lines(result["report"], given.output),
        as_json=given.as_json,
        quiet=given.quiet,
    )
