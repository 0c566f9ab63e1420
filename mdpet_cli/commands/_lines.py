"""Check and run mdpet's own command lines inside this process, for `mdpet batch`."""

from __future__ import annotations

import inspect
import io
import json
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

import typer

from mdpet_cli import __version__
from mdpet_cli.chain.reconstructor import Reconstructor
from mdpet_cli.cohort.companions import with_companions
from mdpet_cli.cohort.studies import Study
from mdpet_cli.errors import InputError
from mdpet_cli.ledger import fingerprint

_OUTPUT_FILES = {"import": "study.h5", "thin": "thinned"}
_RESUMING = ("run", "train")
"""Commands that go on from where they stopped, and would start afresh under --force."""
_NOT_SETTINGS = {"output", "csv_file", "force", "as_json", "quiet", "threads", "device", "timeout", "recon_jobs"}


@dataclass(frozen=True)
class Option:
    flag: str
    opposite: str | None
    kinds: tuple[object, ...]
    """The types and the choices that it takes."""
    repeats: bool


@cache
def _commands() -> dict[str, Any]:
    from mdpet_cli.cli import app

    group: Any = typer.main.get_command(app)
    return {name: command for name, command in group.commands.items() if name != "batch"}


def command_names() -> list[str]:
    return list(_commands())


@cache
def options_of_command(name: str) -> dict[str, Option]:
    """By each long flag, including those like `--no-denoise`."""
    command, options = _commands()[name], {}
    hints = {each.name: each.annotation for each in inspect.signature(command.callback).parameters.values()}
    for each in command.params:
        for flags, opposites in ((each.opts, each.secondary_opts), (each.secondary_opts, each.opts)):
            for flag in (flag for flag in flags if flag.startswith("--")):
                options[flag] = Option(flag, next(iter(opposites), None), (*_leaves(hints[each.name]),), each.multiple)
    return options


def _leaves(hint: object) -> Iterator[object]:
    yield from (leaf for part in get_args(hint) for leaf in _leaves(part)) if get_args(hint) else [hint]


@dataclass(frozen=True)
class Line:
    """A command line that lacks only its output."""

    command: str
    options: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    problem: str | None = None

    def as_study(self, name: str, output: Path, *, device: str, force: bool) -> Study:
        """The work of writing `output / name`, or the reason why this line cannot be run."""
        try:
            if self.problem:
                raise InputError(self.problem)
            work = partial(self._run, folder := output.absolute() / name, Path.cwd(), device, force)
            disposable = ("gates", "images") if self.command == "run" else ()
            return Study(name, self.command, work, self._key(folder, device), disposable=disposable)
        except InputError as error:
            return Study(name, self.command, problem=str(error))

    def _parse(self, folder: Path, device: str, force: bool) -> Any:
        known, target = options_of_command(self.command), folder / _OUTPUT_FILES.get(self.command, "")
        ours = ("--json", "--quiet", f"--output={target}", *["--force"] * force)
        words = [f"--device={device}"] * ("--device" in known) + list(self.options)
        words += [word for word in ours if word.partition("=")[0] in known]
        try:
            return _commands()[self.command].make_context(self.command, [*words, "--", *self.inputs])
        except typer.TyperException as error:
            if not self.inputs and "Missing argument" in error.format_message():
                raise InputError("It has no input. Give its files in a column called 'input'.") from None
            raise InputError(f"mdpet {self.command}: {error.format_message()}") from None

    def _key(self, folder: Path, device: str) -> str:
        settings = {k: v for k, v in self._parse(folder, device, False).params.items() if k not in _NOT_SETTINGS}
        values = [
            each for value in settings.values() for each in (value if isinstance(value, list | tuple) else [value])
        ]
        paths = [value for value in values if isinstance(value, Path)]
        for path in (path for path in paths if folder.resolve().is_relative_to(path.resolve())):
            raise InputError(f"The output {folder} lies inside the input {path}. Choose another output folder.")
        if "recon" in settings:
            paths += Reconstructor(settings["recon"]).files(settings["scan"])
        paths += [Path(settings["model"])] if settings.get("model") not in (None, "default", "paper") else []
        return fingerprint(
            self.command, json.dumps(settings, default=str, sort_keys=True), with_companions(paths), __version__
        )

    def _run(self, folder: Path, cwd: Path, device: str, force: bool, overwrite: bool) -> dict[str, Any]:
        force = force if self.command in _RESUMING else overwrite
        with chdir(cwd), redirect_stdout(io.StringIO()) as printed, self._parse(folder, device, force) as context:
            try:
                context.command.invoke(context)
            except typer.TyperException as error:
                raise InputError(f"mdpet {self.command}: {error.format_message()}") from None
        if "--output" not in options_of_command(self.command):
            (folder / "result.json").write_text(printed.getvalue(), encoding="utf-8")
        return json.loads(printed.getvalue())
