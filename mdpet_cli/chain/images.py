"""Turn the list-mode gates into images, and gather those into a study."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from mdpet_cli.chain.reconstructor import Reconstructor, last_lines
from mdpet_cli.errors import InputError
from mdpet_cli.formats.find import find_sources
from mdpet_cli.formats.hdf5 import write_study
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.read import load_stored, load_study
from mdpet_cli.formats.source import Source
from mdpet_cli.outputs import staged_file, staged_folder


def reconstruct_gate(
    reconstructor: Reconstructor, gate: Path, folder: Path, read: ReadOptions, stop: Event, *, number: int, scan: Path
) -> None:
    """Make `folder` anew, with the gate's image in it. What the reconstructor prints goes to a log beside it."""
    log = folder.with_suffix(".log")
    with staged_folder(folder.parent, force=True, inputs=[scan, *reconstructor.files(scan)]) as scratch:
        (work := scratch / folder.name).mkdir()
        values = {"input": gate.absolute(), "output": work / folder.name, "scan_folder": scan.absolute().parent}
        problem = reconstructor.run(log, stop, gate=number, **values) or _fault_of_image(work, read)
        if problem:
            raise InputError(f"On gate {number}, the reconstructor {problem}. {last_lines(log)}")


def _fault_of_image(folder: Path, read: ReadOptions) -> str | None:
    """Some reconstructors end with exit code 0 whatever happened, so the image is read before it counts as done."""
    if not any(folder.iterdir()):
        return "ended without writing anything at {output}"
    try:
        values = load_stored([_image_in(folder, read)]).gates
    except InputError as error:
        return f"left no usable image at {{output}}: {str(error).replace(str(folder), folder.name).rstrip('.')}"
    return None if (values > 0).any() else "left an image with no activity in it"


def _image_in(folder: Path, read: ReadOptions) -> Source:
    """`{output}` may have been made a folder, or given an ending."""
    inner = folder / folder.name
    sources = find_sources([inner if inner.is_dir() else folder], read, "PT")
    if (count := sum(source.n_volumes for source in sources)) != 1:
        raise InputError(f"{folder} holds {count} images. Have it keep the final one alone")
    return sources[0]


def side_by_side(tasks: Sequence[Callable[[Event], None]], jobs: int, tell: Callable[[int], None]) -> None:
    """Run `jobs` tasks at a time. After a failure no more start, but those under way may finish and be kept."""
    stop, failed = Event(), Event()

    def attempt(task: Callable[[Event], None]) -> None:
        try:
            if not (failed.is_set() or stop.is_set()):
                task(stop)
        except BaseException:
            failed.set()
            raise

    with ThreadPoolExecutor(jobs) as pool:
        try:
            futures = [pool.submit(attempt, task) for task in tasks]
            for count, _ in enumerate(as_completed(futures), 1):
                tell(count)
        finally:
            stop.set()
    for future in futures:
        future.result()


def import_images(
    folders: Sequence[Path], gates_json: Path, gating: dict[str, Any], output: Path, read: ReadOptions
) -> None:
    """The folders give the gates' order, since a reconstructor's series numbers and times need not."""
    study = load_study([_image_in(folder, read) for folder in folders], replace(read, gates_json=gates_json))
    keep, dose_bq = gating["keep"], gating["dose_bq"]
    if keep < 1 and dose_bq and study.dose_bq and abs(study.dose_bq * keep / dose_bq - 1) < (1 - keep) / 2:
        raise InputError(
            f"The images state the full dose, {study.dose_bq / 1e6:.4g} MBq, but the gates were thinned to "
            f"{dose_bq / 1e6:.4g} MBq, so SUV would be {keep:.1%} of what it is. Have the reconstructor take the dose "
            "from each gate's header."
        )
    with staged_file(output, force=True) as scratch:
        write_study(scratch, study)
