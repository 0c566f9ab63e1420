"""Find the series that is meant among the files of an export, or list the candidates. It never guesses."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonpath
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import uid

from mdpet_cli.errors import InputError
from mdpet_cli.formats.dicom.gates import count_volumes, is_dynamic, without_copies
from mdpet_cli.formats.dicom.planes import Plane, read_planes
from mdpet_cli.formats.dicom.series import open_series, patient_of
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.source import SeveralSeriesError, Source, cut_off, name_pattern, natural_key

if TYPE_CHECKING:
    from mdpet_cli.formats.find import Wanted

_PET_CLASSES = (
    uid.PositronEmissionTomographyImageStorage,
    uid.EnhancedPETImageStorage,
    uid.LegacyConvertedEnhancedPETImageStorage,
)
_GATE_NUMBER = re.compile(r"(gate|phase|bin|resp|slot|(?<![a-z])g)[a-z]*[\W_]*\d|\d\s*%", re.I)
_MODALITIES = ("PT", "CT", "MR", "NM", "OT")


class NoSeriesError(InputError):
    def __init__(self, message: str, found_images: bool) -> None:
        super().__init__(message)
        self.found_images = found_images


@dataclass(eq=False)
class _Series:
    planes: list[Plane]

    def text(self, keyword: str) -> str:
        return self.planes[0].text(keyword)

    @cached_property
    def n_volumes(self) -> int:
        return count_volumes(self.planes)

    @property
    def number(self) -> int | None:
        return int(self.text("SeriesNumber")) if self.text("SeriesNumber").isdecimal() else None

    @property
    def name(self) -> str:
        folder = commonpath([path.absolute() for path in (self.planes[0].path, self.planes[-1].path)])
        return f"{'the series' if self.number is None else f'series {self.number}'} in {folder}"


def open_dicom(files: Iterable[Path], where: Path, options: ReadOptions, wanted: Wanted) -> list[Source]:
    """One series, or one series for each gate."""
    everything = _series_in(files)
    if options.series:
        chosen = _in_gate_order(_asked_for(options.series, everything, wanted, where))
    else:
        chosen = _only_candidate(everything, wanted, where)
    _check_one_patient(chosen, where)
    first, *others = (open_series(series.planes, series.name) for series in chosen)
    notes = []
    if others and all(series.number is not None for series in chosen):
        notes.append(f"The gates are series {', '.join(str(series.number) for series in chosen)}, in this order.")
    if not options.series and (n_left := len(_of_modality(everything, wanted)) - len(chosen)):
        notes.append(
            f"Left out {n_left} series of the same modality: ungated, dynamic or not corrected for attenuation."
        )
    return [replace(first, notes=(*first.notes, *notes)), *others]


def _series_in(files: Iterable[Path]) -> list[_Series]:
    groups = defaultdict(list)
    for plane in (plane for path in dict.fromkeys(files) for plane in read_planes(path)):
        sop_class = plane.text("SOPClassUID") or plane.text("MediaStorageSOPClassUID")
        if sop_class in _PET_CLASSES:
            plane.values["Modality"] = "PT"
            if plane.is_cut_off and not plane.text("SeriesInstanceUID"):
                raise cut_off(plane.path)
        elif sop_class.startswith(uid.SecondaryCaptureImageStorage) or not plane.text("Rows"):
            continue
        if "REPROJECTION" not in plane.text("SeriesType") and "LOCALIZER" not in plane.text("ImageType"):
            groups[plane.text("SeriesInstanceUID")].append(plane)
    found = (_Series(sorted(without_copies(planes), key=lambda plane: plane.is_cut_off)) for planes in groups.values())
    return sorted(found, key=lambda series: (series.number or 0, series.text("SeriesInstanceUID")))


def _of_modality(everything: list[_Series], wanted: Wanted) -> list[_Series]:
    return [
        series for series in everything if wanted == "any" or series.text("Modality") == wanted.replace("gates", "PT")
    ]


def _only_candidate(everything: list[_Series], wanted: Wanted, where: Path) -> list[_Series]:
    usable = _of_modality(everything, wanted)
    if not usable:
        held = " and ".join(
            sorted({m if (m := series.text("Modality")) in _MODALITIES else "other" for series in everything})
        )
        need = "MR" if wanted == "MR" else "PET"
        if not held:
            raise NoSeriesError(f"{where} holds no DICOM image.", False)
        raise NoSeriesError(f"{where} holds only {held} images, and no {need}. Export the {need} series too.", True)
    _check_one_patient(usable, where)
    if wanted != "any":
        usable = [series for series in usable if not _lacks_attenuation_correction(series)] or usable
        usable = [series for series in usable if not is_dynamic(series.planes)] or usable
    candidates = _gate_sets(usable)
    if wanted == "gates":
        candidates = [group for group in candidates if len(group) > 1 or group[0].n_volumes > 1] or candidates
    if len(candidates) > 1:
        raise _listing(f"{where} holds {len(candidates)} candidates. Choose with --series:", candidates, everything)
    return candidates[0]


def _lacks_attenuation_correction(series: _Series) -> bool:
    return bool(series.text("CorrectedImage")) and "ATTN" not in series.text("CorrectedImage")


def _gate_sets(usable: list[_Series]) -> list[list[_Series]]:
    """Join series of one volume each where the headers show them to be the gates of one scan."""
    alike = defaultdict(list)
    for series in usable:
        pattern = name_pattern(series.text("SeriesDescription"))
        key = (series.text("Modality"), series.text("FrameOfReferenceUID"), series.text("CorrectedImage"), pattern)
        alike[key if series.n_volumes == 1 else series].append(series)
    return [
        found
        for group in alike.values()
        for found in ([_in_gate_order(group)] if _are_gates(group) else [[s] for s in group])
    ]


def _are_gates(group: list[_Series]) -> bool:
    descriptions = [series.text("SeriesDescription") for series in group]
    if len({series.text("TriggerTime") for series in group}) == len(group):
        return True
    if len(set(descriptions)) == len(group):
        varying = [c for c in zip(*(natural_key(text)[1::2] for text in descriptions), strict=True) if len(set(c)) > 1]
        counted = len(group) > 3 and [sorted(column) for column in varying] == [[*range(1, len(group) + 1)]]
        is_range = all("%" in text for text in descriptions)
        return counted or (all(map(_GATE_NUMBER.search, descriptions)) and (len(varying) == 1 or is_range))
    # With one description for all, only the numbering can tell. Frames of a dynamic scan would start at other times.
    numbers, starts = {s.number for s in group}, {min(p.text("AcquisitionTime") for p in s.planes) for s in group}
    says_gated = re.search(r"gat|resp|4d", descriptions[0], re.I) or group[0].text("SeriesType").startswith("GATED")
    return (
        len(set(descriptions)) == len(starts) == 1 and len(numbers) == len(group) and bool(says_gated or len(group) > 3)
    )


def _in_gate_order(group: list[_Series]) -> list[_Series]:
    by_description = len({name_pattern(series.text("SeriesDescription")) for series in group}) == 1
    return sorted(
        group,
        key=lambda series: (
            natural_key(series.text("SeriesDescription")) if by_description else [],
            series.planes[0].number("TriggerTime"),
            series.number or 0,
        ),
    )


def _asked_for(text: str, everything: list[_Series], wanted: Wanted, where: Path) -> list[_Series]:
    usable, chosen = _of_modality(everything, wanted) or _only_candidate(everything, wanted, where), []
    for part in filter(None, re.split(r"[,;\s]+", text)):
        span = re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", part)
        for number in range(int(span[1]), int(span[2] or span[1]) + 1) or [-1] if span else [-1]:
            matches = [
                series for series in usable if series.number == number or series.text("SeriesInstanceUID") == part
            ]
            if len(matches) != 1:
                problem = f"--series {part} matches {'several series' if matches else 'no series that can be used'}"
                raise InputError(str(_listing(f"{problem} in {where}. Choose from:", _gate_sets(usable), everything)))
            chosen += matches
    if not chosen:
        raise InputError("--series needs a series number, such as 4 or 3-8.")
    return list(dict.fromkeys(chosen))


def _check_one_patient(group: list[_Series], where: Path) -> None:
    whole = (plane for series in group for plane in series.planes if not plane.is_cut_off)
    if len(patients := {patient_of(plane): plane.path for plane in whole}) > 1:
        first, second, *_ = patients.values()
        raise InputError(
            f"{where} holds images of {len(patients)} patients, as {first} and {second} show. Give those of one."
        )


def _listing(heading: str, candidates: list[list[_Series]], everything: list[_Series]) -> SeveralSeriesError:
    numbers = [(series.text("Modality"), series.number) for series in everything]
    lines, facts = [heading], []
    for group in candidates:
        first = group[0]
        is_clear = all(s.number is not None and numbers.count((s.text("Modality"), s.number)) == 1 for s in group)
        choice = ",".join(str(s.number) if is_clear else s.text("SeriesInstanceUID") for s in group)
        n_volumes = sum(series.n_volumes for series in group)
        matrix = [*first.planes[0].shape[::-1], len(first.planes) // first.n_volumes]
        modality = first.text("Modality") if first.text("Modality") in _MODALITIES else "other"
        facts.append(
            {"series": [s.number for s in group], "modality": modality, "n_volumes": n_volumes, "matrix": matrix}
        )
        size = f"{n_volumes} x ({' x '.join(map(str, matrix))})"
        lines.append(f"  --series {choice}  {modality}  {size}  {first.text('SeriesDescription')!r}")
    return SeveralSeriesError("\n".join(lines), facts)
