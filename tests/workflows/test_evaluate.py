import csv
import json

import numpy as np
import pytest

from mdpet_cli.formats.nifti import write_nifti
from mdpet_cli.imaging.grid import AxialView, Grid
from mdpet_cli.imaging.images import Volume

GRID = Grid.axial((16, 18, 20), (3, 3, 3))


@pytest.fixture
def save(tmp_path):
    def write(name, values, grid=GRID, unit="Bq/ml", **facts):
        write_nifti(
            tmp_path / name, Volume(np.broadcast_to(values, grid.shape).astype(np.float32), grid, unit), **facts
        )
        return tmp_path / name

    return write


def test_scores_and_suv_as_table_json_and_csv(tmp_path, save, mdpet):
    labels = np.zeros(GRID.shape)
    labels[3:11, 3:11, 3:11], labels[13, 13, 13] = 2, 5
    view = AxialView((2, 0, 1), (True, False, False))
    image = save("Zoe.nii", view.apply(45 + 45 * (labels == 2)), view.grid(GRID), suv_factor=0.02)
    reference = save("reference.nii", 1000 + 1000 * (labels == 2), suv_factor=0.001)
    arguments = ("evaluate", image, reference, "--reference", reference, "--mask", save("mask.nii", labels, unit=""))
    result = json.loads(text := mdpet(*arguments, "--json", "--csv", tmp_path / "a.csv").stdout)
    low, same = result["images"]
    assert (result["unit"], low["nmae"], same["psnr"], same["ssim"]) == ("SUVbw", pytest.approx(0.1), None, 1)
    expected = {"label": 2, "volume_ml": 13.824, "sd": 0, "recovery": 0.9} | dict.fromkeys(
        ("mean", "min", "median", "max", "peak"), 1.8
    )
    assert low["regions"][0] == pytest.approx(expected)
    rows = list(csv.DictReader((table := (tmp_path / "a.csv").read_text()).splitlines()))
    assert [(row["image"], row["label"]) for row in rows] == [("1", "2"), ("1", "5"), ("2", "2"), ("2", "5")]
    assert "Zoe" not in text + table
    assert "Zoe.nii" in mdpet(*arguments).stdout


def test_other_grids_are_resampled_only_on_request(save, mdpet):
    arguments = ("evaluate", save("a.nii", 2, Grid.axial((5, 9, 10), (6, 6, 6))), "--reference", save("b.nii", 1))
    assert "--resample" in mdpet(*arguments).stderr
    assert json.loads(mdpet(*arguments, "--resample", "--json").stdout)["images"][0]["rmse"] == pytest.approx(1)


def test_refusals(save, mdpet):
    image = save("a.nii", 1.5)
    assert "different units" in mdpet("evaluate", image, "--reference", save("b.nii", 1, unit="SUVbw")).stderr
    assert "no positive voxel" in mdpet("evaluate", image, "--reference", save("c.nii", 0)).stderr
    assert "is not a mask" in mdpet("evaluate", image, "--mask", image).stderr
    assert "marks no voxel" in mdpet("evaluate", image, "--mask", save("d.nii", 0)).stderr
    assert "Give --reference" in mdpet("evaluate", image).stderr
