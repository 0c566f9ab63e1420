"""The one reader behind every image command."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.formats.checks import check_agreement, check_voxels
from mdpet_cli.formats.find import Wanted, find_sources
from mdpet_cli.formats.options import DEFAULTS, ReadOptions
from mdpet_cli.formats.scale import put_on_one_scale, scale_partners
from mdpet_cli.formats.source import Source, anonymous_key
from mdpet_cli.imaging.images import DicomOrigin, GatedStudy, Volume
from mdpet_cli.threads import thread_count


def read_study(
    paths: Sequence[Path],
    options: ReadOptions = DEFAULTS,
    *,
    high_dose: Sequence[Path] = (),
    high_dose_series: str | None = None,
    wanted: Wanted = "gates",
) -> GatedStudy:
    """Read PET gates, or one static image, in any format: checked, in gate order and on one scale.

    High-dose partners come from `high_dose`, from the series `high_dose_series`, or from an HDF5 file that has them.
    """
    sources = find_sources(paths, options, wanted)
    partners = [source.partner for source in sources if source.partner]
    if high_dose or high_dose_series:
        partners = find_sources(high_dose or paths, replace(options, series=high_dose_series), "gates")
    if not partners:
        return load_study(sources, options)
    check_agreement([sources[0], partners[0]], as_partners=True)
    n_low, n_high = (sum(source.n_volumes for source in group) for group in (sources, partners))
    if n_low != n_high:
        raise InputError(f"There are {n_low} gates but {n_high} high-dose gates. Give one partner for each gate.")
    return scale_partners(load_study(sources, options), load_study(partners, options))


def read_volume(path: Path, options: ReadOptions = DEFAULTS, *, wanted: Wanted = "any") -> Volume:
    """Read one image of any modality on its own grid, with its values as they are stored."""
    return read_image(path, options, wanted=wanted).volume(0)


def read_image(path: Path, options: ReadOptions = DEFAULTS, *, wanted: Wanted = "any") -> GatedStudy:
    """`read_volume`, but with everything that the header says."""
    sources = find_sources([path], options, wanted)
    if (count := sum(source.n_volumes for source in sources)) != 1:
        raise InputError(f"{path} holds {count} volumes, but one is needed here.")
    return load_stored(sources)


def load_study(sources: Sequence[Source], options: ReadOptions = DEFAULTS) -> GatedStudy:
    """Load sources as PET gates."""
    return as_pet_gates(load_stored(sources), sources, options)


def as_pet_gates(study: GatedStudy, sources: Sequence[Source], options: ReadOptions) -> GatedStudy:
    """Check the voxels that `load_stored` gave, and put them on one scale in place."""
    names = [
        source.name if source.n_volumes == 1 else f"gate {number + 1} of {source.name}"
        for source in sources
        for number in range(source.n_volumes)
    ]
    return put_on_one_scale(study, check_voxels(study, names), sources, options)


def load_stored(sources: Sequence[Source]) -> GatedStudy:
    """Load sources into one array, with no checks or factors that are particular to PET."""
    check_agreement(sources)
    first = sources[0]
    ends = list(itertools.accumulate(source.n_volumes for source in sources))
    gates = np.empty((ends[-1], *first.grid.shape), np.float32)
    with ThreadPoolExecutor(1 if first.dicom else thread_count()) as pool:  # small files gain nothing from threads
        checksums = list(pool.map(lambda source, out: source.load(out), sources, np.split(gates, ends[:-1])))
    return GatedStudy(
        gates,
        first.grid,
        unit=next((source.unit for source in sources if source.unit), ""),
        durations_s=_joined([source.durations_s for source in sources]),
        counts=_joined([source.counts for source in sources]),
        shares=_joined([source.shares for source in sources]),
        suv_factors=first.suv_factors,
        dose_bq=first.dose_bq,
        patient_key=first.patient_key or anonymous_key(checksums),
        inputs=tuple(
            {"format": source.format, "sha256": checksum, "n_files": len(source.files), "n_volumes": source.n_volumes}
            for source, checksum in zip(sources, checksums, strict=True)
        ),
        notes=tuple(dict.fromkeys(note for source in sources for note in source.notes)),
        dicom=_joined_origin(sources),
    )


def _joined(parts: list[tuple[float, ...] | None]) -> tuple[float, ...] | None:
    """One positive number per gate, or None unless every gate has one."""
    values = tuple(value for part in parts for value in part or (0.0,))
    return values if all(0 < value < np.inf for value in values) else None


def _joined_origin(sources: Sequence[Source]) -> DicomOrigin | None:
    origins = [source.dicom for source in sources if source.dicom]
    if len(origins) < len(sources):
        return None
    return replace(origins[0], gates=[gate for origin in origins for gate in origin.gates])
