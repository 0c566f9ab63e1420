import json
import resource
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdpet_cli.breathing.readers import read_trace
from mdpet_cli.breathing.schemes import Scheme
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.gating import gate
from mdpet_cli.listmode.signals import SignalChoice
from mdpet_cli.listmode.thinning import thin

FOUR = Scheme(gates=4)


def gate_words(folder):
    return [np.fromfile(path, "<u4") for path in sorted(folder.glob("gate-*.l"))]


@pytest.mark.parametrize(
    "quirk",
    [{}, {"first_tick": 6_664_894}, {"tags": [(2500, (1 << 31) + 2500)]}, {"tags": [(9, 0xBC000000), (9, 0xEF123456)]}],
    ids=["plain", "late first tag", "repeated tag", "unknown tags"],
)
def test_each_event_goes_to_the_gate_of_its_time(petlink, steady, tmp_path, quirk):
    words = petlink.words(**quirk)
    record = gate(petlink.write(tmp_path, words), tmp_path / "out", steady, FOUR)
    events, times, tags = petlink.split(words)
    expected = np.where((times >= 1000) & (times < 17_000), (times // 1000 - 1) % 4 + 1, 0)
    for entry, written in zip(record["gates"], gate_words(tmp_path / "out"), strict=True):
        mine = expected == entry["gate"]
        for found, wanted in zip(petlink.split(written), (events[mine], times[mine], tags), strict=True):
            assert np.array_equal(found, wanted)
        assert (entry["counts"], entry["live_time_s"], entry["share"]) == (mine.sum(), 4, 0.2)
    assert record["rejected"] == {"time_s": 4, "counts": np.sum(expected == 0)}
    assert json.loads((tmp_path / "out/gates.json").read_text()) == record
    left = 0.5 ** ((np.arange(20_000).reshape(20, -1) + 0.5) / 122_240)
    assert record["gates"][0]["decay_factor"] == pytest.approx(left[1:17:4].mean() / left.mean(), rel=1e-5)
    assert record["gates"][0]["mean_amplitude"] == pytest.approx(3 / 8 + 1 / np.pi, abs=0.02)


@given(
    st.integers(150, 30_000),
    st.builds(Scheme, st.sampled_from(["phase", "amplitude", "quiescent"]), st.integers(1, 9)),
    st.floats(-12, 12),
)
def test_gates_and_rejects_are_the_input_at_any_chunk_size(petlink, steady, tmp_path_factory, size, scheme, offset_s):
    folder, words = tmp_path_factory.mktemp("gates"), petlink.words(per_ms=1, tags=[(4000, 0xFFFF0000)])
    scan, choice = petlink.write(folder, words), replace(steady, offset_s=offset_s)
    record = gate(scan, folder / "a", choice, scheme)
    assert gate(scan, folder / "b", choice, scheme, chunk_records=size) == record
    assert all(path.read_bytes() == (folder / "b" / path.name).read_bytes() for path in (folder / "a").iterdir())
    gated = np.concatenate([petlink.split(each)[0] for each in gate_words(folder / "a")])
    events = petlink.split(words)[0]
    assert len(np.unique(gated)) == len(gated)
    assert len(np.setdiff1d(events, gated)) == record["rejected"]["counts"] == len(events) - len(gated)
    assert sum(entry["live_time_s"] for entry in record["gates"]) + record["rejected"]["time_s"] == pytest.approx(20)


def test_gating_with_keep_equals_thinning_and_then_gating(petlink, steady, tmp_path):
    scan = petlink.write(tmp_path, petlink.words(tags=[(9, 0xFFFF0000)]))
    record = gate(scan, tmp_path / "a", steady, keep=0.1, seed=3)
    thin(scan, tmp_path / "low", 0.1, seed=3)
    gate(tmp_path / "low.l", tmp_path / "b", steady)
    assert all(p.read_bytes() == (tmp_path / "b" / p.name).read_bytes() for p in (tmp_path / "a").glob("gate-*"))
    assert (record["dose_bq"], record["seed"]) == (4e7, 3)


def test_a_trace_that_covers_half_the_scan_says_so(petlink, steady, tmp_path):
    record = gate(petlink.write(tmp_path, petlink.words()), tmp_path / "out", replace(steady, offset_s=10))
    assert record["signal"]["covered_share"] == 0.5
    assert "covers only 50%" in (tmp_path / "out/gates.html").read_text()
    assert sum(entry["share"] for entry in record["gates"]) == pytest.approx(0.4)


def test_events_in_a_jump_of_the_clock_are_in_no_gate(petlink, steady, tmp_path):
    words = petlink.words()
    words = words[~((words > (1 << 31) + 5200) & (words < (1 << 31) + 5700))]
    record = gate(petlink.write(tmp_path, words), tmp_path / "out", steady, FOUR)
    assert [entry["live_time_s"] for entry in record["gates"]] == [3.5, 4, 4, 4]
    assert 5200 not in petlink.split(gate_words(tmp_path / "out")[0])[1]


def test_force_removes_old_gates_and_nothing_else(petlink, steady, tmp_path):
    scan = petlink.write(tmp_path, petlink.words())
    gate(scan, tmp_path / "out", steady)
    (tmp_path / "out/gate-06.nii.gz").touch()
    with pytest.raises(InputError, match="--force"):
        gate(scan, tmp_path / "out", steady, FOUR)
    gate(scan, tmp_path / "out", steady, FOUR, force=True)
    assert [path.name for path in (tmp_path / "out").glob("gate-0[56]*")] == ["gate-06.nii.gz"]


def test_the_real_excerpt_is_split_as_its_notes_say(outside_data, steady, tmp_path):
    scan = outside_data / "data/listmode/PET_ACQ_small.l.hdr.STIR"
    with pytest.raises(InputError, match="--accept-short"):
        gate(scan, tmp_path / "out", steady)
    record = gate(scan, tmp_path / "out", replace(steady, offset_s=-2), Scheme(gates=40), accept_short=True)
    counts = [35_876 + 5_730, 35_761 + 5_934, 35_569 + 5_654, 36_135 + 5_743, 2_790 + 412, 0]
    assert [entry["counts"] for entry in record["gates"][:6]] == counts
    assert (record["scan_duration_s"], record["gates"][0]["share"]) == (0.408, pytest.approx(0.1 / 0.408))


def test_the_command_names_no_patient_and_checks_the_user(phantom, mdpet, tmp_path):
    folder, truth = phantom
    command = ("gate", folder / "scan.l.hdr", "--trace", folder / "trace.daf", "-o", tmp_path / "out")
    for wrong in (("--offset", "-2.7"), ("--inhale", "down")):
        assert "--no-check" in mdpet(*command, *wrong).stderr
    record = json.loads(mdpet(*command, "--json").stdout)
    moved_mm = [entry["mean_amplitude"] * truth["mm_per_trace_unit"] for entry in record["gates"]]
    assert moved_mm == pytest.approx(truth["gate_displacement_mm"], abs=0.5)
    assert record["end_expiration_gate"] == 1 + np.argmin(truth["gate_displacement_mm"])
    for name in ("gates.json", "gates.html"):
        assert not any(word in (tmp_path / "out" / name).read_text() for word in ("DOE", "scan.l", "trace.daf"))
    assert "not checked" in mdpet(*command, "--offset", "-2.7", "--no-check", "--force").stdout


@pytest.mark.parametrize("command", ["gate", "thin"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("backwards", "time runs backwards"),
        ("cut", "cut off"),
        ("ends early", "lasts 10 s"),
        ("no tags", "no time tags"),
    ],
)
def test_damaged_scans_get_one_line_and_no_output(petlink, phantom, mdpet, tmp_path, command, damage, message):
    words = petlink.words(10_000 if damage == "ends early" else 20_000)
    if damage == "backwards":
        words[-1] = 1 << 31
    scan = petlink.write(tmp_path, words & 0xFFFF if damage == "no tags" else words)
    if damage == "cut":
        (tmp_path / "scan.l").write_bytes(words.tobytes()[:-6])
    options = ("--trace", phantom[0] / "trace.daf") if command == "gate" else ("--keep", "1%")
    result = mdpet(command, scan, *options, "-o", tmp_path / "out")
    assert (result.returncode, result.stderr.count("\n"), message in result.stderr) == (1, 1, True)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_trace_that_misses_the_scan_or_is_flat_is_refused(petlink, steady, tmp_path):
    scan = petlink.write(tmp_path, petlink.words())
    flat = replace(steady, trace=replace(steady.trace, amplitude=np.ones(500)))
    for choice, message in ((replace(steady, offset_s=3600), "misses the scan"), (flat, "flat"), (None, "--trace")):
        with pytest.raises(InputError, match=message):
            gate(scan, tmp_path / "out", choice)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("arguments", [["gate"], ["thin", "--keep", "50%"]])
def test_a_disk_that_takes_no_more_leaves_nothing(phantom, tmp_path, arguments):
    result = subprocess.run(
        [sys.executable, "-B", "-m", "mdpet_cli", *arguments, phantom[0] / "scan.l.hdr", "-o", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr.count("\n"), "File too large" in result.stderr) == (1, 1, True)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_while_writing_leaves_nothing(phantom, tmp_path):
    def press(step, done):
        if step == "Writing the gates" and done > 0.5:
            signal.raise_signal(signal.SIGINT)

    choice = SignalChoice(read_trace(phantom[0] / "trace.daf"))
    with pytest.raises(KeyboardInterrupt):
        gate(phantom[0] / "scan.l.hdr", tmp_path / "out", choice, progress=press, chunk_records=100_000)
    assert not list(tmp_path.iterdir())


def test_no_heavy_library_is_imported(phantom, tmp_path):
    for arguments in (["gate"], ["thin", "--keep", "1%"]):
        command = [sys.executable, "-X", "importtime", "-m", "mdpet_cli", *arguments, phantom[0] / "scan.l"]
        result = subprocess.run([*command, "-o", tmp_path / arguments[0]], capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "numpy" in imported and not imported & {"torch", "scipy", "matplotlib", "pydicom"}
