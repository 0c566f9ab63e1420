import json

import h5py
import numpy as np
import pytest

from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.read import read_study


@pytest.fixture
def authors_file(tmp_path, gates):
    with h5py.File(tmp_path / "case.h5", "w") as file:
        for number, gate in enumerate(gates, 1):
            file[f"G{number}LD"], file[f"G{number}HD"] = gate.astype(np.float64), gate + (gate > 0)
    return tmp_path / "case.h5"


def test_the_authors_layout_needs_a_spacing(authors_file, gates, refusal):
    assert "--spacing" in refusal(authors_file)
    study = read_study([authors_file], ReadOptions(spacing_mm=(2, 3, 4)))
    np.testing.assert_array_equal(study.gates, gates)
    np.testing.assert_array_equal(study.high_dose, gates + (gates > 0))
    assert study.grid.spacing_mm == (4, 3, 2)


def test_import_keeps_high_dose_gates_and_info_agrees(tmp_path, authors_file, gates, mdpet):
    imported = mdpet(
        "import", authors_file, "--spacing", "2x3x4", "--patient", "Zoe", "-o", tmp_path / "s.h5", "--json"
    )
    assert json.loads(imported.stdout) == json.loads(mdpet("info", authors_file, "--spacing", "2,3,4", "--json").stdout)
    np.testing.assert_array_equal(read_study([tmp_path / "s.h5"]).high_dose, gates + (gates > 0))
    assert b"Zoe" not in (tmp_path / "s.h5").read_bytes()
    assert "--force" in mdpet("import", authors_file, "--spacing", "2", "-o", tmp_path / "s.h5").stderr
    assert "replace an input" in mdpet("import", authors_file, "--spacing", "2", "-o", authors_file, "--force").stderr


def test_a_study_file_holds_all_that_the_dicom_gave(tmp_path, gates, scanner, mdpet):
    scanner.save(tmp_path / "in", scanner.series(gates))
    assert "10 x 12 x 8 voxels of 4 x 5 x 3 mm" in mdpet("import", tmp_path / "in", "-o", tmp_path / "s.h5").stdout
    direct, stored = read_study([tmp_path / "in"]), read_study([tmp_path / "s.h5"])
    for name in ("gates", "unit", "durations_s", "suv_factors", "dose_bq", "patient_key"):
        np.testing.assert_array_equal(getattr(stored, name), getattr(direct, name))
    assert stored.dicom == direct.dicom
    assert stored.grid.matches(direct.grid, 0)


def test_files_that_cannot_be_read(tmp_path, authors_file, refusal):
    with h5py.File(tmp_path / "new.h5", "w") as file:
        file.attrs.update(format="mdpet-study", version=2)
    assert "Update mdpet" in refusal(tmp_path / "new.h5")
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("G1LD", (9000, 9000, 9000), "f4", chunks=True)
    assert "claims" in refusal(tmp_path / "huge.h5", spacing_mm=(2, 2, 2))
    with h5py.File(authors_file, "a") as file:
        del file["G2LD"]
    assert "lacks the dataset G2LD" in refusal(authors_file)
    authors_file.write_bytes(authors_file.read_bytes()[:-100])
    assert "cut off" in refusal(authors_file)
