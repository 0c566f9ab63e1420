"""Interfile images as STIR, Siemens' e7 tools, CASToR and version 3.3 write them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.source import MAX_GATES, Source, check_size, cut_off, file_checksum, read_raw, scanner_grid
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.listmode.header import DATA_FILE, DOSE, Header

_TYPES = {
    "float": "f",
    "shortfloat": "f",
    "longfloat": "f",
    "double": "f",
    "signedinteger": "i",
    "unsignedinteger": "u",
}
_UNITS = {"bq/ml": "Bq/ml", "bq/cc": "Bq/ml", "kbq/ml": "kBq/ml", "kbq/cc": "kBq/ml", "1/cm": "1/cm"}
_SLOPES = ("image scaling factor [1]", "image scaling factor", "data rescale slope")
_OFFSETS = ("data offset in bytes [1]", "data offset in bytes")


def open_interfile(path: Path, options: ReadOptions) -> list[Source]:
    """One source, or one for each sub-header that a main header lists."""
    header = Header.read(path)
    if not header.get("data set [1]") or header.get("matrix size [1]"):
        return [_image(header, options)]
    _refuse_dynamic(header)
    sources = []
    for number in range(1, MAX_GATES + 2):
        if len(parts := header.get(f"data set [{number}]").strip("{}").split(",")) < 2:
            break
        sources.append(_image(Header.read(path.parent / PureWindowsPath(parts[1].strip()).name), options))
    return sources or [_image(header, options)]


def is_image_header(path: Path) -> bool:
    """False for the headers of list-mode and sinograms, and for main headers."""
    return _is_image(Header.read(path)) or path.suffix.lower() == ".hv"


def write_like(path: Path, values: np.ndarray, original: Path) -> None:
    """Write `values` as `path` plus the ending of the Interfile header `original`, in that header's dialect."""
    header = Header.read(original)
    data = path.with_name(path.name + header.data_file().suffix)
    values.astype(_byte_order(header) + "f4").tofile(data)
    number_format = "short float" if _word(header, "number format") == "shortfloat" else "float"
    changes: dict[str, str | float] = {
        DATA_FILE: data.name,
        "number format": number_format,
        "number of bytes per pixel": 4,
    }
    changes |= dict.fromkeys((*_SLOPES, "image slope"), 1) | dict.fromkeys(
        (*_OFFSETS, "data rescale offset", "image intercept"), 0
    )
    ending = ".v.hdr" if original.name.lower().endswith(".v.hdr") else original.suffix
    path.with_name(path.name + ending).write_bytes(bytes(header.with_values(changes)))


def _word(header: Header, key: str) -> str:
    return "".join(header.get(key).lower().split())


def _first(header: Header, keys: Sequence[str], default: float = 0) -> float:
    return next((values[0] for key in keys if (values := header.numbers(key))), default)


def _is_image(header: Header) -> bool:
    is_emission = _word(header, "PET data type") not in ("", "image") or header.get("number of projections")
    return (
        bool(header.get("matrix size [1]")) and not is_emission and _word(header, "matrix axis label [1]") in ("", "x")
    )


def _refuse_dynamic(header: Header) -> None:
    if (frames := header.number("number of time frames")) > 1:
        raise InputError(
            f"{header.path} is a dynamic image of {frames:g} time frames. Give respiratory gates, or one frame."
        )


def _byte_order(header: Header) -> str:
    order = _word(header, "imagedata byte order")
    if order not in ("", "littleendian", "bigendian"):
        raise InputError(f"{header.path} gives the byte order as {order[:20]!r}. Write LITTLEENDIAN or BIGENDIAN.")
    return "<" if order == "littleendian" else ">"


def _image(header: Header, options: ReadOptions) -> Source:
    path = header.path
    if not _is_image(header):
        raise InputError(
            f"{path} is not the whole header of an image. List-mode and sinograms must be reconstructed first."
        )
    _refuse_dynamic(header)
    slices = _first(header, ("matrix size [3]", "number of slices", "total number of images"))
    shape = (int(slices), int(header.number("matrix size [2]")), int(header.number("matrix size [1]")))
    check_size(str(path), shape)
    kind, size = _TYPES.get(_word(header, "number format")), int(header.number("number of bytes per pixel"))
    if not kind or size not in ((4, 8) if kind == "f" else (1, 2, 4, 8)):
        raise InputError(f"{path} gives no known 'number format' and 'number of bytes per pixel'. Use float and 4.")
    dtype = np.dtype(f"{_byte_order(header)}{kind}{size}")
    data, offset = header.data_file(), max(int(_first(header, _OFFSETS)), 0)
    held = (data.stat().st_size - offset) // (size * shape[0] * shape[1] * shape[2])
    n_volumes = int(header.number("matrix size [4]")) or 1
    if n_volumes == 1 and held > 1:  # the header of a single gate also says how many gates there are
        n_volumes = int(header.number("number of respiratory gates")) or 1
    if held < n_volumes:
        raise cut_off(data)
    if held > n_volumes:
        raise InputError(
            f"{data} is large enough for {held} volumes, but {path} describes {n_volumes}. Check the header."
        )
    slopes = next(filter(None, map(header.numbers, (*_SLOPES, *["image slope"] * (kind != "f")))), [1.0])
    intercept = _first(header, ("data rescale offset", *["image intercept"] * (kind != "f")))
    if len(slopes) not in (1, shape[0]):
        raise InputError(
            f"{path} gives {len(slopes)} scaling factors for {shape[0]} slices. Give one, or one for each."
        )

    def load(out: np.ndarray) -> str:
        with data.open("rb") as file:
            file.seek(offset)
            read_raw(file, dtype, out, str(data))
        out *= np.array(slopes, np.float32)[:, None, None]
        out += intercept
        return file_checksum(data)

    grid, notes = _grid(header, shape, options)
    durations = [
        _first(header, (f"image duration (sec) [{n + 1}]", "image duration (sec)"))
        for n in range(min(n_volumes, MAX_GATES))
    ]
    return Source(
        str(path),
        "Interfile",
        [path, data],
        grid,
        load,
        n_volumes=n_volumes,
        unit=_UNITS.get(_word(header, "quantification units"), ""),
        durations_s=tuple(durations),
        dose_bq=header.number(DOSE) or None,
        notes=notes,
    )


def _grid(header: Header, shape: tuple[int, int, int], options: ReadOptions) -> tuple[Grid, tuple[str, ...]]:
    notes = []
    keys = ("scaling factor (mm/pixel)", "scale factor (mm/pixel)")
    spacing = np.array(options.spacing_mm or [_first(header, [f"{key} [{n}]" for key in keys]) for n in (1, 2, 3)])
    if not spacing[2]:
        thickness = _first(header, ("centre-centre slice separation (pixels)", "slice thickness (pixels)"))
        # Nominally in pixels, but some writers put millimetres here. No PET slice is over 8 mm.
        spacing[2] = thickness if thickness * spacing[0] > 8 else thickness * spacing[0]
        notes.append(
            f"The header's slice thickness was taken to mean {spacing[2]:g} mm. If that is wrong, pass --spacing."
        )
    if spacing.min() <= 0:
        raise InputError(f"{header.path} gives no voxel size. Pass it in mm, as in --spacing 2.04,2.04,2.03.")
    size, offset_keys = np.array(shape[::-1]), [f"first pixel offset (mm) [{n}]" for n in (1, 2, 3)]
    first = -(size // 2) * spacing * [1, 1, 0]
    if header.get("CASToR version") or "castor" in _word(header, "version of keys"):
        first = -(size - 1) / 2 * spacing + [_first(header, [key]) for key in offset_keys]
    elif beds := [v for end in ("start", "end") for v in header.numbers(f"{end} horizontal bed position (mm)")]:
        first[2] = -beds[0] - (size[2] - 1) * spacing[2] * (beds[-1] > beds[0])
    else:
        first = np.array([_first(header, [key], default) for key, default in zip(offset_keys, first, strict=True)])
    stated = _position(header)
    position = options.patient_position or stated or "HFS"
    source = (
        "as asked" if options.patient_position else "as the header says" if stated else "as the header does not say"
    )
    notes.append(f"Interfile was read for a patient lying {position}, {source}. --patient-position changes that.")
    return scanner_grid(shape, spacing.tolist(), first.tolist(), position), tuple(notes)


def _position(header: Header) -> str | None:
    end, side = _word(header, "patient orientation"), _word(header, "patient rotation")
    if end.upper() in ("HFS", "FFS", "HFP", "FFP"):
        return end.upper()
    if end in ("head_in", "feet_in") and side in ("supine", "prone", "", "unknown"):
        return f"{end[0].upper()}F{'P' if side == 'prone' else 'S'}"
    return None
