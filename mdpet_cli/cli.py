"""The `mdpet` program. Exit codes: 0 done, 1 bad input or failure, 2 bad usage, 130 interrupted."""

import atexit
import gc
import os
import pkgutil
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from mdpet_cli import __version__, commands
from mdpet_cli.errors import InputError, explain

app = typer.Typer(
    name="mdpet",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for module in pkgutil.iter_modules(commands.__path__):
    if not module.name.startswith("_"):
        app.command(module.name.rstrip("_"))(import_module(f"{commands.__name__}.{module.name}").command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mdpet {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Correct breathing motion and noise in low-dose gated PET. For research use."""


def _tune_process() -> None:
    """Settings that a library must not make for its caller. They save about two seconds of a correction."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch then asks Linux for huge pages
    gc.set_threshold(200_000)  # importing PyTorch makes many objects and no garbage
    # Nor is it worth searching them on the way out, unless Triton (which training loads) would report them as leaks.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())


def main() -> None:
    """Run the program. Bad input and a failing disk get one line; a bug keeps its traceback."""
    _tune_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that staged outputs are cleared away
    try:
        app()
    except SystemExit as stop:
        if stop.code == 130:
            print("mdpet: Interrupted. Nothing unfinished was kept.", file=sys.stderr)
        raise
    except InputError as error:
        sys.exit(f"mdpet: {error}")
    except OSError as error:
        sys.exit(f"mdpet: {explain(error)}")
