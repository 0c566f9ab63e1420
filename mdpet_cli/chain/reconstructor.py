"""Run the site's reconstructor on one gate."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from time import monotonic

from mdpet_cli.errors import InputError

TIMEOUT_S = 6 * 3600
MAX_LOG_BYTES = 200_000_000
"""Some programs ask for a missing setting over and over, which would fill the disk long before the time is up."""

_PLACEHOLDER = re.compile(r"\{(input|output|gate|scan_folder)\}")
_SHELL_SYNTAX = re.compile(r"[|&;]+|[0-9&]?[<>].*")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"}
_LAST_LINES = 15


@dataclass(frozen=True)
class Reconstructor:
    """A command such as `recon.sh {input} {output}`. It is split into words once, and no shell sees a file name."""

    command: str
    timeout_s: float = TIMEOUT_S
    jobs: int = 1
    """How many gates to reconstruct at a time."""
    depends_on: Sequence[Path] = ()
    """Files or folders that the command reads without naming them. If they change, it is run again."""

    def words(self, **values: object) -> list[str]:
        """The program and its arguments, with those placeholders filled that `values` has."""
        lexer = shlex.shlex(self.command, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        lexer.escape = "" if os.name == "nt" else lexer.escape
        try:
            words = [f"{Path.home()}{word[1:]}" if word.startswith("~/") else word for word in lexer]
        except ValueError as error:
            raise InputError(f"--recon cannot be split into words: {str(error).lower()}.") from None
        return [_PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in words]

    def check(self) -> None:
        """Refuse a command that cannot work, before any time is spent."""
        words = self.words()
        for needed in ("{input}", "{output}"):
            if not any(needed in word for word in words):
                raise InputError(f"--recon lacks {needed}. Write it like 'reconstruct.sh {{input}} {{output}}'.")
        for word in filter(_SHELL_SYNTAX.fullmatch, words):
            raise InputError(f"--recon is not run by a shell, so {word!r} would not work. Put the steps in a script.")
        for index, (flag, script) in enumerate(zip(words, words[1:], strict=False)):  # noqa: RUF007
            in_shell = _SHELLS.intersection(Path(word).name for word in words[:index])
            if (
                in_shell
                and re.fullmatch("-[a-z]*c", flag)
                and re.search(r"[\s<>;|&]", script)
                and _PLACEHOLDER.search(script)
            ):
                raise InputError(
                    "--recon puts a file name inside a shell's script, where it would be read as code. Pass it as an "
                    """argument: sh -c 'reconstruct "$1" "$2"' sh {input} {output}"""
                )
        if not _PLACEHOLDER.search(words[0]) and not shutil.which(words[0]):
            if not Path(words[0]).is_file():
                raise InputError(f"The reconstructor {words[0]} was not found. Give its path, or put it on the PATH.")
            raise InputError(f"The reconstructor {words[0]} cannot be run. Make it executable, and start it with ./")
        for path in (path for path in self.depends_on if not Path(path).exists()):
            raise InputError(f"--depends-on {path} does not exist.")

    def files(self, scan: Path) -> list[Path]:
        """What the images depend on besides the gates: the program, the files that it is given, and `depends_on`."""
        program, *arguments = self.words(scan_folder=scan.absolute().parent) or [""]
        named = (shutil.which(program) or program, *arguments, *(word.partition("=")[2] for word in arguments))
        return [*map(Path, filter(os.path.isfile, named)), *map(Path, self.depends_on)]

    def run(self, log: Path, stop: Event, **values: object) -> str | None:
        """Run to the end, or until `stop` is set, with all that is printed going to `log`. Says what went wrong."""
        words = self.words(**values)
        with log.open("wb") as stream:
            try:
                process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=stream, stderr=subprocess.STDOUT, start_new_session=True
                )
            except OSError as error:
                return f"could not be started ({words[0]}: {error.strerror}; a script needs a good #! line)"
            try:
                return self._watch(process, log, stop)
            finally:
                _end_with_children(process)

    def _watch(self, process: subprocess.Popen[bytes], log: Path, stop: Event) -> str | None:
        deadline = monotonic() + self.timeout_s
        while not stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                if (code := process.wait(0.2)) < 0:
                    return f"was ended by signal {-code} ({signal.strsignal(-code)})"
                return f"failed with exit code {code}" if code else None
            if monotonic() > deadline:
                return f"was stopped after {self.timeout_s:g} s (--timeout)"
            if log.stat().st_size > MAX_LOG_BYTES:
                return f"was stopped after printing over {MAX_LOG_BYTES // 10**6} MB, as if it were asking for input"
        return "was interrupted"


def _end_with_children(process: subprocess.Popen[bytes]) -> None:
    """Ask first, so that scripts clear their scratch files and container clients stop their containers."""
    if os.name == "nt":
        if process.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(3)


def last_lines(log: Path) -> str:
    """The end of a log, ready to follow an error message, without the codes that would steer a terminal."""
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - 16_000))
        text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", stream.read().decode(errors="replace"))
    lines = ["".join(c if c.isprintable() else " " for c in line[-300:]) for line in text.splitlines() if line.strip()]
    if not lines:
        return "It printed nothing."
    return "\n  ".join([f"Its last lines, from {log}:", *lines[-_LAST_LINES:]])
