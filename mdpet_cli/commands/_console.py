"""Results go to standard output; progress goes to standard error, and only on a terminal."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mdpet_cli.progress import Progress, no_progress


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Progress]:
    """Yield a callback that draws the present step with the time left."""
    if quiet or not sys.stderr.isatty():
        yield no_progress
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)

        def update(step: str, done: float) -> None:
            if step != bar.tasks[0].description:
                bar.reset(task, description=step)
            bar.update(task, completed=done)

        yield update


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Any:
    """A table for `show`, in which every cell is plain text."""
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    result = Table(*(Column(Text(name), overflow="fold") for name in header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        result.add_row(*(Text(str(cell)) for cell in row))
    return result


def show(result: Any, *for_people: Any, as_json: bool, quiet: bool) -> None:
    """Print `result` as JSON, or else the lines and tables meant for people."""
    if as_json:
        print(json.dumps(result, indent=1, default=str, allow_nan=False))
    elif not quiet:
        from rich.console import Console

        console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
        for part in for_people:
            console.print(part, soft_wrap=isinstance(part, str))
