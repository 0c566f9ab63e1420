import numpy as np
import pytest

from mdpet_cli.breathing.trace import Trace


@pytest.fixture(scope="session")
def breathe():
    """Make a 25 Hz trace with one breath per period. Each starts and ends at rest, and peaks in its middle."""

    def make(periods, depths=1.0, format="text", **facts):
        ends = np.cumsum([0, *periods])
        time = np.arange(int(ends[-1] * 25)) / 25
        turns = np.interp(time, ends, np.arange(len(ends)))
        depth = np.broadcast_to(depths, len(periods))[turns.astype(int)]
        return Trace(time, depth * np.sin(np.pi * turns) ** 4, format, **facts)

    return make
