"""Remember which steps have finished, from what, and what they left, so that a rerun does only what is missing."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mdpet_cli.errors import InputError

VERSION = 1


def fingerprint(*facts: object) -> str:
    """A hash of settings. A path among them stands for its files' names, sizes and times, wherever they lie."""
    return hashlib.sha256(json.dumps(facts, default=_plain, sort_keys=True).encode()).hexdigest()


def _plain(fact: Any) -> object:
    if isinstance(fact, Path):
        return stamps([fact], fact.parent)
    if is_dataclass(fact):
        return {field.name: getattr(fact, field.name) for field in fields(fact)}
    return hashlib.sha256(fact.tobytes()).hexdigest()


def stamps(paths: Iterable[Path], root: Path) -> dict[str, list[int] | None]:
    """Size and time of change of the files at or under `paths`, by their names from `root`."""
    return {file.relative_to(root).as_posix(): _stamp(file) for path in paths for file in _files(path)}


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = (name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _stamp(file: Path) -> list[int] | None:
    with suppress(OSError):
        return [(status := file.stat()).st_size, status.st_mtime_ns]
    return None


def clear_scratch(*folders: Path) -> None:
    """Remove the half-written outputs that a killed process left. Call it only while holding the folders' lock."""
    for scratch in (path for folder in folders for path in folder.glob(".mdpet-*")):
        shutil.rmtree(scratch, ignore_errors=True)


@dataclass(frozen=True)
class Ledger:
    """One small JSON file per step, in a hidden folder of `folder`, so that many processes can write at once."""

    folder: Path
    command: str

    @property
    def records(self) -> Path:
        return self.folder / f".{self.command}"

    @contextmanager
    def opened(self, *, force: bool) -> Iterator[None]:
        """Take the folder for this process alone. It must be new, empty or of this command, unless `force`."""
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, but the output is a folder. Choose another name.")
        if not (force or self.records.is_dir()) and any(self.folder.glob("*")):
            raise InputError(
                f"{self.folder} is not empty, and not the output of an earlier mdpet {self.command}. Choose another "
                "folder, or pass --force to write into it."
            )
        self.records.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.records / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another mdpet {self.command} is at work in {self.folder}. Wait for it to end.") from None
        with held:
            yield

    def lock(self, step: str) -> FileLock:
        return FileLock(self.records / f"{step}.lock")

    def read(self, step: str) -> dict[str, Any]:
        """The step's record, or nothing if it has none that this version can use."""
        with suppress(FileNotFoundError, ValueError):
            record = json.loads((self.records / f"{step}.json").read_bytes())
            if isinstance(record, dict) and record.get("version") == VERSION:
                return record
        return {}

    def write(self, step: str, **facts: Any) -> None:
        scratch = self.records / f"{step}.{os.getpid()}.new"
        scratch.write_text(json.dumps({"version": VERSION, **facts}), encoding="utf-8")
        scratch.replace(self.records / f"{step}.json")

    def finish(self, step: str, key: str, outputs: Iterable[Path], **facts: Any) -> None:
        """Note that the step made `outputs` from the inputs and settings whose fingerprint is `key`."""
        self.write(step, key=key, outputs=stamps(outputs, self.folder), **facts)

    def is_finished(self, step: str, key: str) -> bool:
        """Whether the step was finished with this key, and every file that it left is still there at its size."""
        record = self.read(step)
        return record.get("key") == key and all(
            (now := _stamp(self.folder / name)) and then and now[0] == then[0]
            for name, then in record["outputs"].items()
        )
