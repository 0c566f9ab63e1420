import numpy as np
import pytest

from mdpet_cli.breathing.readers import read_trace
from mdpet_cli.breathing.schemes import Scheme
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.formats import open_scan
from mdpet_cli.listmode.gating import gate
from mdpet_cli.listmode.scan import SECTORS, UNPLACED
from mdpet_cli.listmode.signals import SignalChoice, find_breathing
from mdpet_cli.listmode.survey import survey
from mdpet_cli.listmode.thinning import thin
from mdpet_cli.simulation.listmode import simulate_scan


def correlation_with_truth(trace, truth):
    time_s = np.arange(len(truth["displacement_mm"])) * truth["displacement_interval_s"]
    return np.corrcoef(np.interp(time_s, trace.time_s + trace.offset_s, trace.amplitude), truth["displacement_mm"])[
        0, 1
    ]


def test_with_real_breathing_the_clock_error_and_the_signal_are_found(outside_data, tmp_path):
    real = read_trace(outside_data / "data/traces/anzai_az733v.daf")
    truth = simulate_scan(tmp_path, real, prompts_per_s=30_000, clock_error_s=7.3)
    thin(tmp_path / "scan.l", tmp_path / "low", 0.1)
    for name in ("scan.l", "low.l"):
        found = find_breathing(open_scan(tmp_path / name), SignalChoice(read_trace(tmp_path / "trace.daf")))
        assert found.alignment.header_offset_s == pytest.approx(truth["trace_offset_s"] + 7.3)
        assert found.alignment.offset_s == pytest.approx(truth["trace_offset_s"], abs=0.1)
        assert correlation_with_truth(found.events.trace, truth) >= 0.9


def test_the_events_alone_give_the_signal_the_right_way_up(phantom):
    folder, truth = phantom
    found = find_breathing(open_scan(folder / "scan.l"), SignalChoice())
    assert "the way the activity moves" in found.alignment.inhale_from
    assert correlation_with_truth(found.trace, truth) > 0.95


def test_a_header_with_the_wrong_orientation_does_not_pass(phantom, tmp_path):
    (tmp_path / "scan.l").symlink_to(phantom[0] / "scan.l")
    (tmp_path / "scan.l.hdr").write_text((phantom[0] / "scan.l.hdr").read_text().replace("HFS", "FFS"))
    with pytest.raises(InputError, match="--inhale"):
        find_breathing(open_scan(tmp_path / "scan.l"), SignalChoice())


def test_sampled_frames_do_not_depend_on_the_chunks(phantom):
    first, second = (survey(open_scan(phantom[0] / "scan.l"), 7, chunk_records=size) for size in (9_999, 1 << 21))
    assert np.array_equal(first.frames, second.frames)
    assert first.frames.sum() == pytest.approx(phantom[1]["prompts"] / 7, rel=0.01)


def test_a_still_phantom_has_no_signal_even_if_it_shifts_once(tmp_path):
    simulate_scan(tmp_path, duration_s=60, prompts_per_s=10_000, excursion_mm=0)
    words = np.fromfile(tmp_path / "scan.l", "<u4")
    for _ in range(2):
        with pytest.raises(InputError, match="show no breathing"):
            find_breathing(open_scan(tmp_path / "scan.l"), SignalChoice())
        words[(words >> 30 == 1) & (np.arange(len(words)) > len(words) / 2)] += 2 * 344 * 252
        words.tofile(tmp_path / "scan.l")


def test_real_mmr_words_are_placed_as_documented(outside_data):
    scan = open_scan(outside_data / "data/listmode/small_listmode_file.l", accept_short=True)
    cells = scan.locate(np.array([0x48111AB2, 0x4978F646, 0x4E3CD5AE, 0x08111AB2, 0x80000001], "<u4"))
    slices = np.array([2 * 15 + 14, 2 * 41 + 16, 2 * 28 + 27])
    assert (cells[:3] // SECTORS).tolist() == (slices * 32 // 127).tolist()
    assert min(cells[3:]) >= UNPLACED


@pytest.fixture(scope="module")
def tagged(petlink, phantom, tmp_path_factory):
    """Scans whose tags carry the phantom's trace, from its tenth second on."""
    trace, scans = read_trace(phantom[0] / "trace.daf"), {}
    level = (trace.amplitude[400:2800] + 20).astype(int).tolist()
    peaks = [round(1000 * (s - 10)) for s in trace.marks_s if 10 <= s < 69]
    for name, tags in {
        "waveform": [(25 * i, 0xE1005000 + 5 * value) for i, value in enumerate(level)],
        "old waveform": [(25 * i, 0xE0000040 + 63 - value // 3) for i, value in enumerate(level)],
        "trigger": [(ms + 700 * off, 0xE1001000 + off) for ms in peaks for off in (0, 1)],
    }.items():
        scans[name] = petlink.write(tmp_path_factory.mktemp("tags"), petlink.words(60_000, 1, tags=tags), 60)
    return scans


@pytest.mark.parametrize("kind", ["waveform", "old waveform", "trigger"])
def test_tags_gate_a_scan_and_line_a_trace_up(tagged, phantom, tmp_path, kind):
    alone = gate(tagged[kind], tmp_path / "a")
    lined_up = gate(tagged[kind], tmp_path / "b", SignalChoice(read_trace(phantom[0] / "trace.daf")))
    assert alone["signal"]["source"] == lined_up["signal"]["checked_against"] == f"{kind.removeprefix('old ')} tags"
    assert alone["signal"]["inhale"] == ("down" if kind == "old waveform" else "up")
    assert lined_up["signal"]["offset_s"] == pytest.approx(-10, abs=0.1)
    assert alone["cycles"]["median_period_s"] == pytest.approx(lined_up["cycles"]["median_period_s"], abs=0.2)


def test_triggers_cannot_gate_by_amplitude(tagged, tmp_path):
    with pytest.raises(InputError, match="only triggers"):
        gate(tagged["trigger"], tmp_path / "out", scheme=Scheme("amplitude"))
