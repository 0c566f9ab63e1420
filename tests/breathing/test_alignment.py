from dataclasses import replace

import numpy as np
import pytest

from mdpet_cli.breathing.alignment import EVENTS, line_up
from mdpet_cli.breathing.trace import Trace
from mdpet_cli.errors import InputError


def seen_by_scan(trace, start_s=13.4, noise=0.1):
    """A noisy signal from the events of a 60 s scan that begins `start_s` into the trace."""
    time_s = np.arange(1500) / 25
    values = np.interp(time_s + start_s, trace.time_s, trace.amplitude)
    return Trace(time_s, values + np.random.default_rng(1).normal(0, noise, 1500), EVENTS, inhale="up", offset_s=0)


def irregular(breathe, seed, **facts):
    rng = np.random.default_rng(seed)
    return breathe(rng.uniform(3, 5, 40), rng.uniform(0.8, 1.2, 40), **facts)


@pytest.mark.parametrize("inhale", ["up", "down"])
def test_offset_and_polarity_are_found(breathe, inhale):
    trace = irregular(breathe, 0)
    found = line_up(replace(trace.upright(inhale), inhale=None), seen_by_scan(trace), None)
    assert (found.offset_s, found.inhale, found.warnings) == (pytest.approx(-13.4, abs=0.03), inhale, [])


@pytest.mark.parametrize(
    ("given", "message"),
    [({"offset_s": -12.4}, "matches the scan's events at -13.4"), ({"inhale": "down"}, "not down")],
)
def test_a_wrong_offset_or_polarity_is_refused(breathe, given, message):
    trace = irregular(breathe, 0)
    with pytest.raises(InputError, match=message):
        line_up(trace, seen_by_scan(trace), None, **given)


def test_an_offset_that_fits_is_kept_as_given(breathe):
    trace = irregular(breathe, 0)
    found = line_up(trace, seen_by_scan(trace), None, offset_s=-13.3)
    assert (found.offset_s, found.checked_against) == (-13.3, EVENTS)


def test_someone_elses_trace_is_refused(breathe):
    reference = seen_by_scan(irregular(breathe, 0))
    for seed in range(1, 21):
        with pytest.raises(InputError, match="belongs to this scan"):
            line_up(irregular(breathe, seed), reference, None)


def test_with_clockwork_breathing_the_headers_choose_the_breath(breathe):
    trace = breathe([4] * 40, clock_s=987.6)
    found = line_up(trace, seen_by_scan(trace), 1000)
    assert found.offset_s == pytest.approx(-13.4, abs=0.03)
    assert "Several offsets" in found.warnings[-1]


def test_headers_are_used_across_midnight_and_called_unchecked(breathe):
    found = line_up(irregular(breathe, 0, clock_s=86_395, inhale="up"), None, 5)
    assert (found.offset_s, found.offset_from) == (-10, "headers")
    assert "not checked" in found.warnings[0]


def test_nothing_is_guessed(breathe):
    trace = irregular(breathe, 0)
    with pytest.raises(InputError, match="Pass --offset"):
        line_up(trace, None, 5)
    with pytest.raises(InputError, match="Pass --inhale"):
        line_up(replace(trace, amplitude=np.sin(trace.time_s)), None, 5, offset_s=0)
    with pytest.raises(InputError, match=r"shape of the breaths.*file format"):
        line_up(trace.upright("down"), None, 5, offset_s=0)
