"""The files that are read along with a named one, so that a change in them is noticed too."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.formats import header_of, is_interfile
from mdpet_cli.listmode.header import Header


def with_companions(paths: Iterable[Path]) -> list[Path]:
    """Adds a header's data file, a data file's header, and the places where a `gates.json` or side file may lie."""
    found = set()
    for path in map(Path.absolute, paths):
        folder = path if path.is_dir() else path.parent
        found |= {path, *(parent / "gates.json" for parent in (folder, *folder.parents[:2]))}
        if path.is_file():
            stem = path.name.removesuffix(".gz").rpartition(".")[0]
            endings = (".json", ".hdr", ".hv", ".img", ".bf", ".BF", ".Cdf", ".cdf", ".tsv.gz")
            found |= {folder / f"{stem}{ending}" for ending in endings}
            with suppress(InputError, OSError):  # the command itself will say what is wrong
                found.add(header := header_of(path))
                found.add(Header.read(header).data_file() if is_interfile(header) else path)
    return sorted(filter(Path.exists, found))
