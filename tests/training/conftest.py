import json

import numpy as np
import pytest
from scipy import ndimage

from mdpet_cli.formats.hdf5 import write_study
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy


def blobs(seed, shape=(18, 20, 22), spacing_mm=(4.0, 4.0, 4.0), shifts=(-1.5, 0, -1), patient=None):
    """A mottled body that moves along its axis by `shifts` voxels."""
    rng = np.random.default_rng(seed)
    body = np.exp(ndimage.gaussian_filter(rng.standard_normal(shape), 2) * 9)
    high = np.stack([ndimage.shift(body, (shift, 0, 0), mode="nearest") for shift in shifts]).astype(np.float32)
    low = (high * (1 + 0.2 * rng.standard_normal(high.shape))).astype(np.float32)
    return GatedStudy(low, Grid.axial(shape, spacing_mm), high_dose=high, patient_key=patient or f"patient-{seed}")


@pytest.fixture(scope="session")
def make_study():
    return blobs


@pytest.fixture(scope="session")
def study_files(tmp_path_factory):
    """Five studies of four patients, which differ in matrix, voxel size and number of gates."""
    folder = tmp_path_factory.mktemp("studies")
    studies = [
        blobs(0),
        blobs(1, shape=(21, 25, 25), spacing_mm=(3.0, 3.5, 3.5)),
        blobs(2, shifts=(-1.5, 0, -0.5, -1)),
        blobs(3, shape=(12, 20, 20)),
        blobs(4, patient="patient-0"),
    ]
    for number, study in enumerate(studies):
        write_study(folder / f"jane-doe-{number}.h5", study)
    return sorted(folder.iterdir())


@pytest.fixture
def recipe(tmp_path):
    """Write a tiny recipe: `recipe("paper", {"part": "motion"}, lstm=False)`."""

    def write(model, *stages, **settings):
        def table(values):
            return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items() if value is not None)

        small = {"steps": 2, "learning_rate": 1e-3, "shape": [16, 16, 16], "warmup_steps": 0, "optimizer": "adam"}
        path = tmp_path / f"recipe-{len(list(tmp_path.glob('recipe-*')))}.toml"
        head = table({"model": model, "reference_gate": 2} | settings)
        path.write_text(head + "".join(f"[[stages]]\n{table(small | stage)}" for stage in stages))
        return path

    return write
