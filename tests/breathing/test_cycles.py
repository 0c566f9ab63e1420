from dataclasses import replace

import numpy as np
import pytest

from mdpet_cli.breathing.cycles import find_cycles, inhale_from_shape
from mdpet_cli.breathing.readers import read_trace
from mdpet_cli.breathing.schemes import Scheme, assign_gates
from mdpet_cli.breathing.trace import Trace
from mdpet_cli.errors import InputError


def test_peaks_match_the_anzai_devices_marks(outside_data):
    trace = read_trace(outside_data / "data/traces/anzai_az733v.daf")
    peaks_s = find_cycles(trace).peaks_s
    assert np.mean(np.abs(trace.marks_s[:, None] - peaks_s).min(axis=1) <= 0.1) >= 0.98
    assert len(peaks_s) <= 226


@pytest.mark.parametrize("period_s", [1.5, 4, 10])
def test_peaks_survive_noise_drift_and_clipping(breathe, period_s):
    trace = breathe([period_s] * 20)
    noise = np.random.default_rng(0).normal(0, 0.02, len(trace.time_s))
    for amplitude in (trace.amplitude + noise + trace.time_s / trace.duration_s, np.minimum(trace.amplitude, 0.8)):
        cycles = find_cycles(replace(trace, amplitude=amplitude))
        np.testing.assert_allclose(cycles.peaks_s, (np.arange(20) + 0.5) * period_s, atol=0.03 * period_s)
        assert cycles.accepted.all()


def test_irregular_cycles_and_gaps_are_rejected(breathe):
    periods, depths = np.full(30, 4.0), np.ones(30)
    periods[25], depths[5] = 12, 3
    trace = breathe(periods, depths)
    trace.amplitude[(trace.time_s > 59.5) & (trace.time_s < 60.5)] = np.nan
    faults = find_cycles(trace).faults
    assert {i: fault for i, fault in enumerate(faults) if fault} == {
        4: "deep",
        5: "deep",
        14: "gap",
        24: "long",
        25: "long",
    }


@pytest.mark.parametrize(
    ("amplitude", "message"),
    [
        (np.full(3000, 7.0), "flat"),
        (np.zeros(3000), "flat"),
        (np.full(3000, np.nan), "valid samples"),
        (np.arange(3000.0), "no whole breath"),
        (np.random.default_rng(0).integers(99, 102, 3000).astype(float), "noise"),
    ],
)
def test_traces_without_breathing_are_refused(amplitude, message):
    with pytest.raises(InputError, match=message):
        find_cycles(Trace(np.arange(3000) / 25, amplitude, "text"))


def test_shape_tells_which_way_is_up_unless_it_is_symmetric(breathe):
    trace = breathe([4] * 10)
    assert (inhale_from_shape(trace), inhale_from_shape(trace.upright("down"))) == ("up", "down")
    assert inhale_from_shape(replace(trace, amplitude=np.sin(trace.time_s * np.pi / 2))) is None


def test_phase_gates_start_at_the_peak_and_follow_the_offset(breathe):
    gates = assign_gates(find_cycles(breathe([4] * 5)), 1.0, np.ones(21_000, int), Scheme(gates=4))
    assert gates.tolist() == [0] * 3000 + np.repeat([1, 2, 3, 4] * 4, 1000).tolist() + [0] * 2000


@pytest.mark.parametrize("breaths", [10, 300])
def test_amplitude_gates_have_equal_counts_from_the_top_down(breathe, breaths):
    trace = breathe([4] * breaths)
    counts = np.linspace(100, 10, breaths * 4000).astype(int)
    gates = assign_gates(find_cycles(trace), 0, counts, Scheme("amplitude", 5))
    totals = np.bincount(gates, counts)[1:]
    np.testing.assert_allclose(totals, totals.mean(), rtol=1e-3)
    height = np.interp(np.arange(len(gates)) / 1000, trace.time_s, trace.amplitude)
    assert np.all(np.diff(np.bincount(gates, height)[1:] / np.bincount(gates)[1:]) < 0)


def test_the_quiescent_gate_is_centred_on_the_rest(breathe):
    gates = assign_gates(find_cycles(breathe([4] * 10)), 0, np.ones(40_000, int), Scheme("quiescent", window=0.3))
    assert np.flatnonzero(gates[2000:6000]).tolist() == list(range(1400, 2600))
