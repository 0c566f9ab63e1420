import gzip
import json

import numpy as np
import pytest

from mdpet_cli.breathing.readers import Columns, read_trace
from mdpet_cli.errors import InputError

REAL = [
    ("anzai_az733v.daf", 24_189, 40, 604.7, 226),
    ("varian_rpm.vxp", 3_823, 25, 152.857, 25),
    ("sub-s998_task-random_run-99_physio.tsv.gz", 64_656, 50, 1293.1, 0),
    ("sub-01_task-AA_acq-0500_run-01_recording-respiratory_physio.json", 19_827, 50, 396.5, 0),
    ("fingertapping.resp", 52_539, 400, 131.345, 23),
    ("sample_VB15A.resp", 165_663, 50, 3312.745, 804),
    ("sample_VE11C.resp", 4_063, 400, 10.155, 3),
    ("biosppy_resp.txt", 60_000, 1000, 60, 0),
]
RESAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper": str.upper,
    "lower": str.lower,
    "no quotes": lambda text: text.replace('"', ""),
    "bom and empty rows": lambda text: "\ufeff" + text.replace("\n", "\n\n"),
}


@pytest.mark.parametrize(("name", "samples", "rate_hz", "duration_s", "marks"), REAL)
def test_real_traces(outside_data, name, samples, rate_hz, duration_s, marks):
    trace = read_trace(outside_data / "data/traces" / name)
    assert (len(trace.amplitude), len(trace.marks_s)) == (samples, marks)
    assert trace.rate_hz == pytest.approx(rate_hz, rel=1e-3)
    assert trace.duration_s == pytest.approx(duration_s, abs=0.03)


@pytest.mark.parametrize("change", RESAVED)
@pytest.mark.parametrize("name", ["anzai_az733v.daf", "varian_rpm.vxp", "sample_VE11C.resp", "biosppy_resp.txt"])
def test_real_traces_saved_another_way(outside_data, tmp_path, name, change):
    lines = (outside_data / "data/traces" / name).read_text().splitlines(keepends=True)
    text = "".join(lines[:1031]).replace('"Sample:",24188', '"Sample:",999')
    (clean := tmp_path / name).write_text(text)
    (other := tmp_path / f"other-{name}").write_bytes(RESAVED[change](text).encode())
    expected, found = read_trace(clean), read_trace(other)
    for part in ("time_s", "amplitude", "marks_s", "clock_s", "inhale"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("time,resp\n0,1.5\n0.1,2.5\n0.2,-3\n", None),
        ("Belt export, room 2\n\nTIME (s);Resp;;\n0;1,5;;\n;;;\n0,1;2,5;;\n0,2;-3;;\n", None),
        ('"t_ms","ecg","Breathing"\n"500","9","1.5"\n"600","9","2.5"\n"700","9","-3"\n', None),
        ("amplitude\ttime\n1.5\t0\n2.5\t0.1\n-3\t0.2\n", None),
        ("  0   1.5\n 0.1  2.5\n# a note\n 0.2 -3e0\n", None),
        ("23:59:59.9,1.5\n00:00:00.0,2.5\n00:00:00.1,-3\n", None),
        ("0,1.5\n100,2.5\n200,-3\n", Columns(time_unit="ms")),
        ("chest belt\n1.5\n2.5\n-3\n", Columns(rate_hz=10)),
        ("a,b,c\n7,0,1.5\n7,0.1,2.5\n7,0.2,-3\n", Columns(amplitude="C", time="2")),
    ],
)
def test_plain_tables(tmp_path, text, columns):
    (path := tmp_path / "trace.csv").write_text(text)
    trace = read_trace(path, columns)
    np.testing.assert_allclose(trace.time_s, [0, 0.1, 0.2], atol=1e-9)
    assert trace.amplitude.tolist() == [1.5, 2.5, -3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "0 rows"),
        ("1\n2\n3\n", "--rate"),
        ("0,1\n0.1,2\n0.1,3\n", "line 3: time goes from 0.1 to 0.1"),
        ("t,resp\nNaN,1\n0.1,2\n0.2,3\n", "line 2 has no time"),
        ("0,1\n0.1,oops\n0.2,3\n", "line 2: 'oops'"),
        ("0,1\n40,2\n80,3\n", "--time-unit ms"),
        ("time,a,b\n0,1,1\n0.1,2,2\n0.2,3,3\n", "--column"),
        ("0,1\n0.1,2\n0.2,3\n".encode("utf-16").decode("latin-1"), "UTF-16"),
        ('"AZ733V"\n"Sample:",9\n"Data Time(msec):",25\n"***DataNo., RespLevel***"\n0,0\n1,5\n2,6\n', "cut off"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, message):
    (path := tmp_path / "trace.csv").write_text(text, encoding="latin-1")
    with pytest.raises(InputError, match=message):
        read_trace(path)


def test_bids_keeps_the_time_of_missing_rows_and_needs_its_sidecar(tmp_path):
    (path := tmp_path / "a_physio.tsv.gz").write_bytes(gzip.compress(b"n/a\t0\n1\t0\nn/a\t0\n3\t0\n4\t0\n"))
    with pytest.raises(InputError, match=r"a_physio\.json"):
        read_trace(path)
    facts = {"SamplingFrequency": 10, "StartTime": -2, "Columns": ["respiratory", "trigger"]}
    (tmp_path / "a_physio.json").write_text(json.dumps(facts))
    trace = read_trace(path)
    np.testing.assert_array_equal(trace.amplitude, [np.nan, 1, np.nan, 3, 4])
    assert trace.offset_s == -2
