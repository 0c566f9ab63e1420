"""From the paths a user names to sources in gate order, whatever the format."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.source import Source, name_pattern, natural_key

type Wanted = Literal["gates", "PT", "MR", "any"]
"""What to take from a DICOM folder: gated PET before other PET, any PET, MR, or any image."""

MAX_FILES = 200_000
_BY_ENDING = {".nii": "NIfTI", ".nii.gz": "NIfTI", ".h5": "HDF5", ".hdf5": "HDF5", ".hv": "Interfile"}
_COMPANIONS = (".v", ".img", ".img.gz", ".i33", ".ahv", ".json")


def find_sources(paths: Sequence[Path], options: ReadOptions, wanted: Wanted) -> list[Source]:
    """Headers are read and checked, but no voxels."""
    if not paths:
        raise InputError("No input was given.")
    paths = sorted(map(Path, paths), key=natural_key)
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}.")
    named = {path: _format_of(path) for path in paths if path.is_file()}
    folders = [path for path in paths if path.is_dir()]
    volumes = [path for path in paths if named.get(path) not in (None, "DICOM")]
    if volumes and "DICOM" in named.values():
        raise InputError(f"{volumes[0]} is {named[volumes[0]]}, but other inputs are DICOM. Give one format.")
    if not volumes:
        from mdpet_cli.formats.dicom.select import NoSeriesError, open_dicom

        trees = [*folders, *(path.parent for path in named if path.name.upper() == "DICOMDIR")]
        try:
            return open_dicom([*named, *(file for tree in trees for file in _walk(tree))], paths[0], options, wanted)
        except NoSeriesError as error:
            if error.found_images and not any(map(_volumes_in, folders)):
                raise
    volumes += [file for folder in folders for file in _volumes_in(folder)]
    for path in (path for path, kind in named.items() if kind is None):
        if (header := _header_beside(path)) and header not in volumes:
            volumes.append(header)
        elif not path.name.lower().endswith(_COMPANIONS) or not volumes:
            raise InputError(f"{path} is not a NIfTI, DICOM, Interfile or HDF5 image, or it is cut off.")
    if not volumes:
        raise InputError(f"{paths[0]} holds no NIfTI, DICOM, Interfile or HDF5 image.")
    return [source for path in sorted(volumes, key=natural_key) for source in _open(path, options)]


def _format_of(path: Path) -> str | None:
    if path.suffix.lower() == ".ahv":  # STIR's second header for the same data
        return None
    with path.open("rb") as file:
        start = file.read(352)
    if start[128:132] == b"DICM" or (start[:2] == b"\x08\x00" and not path.name.lower().endswith(_COMPANIONS)):
        return "DICOM"
    if start.startswith(b"\x89HDF"):
        return "HDF5"
    if b"INTERFILE" in start[:80].upper():
        return "Interfile"
    if start[:4] in (b"\x5c\x01\0\0", b"\0\0\x01\x5c"):  # 348, the length of a NIfTI or Analyze header
        return "NIfTI"
    return next((kind for ending, kind in _BY_ENDING.items() if path.name.lower().endswith(ending)), None)


def _open(path: Path, options: ReadOptions) -> list[Source]:
    match _format_of(path):
        case "NIfTI":
            from mdpet_cli.formats.nifti import open_nifti

            return [open_nifti(path)]
        case "HDF5":
            from mdpet_cli.formats.hdf5 import open_hdf5

            return [open_hdf5(path, options)]
        case _:
            from mdpet_cli.formats.interfile import open_interfile

            return open_interfile(path, options)


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        if error.filename == str(folder):
            raise error

    count = 0
    for parent, children, names in os.walk(folder, onerror=refuse):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if (count := count + len(names)) > MAX_FILES:
            raise InputError(f"{folder} holds more than {MAX_FILES:,} files. Name the folder of one study.")
        base = Path(parent)
        yield from (base / name for name in sorted(names) if not name.startswith("._"))


def _volumes_in(folder: Path) -> list[Path]:
    """The only image in a folder, or its only set of numbered images."""
    from mdpet_cli.formats.interfile import is_image_header

    sets = defaultdict(list)
    for path in sorted(folder.iterdir(), key=natural_key):
        kind = _format_of(path) if path.is_file() and not path.name.startswith(".") else None
        if kind in ("NIfTI", "HDF5") or (kind == "Interfile" and is_image_header(path)):
            sets[name_pattern(path.name)].append(path)
    candidates = [paths for paths in sets.values() if len(paths) > 1] or list(sets.values())
    if not candidates:
        return []
    numbers = zip(*(natural_key(path.name)[1::2] for path in candidates[0]), strict=True)
    if len(candidates) > 1 or sum(len(set(column)) > 1 for column in numbers) > 1:
        examples = ", ".join([path.name for paths in candidates for path in paths[:2]][:6])
        raise InputError(f"{folder} holds several sets of images ({examples}). Name the files to read.")
    return candidates[0]


def _header_beside(data: Path) -> Path | None:
    if data.suffix.lower() not in (".v", ".img", ".i33"):
        return None
    headers = [data.with_name(f"{data.name}.hdr"), *(data.with_suffix(end) for end in (".hv", ".hdr", ".h33"))]
    return next(filter(Path.is_file, headers), None)
