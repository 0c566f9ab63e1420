"""NIfTI images, and displacement fields in ITK's convention. NIfTI's world is RAS; ours is LPS."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from mdpet_cli.errors import InputError
from mdpet_cli.formats.source import Source, cut_off, file_checksum, read_raw
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import Volume

FIELD_STEP_MM = 1 / 256
"""Fields are rounded to this, which makes them compress several times faster and smaller."""

_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_VECTOR, _DISPLACEMENT = 1007, 1006
_OUR_DESCRIPTION = re.compile(r"mdpet 1; unit=([ -:<-~]{0,40})(?:; suvbw=(\d\.\d+e[-+]\d+))?")


def open_nifti(path: Path) -> Source:
    """A 3D image, or a 4D file with one gate per volume."""
    header = _read_header(path)
    if header["intent_code"] in (_VECTOR, _DISPLACEMENT):
        raise InputError(f"{path} is a displacement field, not an image.")
    return _source(path, header)


def read_field(path: Path) -> tuple[np.ndarray, Grid]:
    """Displacements `(3, *grid.shape)` in LPS mm, from a file that ITK would read as a field."""
    header = _read_header(path)
    if header["intent_code"] not in (_VECTOR, _DISPLACEMENT) or tuple(header["dim"][4:6]) != (1, 3):
        raise InputError(f"{path} is not a displacement field. Give the fields folder that mdpet correct wrote.")
    source = _source(path, header)
    source.load(vectors := np.empty((3, *source.grid.shape), np.float32))
    if not np.isfinite(vectors).all():
        raise InputError(f"{path} holds displacements that are not numbers. Write the field again.")
    if header["intent_code"] == _DISPLACEMENT:  # whose components are RAS
        vectors[:2] *= -1
    return vectors, source.grid


def write_nifti(path: Path, volume: Volume, *, suv_factor: float | None = None) -> None:
    """Write in the values' own type, compressed if the name ends in `.gz`. The unit and SUV factor can be read back."""
    header = _new_header(volume.grid, (), volume.values.dtype)
    header["descrip"] = f"mdpet 1; unit={volume.unit}" + (f"; suvbw={suv_factor:.8e}" if suv_factor else "")
    with _create(path, header) as file:
        for slab in _slabs(volume.values):
            file.write(np.ascontiguousarray(slab).data.cast("B"))


def write_field(path: Path, vectors_mm: np.ndarray, grid: Grid) -> None:
    """Write `(3, *grid.shape)` LPS displacements as ITK and ANTs expect them."""
    header = _new_header(grid, (1, 3), np.dtype(np.float32))
    header["intent_code"] = _VECTOR
    header["descrip"] = "mdpet 1; LPS mm, from the reference into the gate"
    # float32 has 23 bits after the point, so adding this number rounds to the step. It also turns -0 into 0.
    rounder = np.float32(1.5 * 2**23 * FIELD_STEP_MM)
    with _create(path, header) as file:
        for component in vectors_mm:
            for slab in _slabs(component):
                rounded = np.add(slab, rounder, order="C", dtype=np.float32)
                rounded -= rounder
                file.write(rounded.data.cast("B"))


def _slabs(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, min(len(values), 1 + values.size // 2**18))


def _new_header(grid: Grid, more_axes: tuple[int, ...], dtype: np.dtype) -> Nifti1Header:
    header = Nifti1Header()
    header.set_data_shape((*grid.shape[::-1], *more_axes))
    header.set_data_dtype(dtype)
    header.set_qform(_RAS_LPS @ grid.affine, "scanner")
    header.set_sform(_RAS_LPS @ grid.affine, "scanner")
    header.set_xyzt_units("mm")
    header.set_slope_inter(1, 0)
    return header


@contextmanager
def _create(path: Path, header: Nifti1Header) -> Iterator[Any]:
    with path.open("wb") as raw, igzip.IGzipFile("", "wb", 1, raw, mtime=0) if path.suffix == ".gz" else raw as file:
        header.write_to(file)
        yield file


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    with path.open("rb") as raw:
        try:
            yield igzip.IGzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        except (EOFError, BadGzipFile, IsalError) as error:  # type: ignore[misc]
            raise cut_off(path) from error


def _read_header(path: Path) -> Nifti1Header:
    with _open(path) as file:
        block = file.read(Nifti2Header.sizeof_hdr)
    if block[344:348] in (b"n+1\0", b"ni1\0"):
        return Nifti1Header(block[:348], check=False)
    if block[4:8] in (b"n+2\0", b"ni2\0") and len(block) == Nifti2Header.sizeof_hdr:
        return Nifti2Header(block, check=False)
    if len(block) < 348:
        raise cut_off(path)
    raise InputError(f"{path} has no NIfTI header. If it is Analyze, which has no orientation, convert it to NIfTI.")


def _source(path: Path, header: Nifti1Header) -> Source:
    try:
        i, j, k, *more = (*map(int, header.get_data_shape()), 1, 1, 1)
        dtype, (slope, intercept) = header.get_data_dtype(), header.get_slope_inter()
        affine, notes = _affine(header)
        offset = min(header.get_data_offset(), 2**40)
    except (HeaderDataError, KeyError, OverflowError, ValueError) as error:
        raise InputError(f"{path} has a damaged NIfTI header ({error}). Export it again.") from error
    if dtype.kind not in "iuf":
        raise InputError(f"{path} holds colour or complex voxels. Export the quantitative image.")
    if sum(size > 1 for size in more) > 1:
        raise InputError(f"{path} has more than four dimensions. Give one volume per gate.")
    is_pair = header["magic"].item().startswith(b"ni")
    data_path = path.with_name(path.name.replace(".hdr", ".img").replace(".HDR", ".IMG")) if is_pair else path

    def load(out: np.ndarray) -> str:
        with _open(data_path) as file:
            file.seek(max(offset, 0 if is_pair else header.sizeof_hdr + 4))
            read_raw(file, dtype, out, str(data_path))
            file.read(1)  # reaching the end makes gzip verify its checksum
        if slope not in (None, 1):
            out *= slope
        if intercept:
            out += intercept
        return file_checksum(data_path)

    ours = _OUR_DESCRIPTION.fullmatch(header["descrip"].item().decode("latin-1"))
    return Source(
        str(path),
        "NIfTI",
        [path, data_path] if is_pair else [path],
        Grid((k, j, i), affine),
        load,
        n_volumes=int(np.prod(more)),
        unit=ours[1] if ours else "",
        suv_factors=np.full(min(k, 2**15), float(ours[2])) if ours and ours[2] else None,
        notes=notes,
        scaled=bool(ours),
    )


def _affine(header: Nifti1Header) -> tuple[np.ndarray, tuple[str, ...]]:
    to_mm = np.diag([*[_MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)] * 3, 1])
    if header["sform_code"] > 0:
        return to_mm @ _RAS_LPS @ header.get_sform(), ()
    if header["qform_code"] > 0:
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
        return to_mm @ _RAS_LPS @ header.get_qform(), ()
    note = "The NIfTI header gives no orientation. The axes were taken to run left, posterior and superior."
    return to_mm @ np.diag([*np.abs(header["pixdim"][1:4]), 1.0]), (note,)
