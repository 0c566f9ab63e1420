"""Make a low-count scan from a full one."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from mdpet_cli import __version__
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.draws import Draw
from mdpet_cli.listmode.formats import open_scan
from mdpet_cli.listmode.scan import CHUNK_RECORDS, Part, Reading, Scan, with_ending
from mdpet_cli.listmode.sinograms import Sinogram, find_sinogram
from mdpet_cli.outputs import staged_file, staged_folder
from mdpet_cli.progress import Progress, no_progress

_OTHER_ENDING = re.compile(r"\.(l|s|hdr|hl|hs|cd[hf]|dcm|ima|bf|ptd|blf|h5|petsird|nii|gz)$", re.I)


def thin(
    source: Path,
    output: Path,
    keep: float | Sequence[float],
    *,
    realisations: int = 1,
    seed: int = 0,
    accept_short: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
    chunk_records: int = CHUNK_RECORDS,
) -> dict[str, Any]:
    """Keep each event of list-mode or of a sinogram with probability `keep`, and every tag, in the source's format.

    With several shares or realisations `output` is a folder, and otherwise a file. Gives the record that is also
    written there as JSON, whose `outputs` name the files.
    """
    draw = Draw(tuple(keep) if isinstance(keep, Sequence) else (keep,), realisations, seed)
    scan = find_sinogram(source) or open_scan(source, accept_short=accept_short)
    with ExitStack() as stack:
        if len(draw.outputs) == 1:
            names = [_stem(output, scan)]
            target = output.with_name(names[0] + scan.suffix)
            folder = stack.enter_context(staged_file(target, force=force, inputs=scan.inputs)).parent
            record_name = f"{names[0]}.thin.json"
        else:
            names = [f"keep-{100 * p:.10g}pct" + (f"-r{r:02}" if realisations > 1 else "") for p, r in draw.outputs]
            stale = [f"keep-*pct{number}{ending}" for number in ("", "-r*[0-9]") for ending in endings(scan)]
            folder = stack.enter_context(staged_folder(output, force=force, inputs=scan.inputs, stale=stale))
            record_name = "thin.json"
        stems, warnings = [folder / name for name in names], thinning_warnings(scan)
        if isinstance(scan, Sinogram):
            total, kept = scan.thin(draw, stems, progress)
        else:
            reading = Reading(scan, "Thinning", progress, chunk_records)
            kept, total = _thin_events(scan, reading, draw, stems), reading.n_events
            warnings += reading.warnings
        record = {
            "format": "mdpet-thin",
            "version": 1,
            "mdpet": __version__,
            "scan_format": scan.format,
            "seed": seed,
            "input_counts": total,
            "thinning_scaled": scan.thinning_scales,
            "outputs": [
                {
                    "file": name + scan.suffix,
                    "keep": share,
                    "realisation": number,
                    "counts": counts,
                    "dose_bq": scan.dose_bq and scan.dose_bq * share,
                }
                for name, (share, number), counts in zip(names, draw.outputs, kept, strict=True)
            ],
            "warnings": warnings,
        }
        (folder / record_name).write_text(json.dumps(record, indent=1) + "\n")
    return record


def endings(scan: Scan | Sinogram) -> list[str]:
    """The endings of the files that make up one output."""
    return [scan.suffix, scan.data_suffix] if scan.data_suffix else [scan.suffix]


def thinning_warnings(scan: Scan | Sinogram) -> list[str]:
    if scan.thinning_scales:
        return []
    return ["The header has no dose to scale. For SUV, multiply the injected dose by the share that was kept."]


def _thin_events(scan: Scan, reading: Reading, draw: Draw, stems: list[Path]) -> list[int]:
    kept = [0] * len(stems)
    with ExitStack() as stack:
        sinks = [
            stack.enter_context(closing(scan.create(stem, Part(keep))))
            for stem, (keep, _) in zip(stems, draw.outputs, strict=True)
        ]
        for chunk in reading:
            for i, thinned in enumerate(draw.apply(chunk)):
                sinks[i].write(thinned.records)
                kept[i] += thinned.n_events
        for sink in sinks:
            sink.finish(reading.new_duration_s)
    return kept


def _stem(output: Path, scan: Scan | Sinogram) -> str:
    """The output's name without the ending that the format will give it."""
    suffix = scan.suffix
    if output.is_dir():
        example = with_ending(output / "low", suffix)
        raise InputError(f"{output} is a folder, but one share makes one file. Give a name such as {example}.")
    for ending in (*endings(scan), suffix[suffix.rindex(".") :]):
        if output.name.casefold().endswith(ending.casefold()):
            return output.name[: -len(ending)]
    if _OTHER_ENDING.search(output.name):
        raise InputError(f"The output keeps the input's format, so {output.name} must end in {suffix}.")
    return output.name
