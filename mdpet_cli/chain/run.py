"""`mdpet run`: gate, thin, reconstruct, import, correct, denoise and export, repeating only what has changed."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event
from time import perf_counter
from typing import Any

from mdpet_cli import __version__
from mdpet_cli.breathing.schemes import Scheme
from mdpet_cli.chain.images import import_images, reconstruct_gate, side_by_side
from mdpet_cli.chain.reconstructor import Reconstructor
from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import DEFAULTS, ReadOptions
from mdpet_cli.formats.source import MAX_GATES
from mdpet_cli.ledger import Ledger, clear_scratch, fingerprint
from mdpet_cli.listmode.formats import open_scan
from mdpet_cli.listmode.gating import gate
from mdpet_cli.listmode.signals import SignalChoice
from mdpet_cli.progress import Progress, no_progress
from mdpet_cli.workflows.correct import correct_files, denoise_files
from mdpet_cli.workflows.export import DEFAULT_EXPORT, ExportOptions


def run_chain(
    scan: Path,
    output: Path,
    reconstructor: Reconstructor | str,
    signal: SignalChoice | None = None,
    scheme: Scheme | None = None,
    *,
    keep: float = 1.0,
    seed: int = 0,
    accept_short: bool = False,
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
    """Fill `output` with `gates/`, `images/`, `study.h5` and what `correct_files` writes. A single gate is denoised.

    Returns `steps`, with each one's name, time and whether it was `kept` from before, and the contents of `gates.json`
    and `report.json` as `gating` and `report`. With `force` every step is repeated.
    """
    signal, scheme = signal or SignalChoice(), scheme or Scheme()
    reconstructor = Reconstructor(reconstructor) if isinstance(reconstructor, str) else reconstructor
    reconstructor.check()
    scan_key = fingerprint(open_scan(scan, accept_short=accept_short).inputs)
    weights = _check_last_step(scheme.n_gates, reference_gate, denoise, model, device, export)
    gates, study, steps = output / "gates", output / "study.h5", _Steps(Ledger(output, "run"), force)

    def split() -> list[Path]:
        options: dict[str, Any] = {"keep": keep, "seed": seed, "accept_short": accept_short}
        gate(scan, gates, signal, scheme, **options, force=True, progress=progress)
        return [*gates.glob("gate-[0-9][0-9].*"), gates / "gates.json"]

    def gather() -> list[Path]:
        progress("Importing", 0)
        import_images(images, gates / "gates.json", gating, study, read)
        return [study]

    def correct() -> list[Path]:
        align = partial(correct_files, reference_gate=reference, denoise=denoise)
        options: dict[str, Any] = {"model": model, "device": device, "export": export, "report": report}
        result = (align if len(images) > 1 else denoise_files)(
            [study], output, **options, force=True, progress=progress
        )
        return [output / name for name in result["outputs"]]

    with steps.ledger.opened(force=force):
        steps.claim(scan, scan_key)
        clear_scratch(output, gates, output / "images")
        unnamed = replace(signal, trace=signal.trace and replace(signal.trace, name=""))
        steps.take("gate", fingerprint(scan_key, unnamed, scheme, keep, seed, accept_short), split)
        gating = json.loads((gates / "gates.json").read_bytes())
        images = _reconstruct(steps, reconstructor, scan, scan_key, gating, read, progress)
        steps.take("import", fingerprint(images, gating, read, __version__), gather)
        reference = reference_gate or gating["end_expiration_gate"]
        steps.take("correct", fingerprint(study, reference, denoise, weights, export, report), correct)
        result = json.loads((output / "report.json").read_bytes())
    return {"format": "mdpet-run", "version": 1, "steps": steps.taken, "gating": gating, "report": result}


@dataclass
class _Steps:
    ledger: Ledger
    force: bool
    taken: list[dict[str, Any]] = field(default_factory=list)

    def claim(self, scan: Path, key: str) -> None:
        """A scan may move, or change where it lies. One that has done both is taken for another patient's."""
        place, before = fingerprint(str(scan.resolve())), self.ledger.read("scan")
        has_results = any(self.ledger.folder.glob("images/gate-*/")) or (self.ledger.folder / "report.json").exists()
        if not self.force and has_results and place != before.get("place") and key != before.get("key"):
            raise InputError(
                f"{self.ledger.folder} holds the results of another scan. Choose another folder, or pass --force to "
                "replace them."
            )
        self.ledger.write("scan", place=place, key=key)

    def take(self, name: str, key: str, work: Callable[[], list[Path]]) -> None:
        """Call `work`, which returns what it wrote, unless that is there already."""
        start, kept = perf_counter(), not self.force and self.ledger.is_finished(name, key)
        if not kept:
            self.ledger.write(name)
            self.ledger.finish(name, key, work())
        self.taken.append({"step": name, "kept": kept, "seconds": round(perf_counter() - start, 2)})


def _check_last_step(
    n_gates: int, reference_gate: int | None, denoise: bool, model: str, device: str, export: ExportOptions
) -> str:
    """Refuse now what would otherwise be refused after hours of reconstruction. Returns the weights' checksum."""
    if n_gates > MAX_GATES:
        raise InputError(f"--gates {n_gates} is more than the {MAX_GATES} gates that can be corrected.")
    if reference_gate is not None and not 1 <= reference_gate <= n_gates:
        raise InputError(f"--reference {reference_gate} is not one of the {n_gates} gates.")
    if n_gates == 1 and not denoise:
        raise InputError("One gate has no motion to correct, so --no-denoise leaves nothing to do. Use mdpet gate.")
    if export.patient_from and not Path(export.patient_from).exists():
        raise InputError(f"--patient-from {export.patient_from} does not exist.")
    from mdpet_cli.devices import choose_device
    from mdpet_cli.networks.weights import load_weights

    choose_device(device)
    return load_weights(model, choose_device("cpu")).facts["sha256"]  # the reconstructor may want the GPU meanwhile


def _reconstruct(
    steps: _Steps,
    reconstructor: Reconstructor,
    scan: Path,
    scan_key: str,
    gating: dict[str, Any],
    read: ReadOptions,
    progress: Progress,
) -> list[Path]:
    """One folder per gate. Gating again keeps an image whose gate has the same time, counts and amplitude as before."""
    output, rows = steps.ledger.folder, gating["gates"]
    for row in (row for row in rows if not row["counts"]):
        raise InputError(f"Gate {row['gate']} has no events. See {output / 'gates' / 'gates.html'}; use fewer gates.")
    (output / "images").mkdir(exist_ok=True)
    folders = [output / "images" / f"gate-{number:02}" for number in range(1, MAX_GATES + 1)]
    for spare in (folder for folder in folders[len(rows) :] if steps.ledger.read(f"reconstruct-{folder.name}")):
        shutil.rmtree(spare, ignore_errors=True)
        spare.with_suffix(".log").unlink(missing_ok=True)
    common = fingerprint(scan_key, gating["keep"], gating["seed"], reconstructor.words(), reconstructor.files(scan))

    def take(row: dict[str, Any], folder: Path, stop: Event) -> None:
        def work() -> list[Path]:
            source = output / "gates" / row["file"]
            reconstruct_gate(reconstructor, source, folder, read, stop, number=row["gate"], scan=scan)
            return [folder]

        steps.take(f"reconstruct-{folder.name}", fingerprint(common, row), work)

    tell = partial(progress, f"Reconstructing {len(rows)} gates")
    tell(0)
    tasks = [partial(take, row, folder) for row, folder in zip(rows, folders, strict=False)]
    side_by_side(tasks, reconstructor.jobs, lambda count: tell(count / len(rows)))
    return folders[: len(rows)]
