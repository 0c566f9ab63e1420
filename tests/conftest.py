import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def outside_data():
    """Other people's files, which are not part of the project. Tests that need them skip without them."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the outside data is not here")
    return folder


@pytest.fixture
def mdpet(monkeypatch, capsys):
    """Run the program in this process, as `mdpet("info", path)`. Gives `returncode`, `stdout` and `stderr`."""
    from mdpet_cli.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mdpet", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        if isinstance(code, str):
            code, err = 1, f"{err}{code}\n"
        return subprocess.CompletedProcess(arguments, code or 0, out, err)

    return run


@pytest.fixture
def float32(monkeypatch):
    """Run the networks as a processor without bfloat16 does."""
    monkeypatch.setattr("mdpet_cli.devices._has_bfloat16", lambda device_type: False)
