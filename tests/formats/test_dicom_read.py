import contextlib
import copy
import json
import shutil

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.fileset import FileSet

from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.read import read_study, read_volume


def assert_reads(folder, gates, **options):
    study = read_study([folder], ReadOptions(**options))
    np.testing.assert_allclose(study.gates, gates, atol=0.2)
    return study


def without(images, *keywords):
    for image in images:
        for keyword in keywords:
            image.pop(keyword, None)
    return images


@pytest.mark.parametrize(
    "absent", [(), ("ImageIndex",), ("TriggerTime",), ("ImageIndex", "TriggerTime", "SeriesType", "NumberOfSlices")]
)
def test_gates_in_one_series_by_each_kind_of_evidence(tmp_path, gates, scanner, absent):
    scanner.save(tmp_path, without(scanner.series(gates), *absent))
    study = assert_reads(tmp_path, gates)
    np.testing.assert_allclose(study.grid.corners_mm[[0, -1]], [(-20, -30, 100), (16, 25, 121)])
    assert (study.unit, study.suv_factor) == ("Bq/ml", pytest.approx(scanner.suv_factor))


@pytest.mark.parametrize("description", ["Resp gate {}", "PET_G{}", "4D PET {}0%", "PET {}"])
def test_a_series_per_gate_among_other_series_and_stray_files(tmp_path, gates, scanner, description):
    eleven = np.stack([gates[0] + 10 * n * (gates[0] > 0) for n in range(11)])
    others = [
        *scanner.ct(),
        *scanner.series(gates[:1], number=4),
        *scanner.series(gates, number=5, CorrectedImage="DECY"),
        *scanner.series(gates, number=6, SeriesType=["GATED", "REPROJECTION"]),
    ]
    paths = scanner.save(tmp_path, scanner.series_per_gate(eleven, description=description) + others)
    shutil.copy(paths[5], tmp_path / "copy of a slice.dcm")
    FileSet().write(tmp_path)
    for name, content in (("empty", b""), ("viewer.exe", b"MZ" * 999), ("looks-raw", b"\x08\x00" * 999)):
        (tmp_path / name).write_bytes(content)
    assert (tmp_path / "DICOMDIR").exists()
    assert_reads(tmp_path, eleven)
    assert_reads(tmp_path / "DICOMDIR", eleven)
    assert_reads(tmp_path, gates[:1], series="4")
    assert_reads(tmp_path, eleven[:3], series="97-99")


def test_several_candidates_are_listed_not_guessed_at(tmp_path, gates, scanner, refusal, mdpet):
    scanner.save(tmp_path / "a", scanner.series(gates) + scanner.series(gates[::-1], number=7))
    assert "--series 3" in (message := refusal(tmp_path / "a"))
    assert "--series 7" in message
    assert "matches no series" in refusal(tmp_path / "a", series="5")
    assert_reads(tmp_path / "a", gates[::-1], series="7")
    listed = mdpet("info", tmp_path / "a", "--json").stdout
    assert [candidate["series"] for candidate in json.loads(listed)["candidates"]] == [[3], [7]]
    assert "Zoe" not in listed
    scanner.save(tmp_path / "b", scanner.series_per_gate(gates, description="OSEM {} iterations"))
    assert "3 candidates" in refusal(tmp_path / "b")


@pytest.mark.parametrize(
    "command",
    [
        ("dcmcjpeg",),
        ("dcmcjpls",),
        ("dcmcrle",),
        ("dcmconv", "+tb"),
        ("dcmconv", "+td"),
        ("dcmconv", "+te", "-e"),
        ("dcmconv", "-F"),
    ],
    ids=" ".join,
)
def test_transfer_syntaxes_as_dcmtk_writes_them(tmp_path, gates, scanner, program, refusal, command):
    paths = scanner.save(tmp_path, scanner.series(gates[:2, :3]))
    for path in paths:
        before = path.read_bytes()
        program(*command, path, path)
        assert path.read_bytes() != before
    assert assert_reads(tmp_path, gates[:2, :3]).suv_factor == pytest.approx(scanner.suv_factor)
    paths[1].write_bytes(paths[1].read_bytes()[:-20])
    assert f"{paths[1]} is cut off" in refusal(tmp_path)


def test_jpeg_2000_as_gdcm_writes_it(tmp_path, gates, scanner):
    import gdcm

    large = np.kron(gates[:1, :3], np.ones((4, 4)))
    for path in scanner.save(tmp_path, scanner.series(large)):
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEG2000Lossless))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == uid.JPEG2000Lossless
    assert_reads(tmp_path, large)


def test_enhanced_pet(tmp_path, gates, scanner):
    scanner.save(tmp_path, [scanner.enhanced(gates)])
    study = assert_reads(tmp_path, gates)
    np.testing.assert_allclose(study.grid.corners_mm[[0, -1]], [(-20, -30, 100), (16, 25, 121)])
    assert (study.unit, study.suv_factor, study.durations_s) == ("Bq/ml", pytest.approx(scanner.suv_factor), (60,) * 3)


def test_an_mr_or_ct_series_as_a_volume(tmp_path, gates, scanner):
    mr = scanner.series(gates[:1], Modality="MR", SOPClassUID=uid.MRImageStorage, RescaleIntercept=-7)
    scanner.save(tmp_path, mr + scanner.ct())
    np.testing.assert_allclose(read_volume(tmp_path, wanted="MR").values, gates[0] - 7, atol=0.2)


@pytest.mark.parametrize(("n_gates", "lost"), [(1, 3), (3, 0), (3, 12), (3, 23)])
def test_a_missing_slice(tmp_path, gates, scanner, refusal, n_gates, lost):
    scanner.save(tmp_path, scanner.series(gates[:n_gates]))[lost].unlink()
    assert f"missing a slice, at {100 + 3 * (lost % 8)}.0 mm" in refusal(tmp_path)


@pytest.mark.parametrize("layout", ["series", "series_per_gate"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"PatientID": "other"}, "2 patients"),
        ({"Units": "GML"}, "different units"),
        ({"PixelSpacing": [5, 5]}, "different grids"),
        ({"Rows": 60000, "Columns": 60000}, "claims"),
        ({"Rows": 1000}, "claims"),
        ({"Rows": 6}, "claims"),
        ({"ImagePositionPatient": None}, "no valid ImagePositionPatient"),
    ],
)
def test_a_gate_that_disagrees(tmp_path, gates, scanner, refusal, layout, change, words):
    images = getattr(scanner, layout)(gates)
    for image in images[8:16]:
        image.update(change)
    scanner.save(tmp_path, images)
    assert words in (message := refusal(tmp_path))
    assert "\n" not in message


def test_series_that_are_not_gated_pet(tmp_path, gates, scanner, refusal):
    scanner.save(tmp_path / "ct", scanner.ct())
    assert "only CT images, and no PET" in refusal(tmp_path / "ct")
    frames = without(scanner.series(gates, SeriesType=["DYNAMIC", "IMAGE"]), "TriggerTime")
    scanner.save(tmp_path / "dynamic", frames)
    assert "is a dynamic series" in refusal(tmp_path / "dynamic")
    for index, image in enumerate(without(frames, "SeriesType")):
        image.FrameReferenceTime = 60000 * (index // 8)
    scanner.save(tmp_path / "unlabelled", frames)
    assert "is a dynamic series" in refusal(tmp_path / "unlabelled")


def test_two_different_images_at_one_position(tmp_path, gates, scanner, refusal):
    images = scanner.series(gates[:1])
    other = copy.deepcopy(images[2])
    other.PixelData = images[3].PixelData
    scanner.save(tmp_path, [*images, other])
    assert "two different images" in refusal(tmp_path)


@pytest.fixture(scope="module")
def small_export(tmp_path_factory, scanner):
    folder = tmp_path_factory.mktemp("export")
    path = scanner.save(folder, scanner.series(np.ones((2, 3, 4, 4))))[0]
    return folder, path, path.read_bytes()


@given(st.integers(0, 999))
def test_a_file_cut_off_anywhere(small_export, thousandths):
    folder, path, content = small_export
    path.write_bytes(content[: thousandths * len(content) // 1000])
    with pytest.raises(InputError, match=r"cut off|missing a slice"):
        read_study([folder])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_byte_never_gives_a_traceback(small_export):
    folder, path, content = small_export
    rng = np.random.default_rng(0)
    for at in rng.integers(132, len(content), 150):
        path.write_bytes(content[:at] + bytes([rng.integers(256)]) + content[at + 1 :])
        with contextlib.suppress(InputError):
            assert read_study([folder]).gates.shape == (2, 3, 4, 4)


@pytest.mark.parametrize(
    ("header", "tracer", "ratio"),
    [
        ({"SeriesTime": "001000", "AcquisitionTime": "001000"}, {"RadiopharmaceuticalStartTime": "231000"}, 1),
        ({}, {"RadiopharmaceuticalStartDateTime": "19990101093000"}, 1),
        ({"SeriesTime": "150000"}, {}, 1),
        ({"PatientWeight": 70000}, {"RadionuclideTotalDose": 350}, 1),
        ({"DecayCorrection": "ADMIN"}, {}, 2 ** (-3600 / 6586.2)),
        ({"PatientWeight": None}, {}, None),
        ({}, {"RadiopharmaceuticalStartTime": None}, None),
        ({"Units": "PROPCNTS"}, {}, None),
    ],
)
def test_suv_is_right_or_said_to_be_unknown(tmp_path, gates, scanner, header, tracer, ratio):
    images = scanner.series(gates[:1], **header)
    for image in images:
        image.RadiopharmaceuticalInformationSequence[0].update(tracer)
    scanner.save(tmp_path, images)
    study = assert_reads(tmp_path, gates[:1])
    assert study.suv_factor == (ratio and pytest.approx(ratio * scanner.suv_factor))
    assert any("SUV is not known" in note for note in study.notes) == (ratio is None)
