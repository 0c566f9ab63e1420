import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.describe import describe
from mdpet_cli.listmode.draws import BLOCK
from mdpet_cli.listmode.header import DOSE, Header
from mdpet_cli.listmode.thinning import thin


def read(path):
    return np.fromfile(path, "<u4")


@pytest.mark.parametrize("keep", [0.015, 0.5])
def test_kept_counts_are_binomial_and_tags_stay(petlink, tmp_path, keep):
    words = petlink.words(2000, 1100, tags=[(7, 0xFFFF0000), (7, 0xBC000000)])
    record = thin(petlink.write(tmp_path, words, 2), tmp_path / "low", keep)
    (events, times, tags), (kept, kept_times, kept_tags) = petlink.split(words), petlink.split(read(tmp_path / "low.l"))
    numbers = kept & (1 << 30) - 1
    assert np.array_equal(kept_tags, tags)
    assert np.array_equal(kept, events[numbers]) and np.array_equal(kept_times, times[numbers])
    assert record["outputs"][0]["counts"] == len(kept)
    assert stats.binomtest(len(kept), len(events), keep).pvalue > 0.001
    groups = np.bincount(numbers // 200)[:-1]
    assert groups.var() / (200 * keep * (1 - keep)) == pytest.approx(1, abs=0.05)
    assert np.mean(np.diff(numbers) == 1) == pytest.approx(keep, abs=0.004)
    positions = np.flatnonzero(words >> 31 == 0)[numbers]
    repeated = np.isin(positions[positions < BLOCK] + BLOCK, positions)
    assert repeated.mean() == pytest.approx(keep, abs=0.004)


@pytest.mark.parametrize("keeps", [(0.01, 0.04), (0.25, 0.1)])
def test_realisations_share_no_event_and_smaller_shares_are_subsets(petlink, tmp_path, keeps):
    words = petlink.words()
    record = thin(petlink.write(tmp_path, words), tmp_path / "out", keeps, realisations=4)
    sets, total = {}, record["input_counts"]
    for each in record["outputs"]:
        events = set(petlink.split(read(tmp_path / "out" / each["file"].removesuffix(".hdr")))[0].tolist())
        sets[each["keep"], each["realisation"]] = events
        assert stats.binomtest(len(events), total, each["keep"]).pvalue > 0.001
    large = [sets[max(keeps), number] for number in range(1, 5)]
    assert len(set().union(*large)) == sum(map(len, large))
    assert all(sets[min(keeps), number] < sets[max(keeps), number] for number in range(1, 5))
    assert max(keeps) < 0.25 or sum(map(len, large)) == total
    assert json.loads((tmp_path / "out/thin.json").read_text()) == record


@given(st.integers(1, 3000), st.sampled_from([1e-9, 0.02, 0.6, 1.0]), st.integers(0, 9), st.sampled_from("12"))
def test_chunks_and_threads_do_not_change_the_bytes(petlink, tmp_path_factory, size, keep, seed, threads):
    folder = tmp_path_factory.mktemp("chunks")
    scan = petlink.write(folder, petlink.words(300, tags=[(5, 0xC4000001)]), 0.3)
    thin(scan, folder / "a", keep, seed=seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", threads)
        thin(scan, folder / "b", keep, seed=seed, chunk_records=size)
    assert (folder / "a.l").read_bytes() == (folder / "b.l").read_bytes()


def test_chunks_may_straddle_random_blocks_and_the_seed_matters(petlink, tmp_path):
    scan = petlink.write(tmp_path, petlink.words(2000, 1100), 2)
    for name, size, seed in (("a", BLOCK, 0), ("b", 777_777, 0), ("c", 1 << 22, 0), ("d", BLOCK, 1)):
        thin(scan, tmp_path / name, 0.01, seed=seed, chunk_records=size)
    a, b, c, d = ((tmp_path / f"{name}.l").read_bytes() for name in "abcd")
    assert a == b == c != d


def test_only_the_name_the_count_and_the_dose_change_in_the_header(petlink, tmp_path, mdpet):
    scan = petlink.write(tmp_path, petlink.words())
    assert mdpet("thin", tmp_path / "scan.l", "--keep", "1,5 %", "-o", tmp_path / "low.1.l.hdr").returncode == 0
    old, new = (set(path.read_bytes().split(b"\r\n")) for path in (scan, tmp_path / "low.1.l.hdr"))
    assert new - old == {
        b"name of data file := low.1.l",
        b"Tracer Activity at time of injection (Bq):=6000000",
        b"%%total listmode word counts:=%d" % len(read(tmp_path / "low.1.l")),
    }
    assert json.loads((tmp_path / "low.1.thin.json").read_text())["seed"] == 0


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--keep", "1.5", "-o", "low"], 2, "1.5%"),
        (["--keep", "nan", "-o", "low"], 2, "1.5%"),
        (["--keep", "30%", "--realisations", "4", "-o", "low"], 1, "at most 3"),
        (["--keep", "1%", "--keep", "0.01", "-o", "low"], 1, "twice"),
        (["--keep", "1%", "-o", "low.ptd"], 1, "must end in .l.hdr"),
        (["--keep", "1%", "-o", "."], 1, "is a folder"),
        (["--keep", "1%", "-o", "scan.l", "--force"], 1, "replace an input"),
    ],
)
def test_bad_requests(petlink, tmp_path, mdpet, monkeypatch, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    result = mdpet("thin", petlink.write(tmp_path, petlink.words()), *arguments)
    assert (result.returncode, message in result.stderr) == (code, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scan.l", "scan.l.hdr"]


def test_the_real_excerpt(outside_data, tmp_path):
    scan = outside_data / "data/listmode/small_listmode_file.l"
    facts = describe(scan)
    names = ("words", "prompts", "delayeds", "time_tags", "other_tags", "duration_s")
    assert [facts[name] for name in names] == [170_013, 146_131, 23_473, 408, 1, 0.408]
    with pytest.raises(InputError, match=r"331,257,106.*--accept-short"):
        thin(scan, tmp_path / "low", 0.1)
    thin(scan, tmp_path / "low", 0.1, accept_short=True)
    facts = describe(tmp_path / "low.l.hdr")
    assert (facts["cut_off"], facts["header_duration_s"], facts["dose_bq"]) == (None, 0.408, 4.65e6)


def write_sinogram(folder, values, label="view"):
    values.astype("<f4").tofile(folder / "sino.s")
    (folder / "sino.hs").write_text(
        f"!INTERFILE :=\nname of data file := sino.s\nimagedata byte order := LITTLEENDIAN\n{DOSE} := 1e8\n"
        "!number format := float\n!number of bytes per pixel := 4\nmatrix axis label [4] := segment\n"
        f"!matrix size [4] := 3\nmatrix axis label [3] := {label}\n!matrix size [3] := 50\n"
        "!matrix size [2] := {3,4,3}\n!matrix size [1] := 40\n"
    )
    return folder / "sino.hs"


def test_thinned_sinograms_are_poisson_disjoint_and_nested(tmp_path):
    counts = np.random.default_rng(0).poisson(20, 20_000)
    thin(write_sinogram(tmp_path, counts), tmp_path / "out", [0.1, 0.5], realisations=2)
    small, first, second = (
        np.fromfile(tmp_path / f"out/keep-{name}.s", "<f4") for name in ("10pct-r02", "50pct-r01", "50pct-r02")
    )
    assert np.array_equal(first + second, counts) and np.all(small <= second)
    assert (small.mean(), small.var()) == pytest.approx((2, 2), rel=0.04)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert Header.read(tmp_path / "out/keep-10pct-r01.hs").number(DOSE) == 1e7


@pytest.mark.parametrize(
    ("values", "label", "message"),
    [
        (np.full(20_000, 0.5), "view", "not raw counts"),
        (np.ones(19_000), "view", "19,000 bins"),
        (np.ones(20_000), "z", "reconstructed image: its noise is not Poisson"),
    ],
)
def test_what_is_not_counts_is_refused(tmp_path, values, label, message):
    with pytest.raises(InputError, match=message):
        thin(write_sinogram(tmp_path, values, label), tmp_path / "low", 0.5)
