"""Outputs appear whole or not at all, and replace nothing unless asked to."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mdpet_cli.errors import InputError


@contextmanager
def staged_folder(
    folder: Path, *, force: bool = False, inputs: Iterable[Path] = (), stale: Iterable[str] = ()
) -> Iterator[Path]:
    """Yield a scratch folder whose contents move into `folder` once the block succeeds.

    A folder that already holds something needs `force`. Then entries with the new outputs' names are replaced, those
    that match the glob patterns in `stale` (outputs of an earlier run) are removed, and the rest stay.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but the output is a folder. Choose another name.")
    if not force and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"The output folder {folder} is not empty. Choose another, or pass --force to overwrite.")
    with _scratch(folder if folder.is_dir() else folder.parent) as scratch:
        yield scratch
        if folder.is_dir():
            old = [path for pattern in stale for path in folder.glob(pattern) if path != scratch.parent]
            _move_in(scratch, folder, force=force, inputs=inputs, stale=old)
        else:
            scratch.rename(folder)


@contextmanager
def staged_file(path: Path, *, force: bool = False, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch path with the name of `path`. It, and any file written beside it, move into place on success."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, but the output is a file. Give a file name.")
    _check_replaceable([path], force=force, inputs=(inputs := list(inputs)))
    with _scratch(path.parent) as scratch:
        yield scratch / path.name
        _move_in(scratch, path.parent, force=force, inputs=inputs, stale=[])


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A folder on the destination's file system, so that moving out of it is a rename."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mdpet-", dir=parent) as private:
        scratch = Path(private).absolute() / "new"
        scratch.mkdir()  # with the user's usual permissions, unlike its parent
        yield scratch


def _move_in(scratch: Path, folder: Path, *, force: bool, inputs: Iterable[Path], stale: list[Path]) -> None:
    new = list(scratch.iterdir())
    old = {path for path in (*stale, *(folder / entry.name for entry in new)) if path.exists(follow_symlinks=False)}
    _check_replaceable(old, force=force, inputs=inputs)
    for number, path in enumerate(old):
        shutil.move(path, scratch.parent / f"old-{number}")
    for entry in new:
        entry.rename(folder / entry.name)


def _check_replaceable(paths: Iterable[Path], *, force: bool, inputs: Iterable[Path]) -> None:
    sources = [source.resolve() for source in inputs]
    for path in filter(Path.exists, paths):
        if any(source.is_relative_to(path.resolve()) for source in sources):
            raise InputError(f"Writing {path} would replace an input. Choose another output.")
        if not force:
            raise InputError(f"{path} already exists. Choose another name, or pass --force to overwrite.")
