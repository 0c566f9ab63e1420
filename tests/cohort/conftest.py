import nibabel
import numpy as np
import pytest


@pytest.fixture
def cohort(tmp_path):
    """Writes `count` tiny studies of three gates as p01, p02... and gives the list that names them."""

    def write(count):
        for number in range(1, count + 1):
            (folder := tmp_path / f"p{number:02}").mkdir()
            for gate in (1, 2, 3):
                values = np.zeros((16, 16, 16), np.float32)
                values[3:13, 3:13] = np.random.default_rng([number, gate]).poisson(50, (10, 10, 16))
                values[7:9, 7:9, 5 + gate : 7 + gate] += 300
                nibabel.save(nibabel.Nifti1Image(values, np.diag([4, 4, 4, 1])), folder / f"gate-{gate}.nii")
        (tmp_path / "list.csv").write_text("\n".join(["input", *(f"p{n:02}" for n in range(1, count + 1))]))
        return tmp_path / "list.csv"

    return write
