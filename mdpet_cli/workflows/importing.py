"""`mdpet import` and `mdpet info`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mdpet_cli.errors import InputError
from mdpet_cli.formats.find import find_sources
from mdpet_cli.formats.options import DEFAULTS, ReadOptions
from mdpet_cli.formats.read import as_pet_gates, load_stored, read_study
from mdpet_cli.formats.source import anonymous_key
from mdpet_cli.outputs import staged_file
from mdpet_cli.workflows.describe import describe_study


def import_files(
    inputs: Sequence[Path],
    output: Path,
    *,
    high_dose: Sequence[Path] = (),
    high_dose_series: str | None = None,
    patient: str | None = None,
    read: ReadOptions = DEFAULTS,
    force: bool = False,
) -> dict[str, Any]:
    """Gather gates into the study file `output`, and describe it. `patient` is a label of which only a hash is kept."""
    from mdpet_cli.formats.hdf5 import write_study

    output = Path(output)
    if output.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"A study is an HDF5 file. Give {output} the ending .h5.")
    with staged_file(output, force=force, inputs=map(Path, (*inputs, *high_dose))) as scratch:
        study = read_study(inputs, read, high_dose=high_dose, high_dose_series=high_dose_series)
        write_study(scratch, replace(study, patient_key=anonymous_key(patient)) if patient else study)
    return describe_study(study)


def describe_files(inputs: Sequence[Path], read: ReadOptions = DEFAULTS) -> dict[str, Any]:
    """What `import_files` would find. If it would refuse the voxels, they are described as stored, with a `problem`."""
    sources = find_sources(inputs, read, "gates")
    stored = load_stored(sources)
    has_partners = {"has_high_dose": all(source.partner for source in sources)}
    try:
        return describe_study(as_pet_gates(stored, sources, read)) | has_partners
    except InputError as error:
        return describe_study(stored) | has_partners | {"problem": str(error)}
