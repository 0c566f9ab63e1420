"""One module per list-mode format. `open_scan` finds the right one, and imports a format's library only when needed."""

import re
from importlib.util import find_spec
from pathlib import Path

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.formats.castor import CastorScan
from mdpet_cli.listmode.formats.petlink import WORD_BITS, WORD_COUNT, PetlinkScan
from mdpet_cli.listmode.header import DATA_FILE, Header
from mdpet_cli.listmode.scan import Scan

_HEADER_ENDINGS = {
    ".l": r"\.(hdr|hl|hdr\.stir)",
    ".s": r"\.(hdr|hs|hdr\.stir)",
    ".bf": r"\.(dcm|ima)",
    ".cdf": r"\.cdh",
}
_IMAGE_NAME = re.compile(r"\.(nii|nii\.gz|hv|v|v\.hdr|img|mha|mhd|nrrd|dcm|ima|h5)$", re.I)


def open_scan(path: Path, *, accept_short: bool = False) -> Scan:
    """Open list-mode by its header or its data file. A scan that is shorter than its header needs `accept_short`."""
    scan = find_scan(path)
    if scan is None:
        if path.is_dir() or _IMAGE_NAME.search(path.name) or is_interfile(path):
            raise InputError(
                f"{path} is not list-mode. If it is a reconstructed image: its noise is not Poisson and its events "
                "have lost their times, so it can be neither thinned nor gated. Give the scan's list-mode file."
            )
        raise InputError(f"{path} is not list-mode in a known format: PETLINK, CASToR, PETSIRD or GE RDF9.")
    scan.accept_short = accept_short
    if scan.shortfall:
        scan.refuse_short(scan.shortfall)
    return scan


def find_scan(given: Path) -> Scan | None:
    """The scan at this path, or None if it is something else."""
    if given.is_dir():
        return None
    path = header_of(given)
    start = _start(path)
    if path.suffix.casefold() == ".ptd":
        from mdpet_cli.listmode.formats.siemens_dicom import PtdScan

        return PtdScan(path)
    if start[128:132] == b"DICM":
        from mdpet_cli.listmode.formats.siemens_dicom import open_dicom

        return open_dicom(path)
    if start.startswith(b"\x89HDF"):
        from mdpet_cli.listmode.formats.ge import open_hdf5

        return open_hdf5(path)
    if start.startswith(b"yardl"):
        if not find_spec("petsird"):
            raise InputError(f"{path} is PETSIRD, which needs an extra package: pip install 'mdpet[petsird]'")
        from mdpet_cli.listmode.formats.petsird import PetsirdScan

        return PetsirdScan(path)
    if path.suffix.casefold() == ".cdh":
        return CastorScan(path)
    if is_interfile(path):
        header = Header.read(path)
        if header.get(WORD_BITS) or header.get(WORD_COUNT):
            return PetlinkScan(header, header.data_file() if path == given else given)
    return None


def is_interfile(path: Path) -> bool:
    return path.is_file() and re.search(rb"interfile\s*:=", _start(path), re.I) is not None


def header_of(path: Path) -> Path:
    """The header beside a data file: one of the same name, or else the one that names it. Other paths pass through."""
    path.stat()
    if not (ending := _HEADER_ENDINGS.get(path.suffix.casefold())):
        return path
    beside = sorted(other for other in path.parent.iterdir() if re.search(ending + "$", other.name, re.I))
    same_name = re.compile(rf"{re.escape(path.stem)}({re.escape(path.suffix)})?{ending}", re.I)
    found = [other for other in beside if same_name.fullmatch(other.name)] or [
        other for other in beside if is_interfile(other) and Header.read(other).get(DATA_FILE) == path.name
    ]
    if not found:
        raise InputError(f"{path} is only the data. Put its header beside it, under the same name.")
    return max(found, key=lambda other: other.name.startswith(path.name))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)
