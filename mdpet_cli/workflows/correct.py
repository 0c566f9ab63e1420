"""`mdpet correct` and `mdpet denoise`: read, compute, write and report."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from mdpet_cli import __version__
from mdpet_cli.errors import InputError
from mdpet_cli.formats.find import Wanted, find_sources
from mdpet_cli.formats.options import DEFAULTS, ReadOptions
from mdpet_cli.formats.read import load_study, read_image
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.outputs import staged_folder
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.threads import thread_count
from mdpet_cli.workflows.describe import describe_study
from mdpet_cli.workflows.export import (
    DEFAULT_EXPORT,
    OUTPUTS,
    ExportOptions,
    dicom_writer,
    export_jobs,
    foreign_folders,
    refuse_to_replace,
)

if TYPE_CHECKING:
    from mdpet_cli.correction import Correction

_WRITING_BYTES = 2**31
"""How much memory the fields that are being written at one time may take."""


def correct_files(
    inputs: Sequence[Path],
    output: Path,
    *,
    reference_gate: int | None = None,
    denoise: bool = True,
    model: str = "default",
    device: str = "auto",
    read: ReadOptions = DEFAULTS,
    export: ExportOptions = DEFAULT_EXPORT,
    report: bool = True,
    force: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Correct the gates in `inputs` and fill the folder `output`. Returns the content of `report.json`."""

    def compute(study: GatedStudy) -> tuple[GatedStudy, Correction]:
        from mdpet_cli.correction import correct_study

        return study, correct_study(
            study, reference_gate=reference_gate, denoise=denoise, model=model, device=device, progress=progress
        )

    options = {"reference": reference_gate, "denoise": denoise, "device": device}
    return _run("correct", compute, options, inputs, [], output, read, export, report, force, progress)


def denoise_files(
    inputs: Sequence[Path],
    output: Path,
    *,
    model: str = "default",
    device: str = "auto",
    mri: Path | None = None,
    mri_series: str | None = None,
    method: str = "default",
    roi: Path | None = None,
    background: Path | None = None,
    iterations: int | None = None,
    seed: int = 0,
    read: ReadOptions = DEFAULTS,
    export: ExportOptions = DEFAULT_EXPORT,
    report: bool = True,
    force: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Denoise aligned gates or a static image, guided by `mri` if given. Returns the content of `report.json`."""
    if not mri and (method != "default" or roi or background or iterations or mri_series):
        raise InputError("--method, --roi, --background, --iterations and --mri-series need --mri.")
    if mri and model != "default":
        raise InputError("--mri fits its own network to the study, so it takes no --model.")

    def compute(study: GatedStudy) -> tuple[GatedStudy, Correction]:
        if not mri:
            from mdpet_cli.correction import denoise_study

            return study, denoise_study(study, model=model, device=device, progress=progress)
        from mdpet_cli.denoising.mri import denoise_with_mri

        guides = {"mri": read_image(mri, ReadOptions(series=mri_series), wanted="MR")}
        guides |= {role: read_image(path) for role, path in (("roi", roi), ("background", background)) if path}
        if study.dicom and guides["mri"].dicom and guides["mri"].patient_key != study.patient_key:
            raise InputError(f"{mri} and {inputs[0]} are of two patients. If they are not, give the MRI as NIfTI.")
        volumes: dict[str, Volume] = {role: guide.volume(0) for role, guide in guides.items()}
        correction = denoise_with_mri(
            study,
            volumes["mri"],
            method=method,
            roi=volumes.get("roi"),
            background=volumes.get("background"),
            iterations=iterations,
            seed=seed,
            device=device,
            progress=progress,
        )
        also_read = (guide.inputs[0] | {"role": role} for role, guide in guides.items())
        return replace(study, inputs=(*study.inputs, *also_read)), correction

    options: dict[str, Any] = {"device": device}
    if mri:
        options |= {"method": method, "iterations": iterations, "seed": seed}
    others = [path for path in (mri, roi, background) if path]
    return _run("denoise", compute, options, inputs, others, output, read, export, report, force, progress)


def _run(
    command: str,
    compute: Callable[[GatedStudy], tuple[GatedStudy, Correction]],
    options: dict[str, Any],
    inputs: Sequence[Path],
    other_inputs: list[Path],
    output: Path,
    read: ReadOptions,
    export: ExportOptions,
    report: bool,
    force: bool,
    progress: Progress,
) -> dict[str, Any]:
    start, protected = perf_counter(), [*map(Path, inputs), *other_inputs]
    stale = set(OUTPUTS).difference(foreign_folders(output := Path(output)))
    with staged_folder(output, force=force, inputs=protected, stale=stale) as folder:
        progress("Reading", 0)
        study = _read(inputs, read, "gates" if command == "correct" else "PT", protected)
        dicom = dicom_writer(study, export)
        refuse_to_replace(output, {"fields": command == "correct", "aligned": export.aligned, "dicom": dicom})
        read_at = perf_counter()
        study, correction = compute(study)
        computed_at = perf_counter()
        progress("Writing", 0)
        plain = {"format": export.format, "aligned": export.aligned, "dicom_fields": export.dicom_fields}
        result: dict[str, Any] = {
            "format": "mdpet-report",
            "version": 1,
            "mdpet": __version__,
            "command": command,
            "options": options | plain | {k: v for k, v in asdict(read).items() if k not in ("gates_json", "series")},
            "model": correction.model,
            "reference_gate": correction.motion.reference_gate if correction.motion else None,
        }
        pool = ThreadPoolExecutor(max(1, min(thread_count(), _WRITING_BYTES // (3 * study.gates[0].nbytes))))
        try:
            jobs = [pool.submit(job) for job in export_jobs(folder, study, correction, export, dicom)]
            result["study"] = describe_study(study)
            if report:
                from mdpet_cli.report.correction import assess, write_page

                result, figures = assess(study, correction, result)
                write_page(folder / "report.html", result, figures)
            for count, job in enumerate(jobs, 1):
                job.result()
                progress("Writing", count / len(jobs))
        finally:
            pool.shutdown(cancel_futures=True)
        end = perf_counter()
        result["outputs"] = [name for name in OUTPUTS if (folder / name).exists() or name == "report.json"]
        result["seconds"] = {"start_and_reading": read_at - start, **correction.seconds}
        result["seconds"] |= {"writing": end - computed_at, "total": end - start}
        (folder / "report.json").write_text(json.dumps(result, indent=1, allow_nan=False) + "\n", encoding="utf-8")
    return result


def _read(inputs: Sequence[Path], options: ReadOptions, wanted: Wanted, protected: list[Path]) -> GatedStudy:
    """Read the voxels while PyTorch loads. Adds the files that are read to `protected`."""
    sources = find_sources(inputs, options, wanted)
    protected += [source.files[0] for source in sources]
    if wanted == "gates" and sum(source.n_volumes for source in sources) == 1:
        raise InputError(
            f"{sources[0].name} is a single image, but motion correction needs 2 to 24 gates. Give all the gates, or "
            "use mdpet denoise."
        )
    with ThreadPoolExecutor(1) as pool:
        study = pool.submit(load_study, sources, options)
        import_module("mdpet_cli.correction")
        return study.result()
