"""Turn the rows of a list of studies into command lines. A column stands for the option of the same name."""

from __future__ import annotations

import difflib
import glob
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mdpet_cli.cohort.sheet import Sheet, plain, read_sheet
from mdpet_cli.commands._lines import Line, Option, command_names, options_of_command
from mdpet_cli.errors import InputError

_NAMES = ("study", "studyid", "studyname", "id", "subject", "subjectid", "participantid", "case", "patientid", "name")
"""Headings of the column that names the studies, the best first."""
_OTHER_INPUTS = ("path", "folder", "directory", "file", "files", "filename", "scan", "image", "images")
_INPUT = re.compile(r"inputs?\d*")
_OURS = ("output", "force", "json", "quiet", "threads", "report", "help")
"""Options that the batch sets itself, or whose name more likely heads a column of notes."""
_YES, _NO = ("yes", "y", "true", "1", "x", "on"), ("no", "n", "false", "0", "off")


@dataclass(frozen=True)
class Listing:
    lines: dict[str, Line]
    """By the name of the study."""
    ignored: list[str]
    """Headings of the columns that no study uses."""


def read_listing(path: Path, command: str | None, shared: Sequence[str]) -> Listing:
    """`shared` are options for every study. A row's own cells take precedence over them and over `command`."""
    every_option = {heading for name in command_names() for heading in _options(name)}
    sheet = read_sheet(path, {*_NAMES, *_OTHER_INPUTS, "input", "inputs", "input1", "command", *every_option})
    keys = [plain(heading) for heading in sheet.headings]
    has_recon = "recon" in keys or any(word.partition("=")[0] == "--recon" for word in shared)
    default = command or ("run" if has_recon else "correct")
    naming, inputs = next((keys.index(name) for name in _NAMES if name in keys), None), _input_columns(sheet, keys)
    lines: dict[str, Line] = {}
    first_rows: dict[str, int] = {}
    for number, cells in sheet.rows.items():
        asked = (dict(zip(keys, cells, strict=False)).get("command") or default).casefold()
        typed = [cells[column] for column in inputs if cells[column]]
        name = _folder_name((cells[naming] if naming is not None else "") or _name_from(typed)) or f"row-{number}"
        if (first := first_rows.setdefault(unicodedata.normalize("NFC", name.casefold()), number)) != number:
            raise InputError(
                f"{path}, rows {first} and {number}, are both called {name}. Name each in a column 'study'."
            )
        try:
            if any(cells[len(keys) :]) and path.suffix.casefold() not in (".xlsx", ".xlsm"):
                raise InputError("it has more cells than there are headings. Put text with a comma in quotes.")
            words = list(_option_words(asked, keys, cells, path.absolute().parent))
            found = [match for cell in typed for match in _paths(cell, path.absolute().parent)]
            lines[name] = Line(asked, (*shared, *words), tuple(found))
        except InputError as error:
            lines[name] = Line(asked, problem=f"{path.name}, row {number}: {error}")
    usable = {key for line in lines.values() if line.command in command_names() for key in _options(line.command)}
    return Listing(lines, _ignored(sheet, keys, {naming, *inputs}, {"command", *usable}))


@cache
def _options(command: str) -> dict[str, Option]:
    return {plain(flag): option for flag, option in options_of_command(command).items() if plain(flag) not in _OURS}


def _input_columns(sheet: Sheet, keys: list[str]) -> list[int]:
    if columns := [column for column, key in enumerate(keys) if _INPUT.fullmatch(key)]:
        return columns
    if len(columns := [column for column, key in enumerate(keys) if key in _OTHER_INPUTS]) > 1:
        both = " and ".join(repr(sheet.headings[column]) for column in columns)
        raise InputError(f"{sheet.path} has the columns {both}. Call the one with the studies' files 'input'.")
    return columns


def _ignored(sheet: Sheet, keys: list[str], taken: set[int | None], usable: set[str]) -> list[str]:
    """Notes are welcome, but a misspelt or doubled option would silently give another result."""
    ignored, lacking = [], {"input", *usable}.difference(keys, ["by"])
    for column, (heading, key) in enumerate(zip(sheet.headings, keys, strict=True)):
        if key in usable and keys.count(key) > 1:
            raise InputError(f"{sheet.path} has two columns called {heading!r}. Remove or rename one.")
        if key in usable and "%" in heading:
            raise InputError(f"{sheet.path}: move the % of the heading {heading!r} into its cells, as in 1.5%.")
        if not key or key in usable or column in taken:
            continue
        words = re.findall(r"[^\W_]+", heading.casefold())
        like = [*lacking.intersection([words[0], words[-1]]), *difflib.get_close_matches(key, lacking, 1, 0.85)]
        if like and not key.startswith("note"):
            raise InputError(
                f"{sheet.path}: is the column {heading!r} meant to be {min(like)!r}? If so, call it that. If it is "
                f"only a note, call it 'note {heading}'."
            )
        ignored.append(heading)
    return ignored


def _option_words(command: str, keys: list[str], cells: list[str], base: Path) -> Iterator[str]:
    if command not in command_names():
        raise InputError(f"{command!r} is not a command. Use one of {', '.join(command_names())}.")
    for key, cell in zip(keys, cells, strict=False):
        if not (cell and (option := _options(command).get(key))):
            continue
        if bool in option.kinds:
            if cell.casefold() not in (*_YES, *_NO):
                raise InputError(f"{option.flag} takes yes or no, not {cell!r}.")
            yield from filter(None, [option.flag if cell.casefold() in _YES else option.opposite])
        elif Path in option.kinds or (option.flag == "--model" and os.path.isfile(base / cell)):  # noqa: PTH113
            yield from (f"{option.flag}={path}" for path in _one_or_more(option, _paths(cell, base)))
        elif float in option.kinds:
            if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
                raise InputError(f"{option.flag} {cell} could be thousands or a decimal. Write it without a comma.")
            yield f"{option.flag}={cell.replace(',', '.')}"
        elif whole := re.fullmatch(r"(\d+)[.,]0", cell):  # as pandas writes a column with gaps
            yield f"{option.flag}={whole[1]}"
        else:
            yield f"{option.flag}={cell.casefold() if cell.casefold() in option.kinds else cell}"


def _one_or_more(option: Option, paths: list[str]) -> list[str]:
    if len(paths) > 1 and not option.repeats:
        raise InputError(f"{option.flag} takes one file, but its cell names {len(paths)}.")
    return paths


def _paths(cell: str, base: Path) -> list[str]:
    """A path from the list's own folder, a pattern with wildcards, or several of these with semicolons between."""
    if os.path.lexists(base / cell):
        return [str(base / cell)]
    found = []
    for part in filter(None, (part.strip().strip('"') for part in re.split(r"[;\n]", cell))):
        text = os.path.expanduser(part.replace("\\", "/"))  # noqa: PTH111
        spellings = (text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD")))  # macOS splits accents off
        exact = [spelling for spelling in spellings if os.path.lexists(base / spelling)]
        if not (matches := exact[:1] or sorted(glob.glob(text, root_dir=base))):  # noqa: PTH207
            raise InputError(f"found nothing at {base / text}. Paths in the list count from its own folder.")
        found += [str(base / match) for match in matches]
    return found


def _name_from(inputs: list[str]) -> str:
    """`p01/gate-*.nii` gives `p01`. Unlike a row number, this stays the same when rows are added or sorted."""
    first = re.split(r"[;\n]", inputs[0])[0] if inputs else ""
    parts = [part for part in re.split(r"[\\/:]", first) if part.strip(".~")]
    fixed = [part for part in parts if not glob.has_magic(part)]
    return re.sub(r"(\.[A-Za-z][A-Za-z0-9]{0,6})+$", "", "_".join(fixed or parts))[-80:]


def _folder_name(text: str) -> str:
    """One folder's name, on any system."""
    return re.sub(r'[\\/:*?"<>|\x00-\x1f\x7f]+', "_", text).encode()[:200].decode(errors="ignore").strip(". ")
