import numpy as np
import pytest

from mdpet_cli.imaging.suv import decay_to_frame_mean_s, normalising_mass_kg


def test_the_activity_at_that_time_is_the_frames_mean():
    mean = np.mean(0.5 ** (np.linspace(0, 600, 100001) / 122))
    assert 0.5 ** (decay_to_frame_mean_s(600, 122) / 122) == pytest.approx(mean, rel=1e-4)


def test_what_cannot_be_known_is_not_guessed():
    assert normalising_mass_kg("LBMJANMA", 70, 175, "") is None
    assert normalising_mass_kg("OTHER", 70, 175, "F") is None
    assert normalising_mass_kg("BSA", 70, 175, "") == pytest.approx(18.48, abs=0.01)
