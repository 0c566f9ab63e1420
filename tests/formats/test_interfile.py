import numpy as np
import pytest

from mdpet_cli.formats.interfile import write_like
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.read import read_image, read_study

SIZES = "".join(f"!matrix size [{n}] := {size}\n" for n, size in enumerate((10, 12, 8), 1))
STEPS = "".join(f"scaling factor (mm/pixel) [{n}] := {step}\n" for n, step in enumerate((4, 5, 3), 1))
FLOAT = "imagedata byte order := LITTLEENDIAN\n!number format := float\n!number of bytes per pixel := 4\n"
STIR = SIZES + STEPS + FLOAT


def save(path, values, keys=STIR, dtype="<f4"):
    data = path.with_name(
        path.name.split(".")[0] + (".img" if path.name.count(".") == 1 and path.suffix == ".hdr" else ".v")
    )
    values.astype(dtype).tofile(data)
    path.write_text(f"!INTERFILE :=\nname of data file := {data.name}\n{keys}!END OF INTERFILE :=\n")
    return path


def test_stir_gates_among_their_other_files(tmp_path, gates):
    for number, gate in enumerate(gates, 1):
        save(tmp_path / f"gate{number}_21.hv", gate, STIR + f"image duration (sec)[1] := {10 * number}\n")
        (tmp_path / f"gate{number}_21.ahv").write_text("!INTERFILE :=\n")
    for paths in ([tmp_path], list(tmp_path.iterdir()), list(tmp_path.glob("*.v"))):
        study = read_study(paths)
        np.testing.assert_array_equal(study.gates, gates)
        assert study.durations_s == (10, 20, 30)


@pytest.mark.parametrize(
    ("lines", "option", "last_voxel"),
    [
        ("", None, (16, 25, -21)),
        ("patient orientation := feet_in\npatient rotation := supine\n", None, (-16, 25, 21)),
        ("patient orientation := head_in\npatient rotation := prone\n", None, (-16, -25, -21)),
        ("patient orientation := head_in\n", "FFP", (16, -25, 21)),
        ("first pixel offset (mm) [1] := 0\nfirst pixel offset (mm) [3] := 9\n", None, (36, 25, -30)),
        ("CASToR version := 3.1\nfirst pixel offset (mm) [1] := 2\n", None, (20, 27.5, -10.5)),
    ],
)
def test_position_in_the_patient(tmp_path, gates, lines, option, last_voxel):
    image = read_image(save(tmp_path / "a.hv", gates[0], STIR + lines), ReadOptions(patient_position=option))
    np.testing.assert_allclose(image.grid.corners_mm[-1], last_voxel)


def test_siemens_main_header_with_sub_headers(tmp_path, gates):
    keys = STIR.replace("scaling", "scale").replace("imagedata", "image data").replace(" := ", ":=").replace(" [", "[")
    keys += "%patient orientation:=HFS\nquantification units:=Bq/ml\nstart horizontal bed position (mm):=-700\n"
    main = "!INTERFILE:=\nnumber of time frames:=1\n"
    for number, gate in enumerate(gates, 1):
        save(tmp_path / f"image_{number}.v.hdr", gate, keys.replace("\n", "\r\n"))
        main += f"%data set [{number}]:={{0,image_{number}.v.hdr,image_{number}.v}}\n"
    (tmp_path / "image.mhdr").write_text(main)
    study = read_study([tmp_path / "image.mhdr"])
    np.testing.assert_array_equal(study.gates, gates)
    assert (study.unit, study.grid.corners_mm[0, 2], study.grid.corners_mm[-1, 2]) == ("Bq/ml", -700, -721)


def test_castor_gates_in_one_file(tmp_path, gates):
    keys = STIR.replace("float", "short float") + "!type of data := Dynamic\nnumber of respiratory gates := 3\n"
    np.testing.assert_array_equal(read_study([save(tmp_path / "all.hdr", gates, keys)]).gates, gates)
    np.testing.assert_array_equal(read_study([save(tmp_path / "rg1.hdr", gates[0], keys)]).gates, gates[:1])


def test_scaled_big_endian_integers_are_written_back_in_their_dialect(tmp_path, gates):
    keys = (
        SIZES
        + STEPS
        + "NUMBER FORMAT := Signed Integer\nnumber of bytes per pixel := 2\nimage scaling factor[1] := 0.5\n"
    )
    original = read_image(save(tmp_path / "a.hv", gates[0], keys, ">i2"))
    np.testing.assert_array_equal(original.gates[0], np.floor(gates[0]) / 2)
    write_like(tmp_path / "b", gates[1], tmp_path / "a.hv")
    np.testing.assert_array_equal(read_image(tmp_path / "b.hv").gates[0], gates[1])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (":= 8", ":= 9", "cut off"),
        (":= 8", ":= 4", "large enough for 2 volumes"),
        (":= 8", ":= 900000", "claims"),
        (":= 8", ":= eight", "not a number"),
        ("float", "bit", "number format"),
        (STEPS, "", "--spacing"),
        (STEPS, STEPS + "number of time frames := 4\n", "dynamic"),
        (STEPS, STEPS + "!PET data type := Emission\n", "reconstructed first"),
    ],
)
def test_bad_headers(tmp_path, gates, refusal, old, new, words):
    assert words in refusal(save(tmp_path / "a.hv", gates[0], STIR.replace(old, new)))
