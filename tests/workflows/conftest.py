from types import SimpleNamespace

import numpy as np
import pytest

from mdpet_cli.formats.nifti import write_field, write_nifti
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy, Volume


@pytest.fixture(scope="session")
def sliding(tmp_path_factory):
    """Four noisy gates of a cylinder with a liver and a lesion that slide by known distances, also as files."""
    grid, shifts_mm = Grid.axial((40, 28, 32), (4, 5, 4.5)), np.array([0, -4, -12, -8])
    position = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    lesion_mm, folder = np.array([99.0, 70, 108]), tmp_path_factory.mktemp("sliding")

    def ball(centre, radius, shift):
        distance = np.linalg.norm(position - centre - [0, 0, shift], axis=-1)
        return 1 / (1 + np.exp((distance - radius) / 2))

    body = np.hypot(position[..., 0] - 70, position[..., 1] - 68) < 60
    clean = np.stack(
        [body * (1000 + 2000 * ball([55, 68, 64], 38, s) + 12000 * ball(lesion_mm, 9, s)) for s in shifts_mm]
    )
    gates = (np.random.default_rng(0).poisson(clean / 30) * 30).astype(np.float32)
    vectors = np.zeros((4, 3, *grid.shape), np.float32)
    vectors[:, 2] = shifts_mm[:, None, None, None]
    (folder / "fields").mkdir()
    paths = [folder / f"gate{number}.nii.gz" for number in range(1, 5)]
    for index, path in enumerate(paths):
        write_nifti(path, Volume(gates[index], grid, "Bq/ml"))
        write_field(folder / "fields" / f"gate-0{index + 1}.nii.gz", vectors[index], grid)
    return SimpleNamespace(
        study=GatedStudy(gates, grid, "Bq/ml"),
        motion=MotionField(vectors, grid, 1),
        clean=clean.astype(np.float32),
        lesion_mm=lesion_mm,
        paths=paths,
        folder=folder,
    )
