"""Thin an Interfile sinogram of counts: each count is kept independently, so each bin is binomial."""

import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.draws import BLOCK, Draw
from mdpet_cli.listmode.formats import header_of, is_interfile
from mdpet_cli.listmode.formats.flat import read_records
from mdpet_cli.listmode.header import DATA_FILE, DOSE, Header
from mdpet_cli.listmode.scan import with_ending
from mdpet_cli.progress import Progress

_NUMBER_KINDS = {"signed integer": "i", "unsigned integer": "u", "float": "f", "short float": "f", "long float": "f"}
_TOTALS = ("total prompts", "total randoms", "total net trues")


class Sinogram:
    """Projection data in STIR's or Siemens' Interfile, uncompressed."""

    format, data_suffix = "Interfile sinogram", ".s"

    def __init__(self, header: Header, data: Path) -> None:
        self._header, self._data, self.inputs = header, data, [header.path, data]
        self.suffix = ".hs" if header.path.suffix.casefold() == ".hs" else ".s.hdr"
        self.dose_bq = header.number(DOSE) or None
        self.thinning_scales = "dose" if self.dose_bq else None
        kind, width = (
            _NUMBER_KINDS.get(header.get("number format").casefold()),
            header.number("number of bytes per pixel"),
        )
        if header.get("compression").casefold() == "on":
            raise InputError(f"{header.path} is compressed. Uncompress it with the scanner's tools first.")
        if not kind or width not in ((4, 8) if kind == "f" else (1, 2, 4, 8)):
            raise InputError(f"{header.path} has no known 'number format' and 'number of bytes per pixel'.")
        order = "<" if "little" in header.get("imagedata byte order").casefold() else ">"
        self._dtype = np.dtype(f"{order}{kind}{width:.0f}")
        self._offset = int(header.number("data offset in bytes[1]") or header.number("data offset in bytes"))
        self._n_bins, spare = divmod(data.stat().st_size - self._offset, self._dtype.itemsize)
        # A list of sizes has one entry per segment. Whole further copies are TOF bins, frames or delayeds.
        axes = [axis for axis in range(1, 6) if header.get(f"matrix axis label[{axis}]").casefold() != "segment"]
        expected = int(math.prod(sum(header.numbers(f"matrix size[{axis}]")) or 1 for axis in axes))
        if spare or self._n_bins < expected or self._n_bins % expected:
            raise InputError(f"{data} has {self._n_bins:,} bins, but its header says {expected:,}. Copy it again.")

    def thin(self, draw: Draw, stems: list[Path], progress: Progress) -> tuple[int, list[int]]:
        """Write one sinogram for each of `draw.outputs`. Gives the counts in the input and in each output."""
        total, kept = 0, np.zeros(len(stems), int)
        with ExitStack() as stack:
            files = [stack.enter_context(with_ending(stem, ".s").open("wb")) for stem in stems]
            for file in files:
                file.write(bytes(self._offset))
            for block, values in enumerate(read_records(self._data, self._dtype, self._offset, self._n_bins, BLOCK)):
                bins = np.flatnonzero(values)
                if not np.all((values[bins] > 0) & (values[bins] < 2**53) & (values[bins] == np.round(values[bins]))):
                    raise InputError(
                        f"{self._data} has negative or fractional values, so it is not raw counts. "
                        "Thin the uncorrected prompts, or the list-mode."
                    )
                total += int((counts := values[bins].astype(np.int64)).sum())
                for i, share in enumerate(_deal(counts, draw, draw.generator(block))):
                    values[bins] = share
                    files[i].write(values.tobytes())
                    kept[i] += share.sum()
                progress("Thinning", block * BLOCK / self._n_bins)
        for stem, (keep, _) in zip(stems, draw.outputs, strict=True):
            scaled = {key: round(self._header.number(key) * keep) for key in _TOTALS}
            header = self._header.with_values({DATA_FILE: stem.name + ".s", DOSE: (self.dose_bq or 0) * keep, **scaled})
            with_ending(stem, self.suffix).write_bytes(bytes(header))
        return total, kept.tolist()


def find_sinogram(given: Path) -> Sinogram | None:
    """The sinogram with this header or data file, or None if it is something else."""
    if not is_interfile(path := header_of(given)):
        return None
    header = Header.read(path)
    labels = [header.get(f"matrix axis label[{axis}]").casefold() for axis in range(1, 6)]
    if header.get("data format").casefold() != "sinogram" and not any("view" in label for label in labels):
        return None
    return Sinogram(header, header.data_file() if path == given else given)


def _deal(counts: np.ndarray, draw: Draw, rng: np.random.Generator) -> list[np.ndarray]:
    """Split counts as `Draw` splits events: disjoint realisations, and nested shares within each."""
    largest, dealt = max(draw.keeps), []
    for done in range(draw.realisations):
        taken = rng.binomial(counts, min(1, largest / (1 - done * largest)))
        counts, shares, above = counts - taken, {}, largest
        for keep in sorted(draw.keeps, reverse=True):
            shares[keep] = taken = rng.binomial(taken, keep / above) if keep < above else taken
            above = keep
        dealt += [shares[keep] for keep in draw.keeps]
    return dealt
