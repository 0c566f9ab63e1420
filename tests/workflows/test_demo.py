import json

from PIL import Image


def test_the_demo_corrects_its_study_and_draws_it(mdpet, tmp_path):
    done = mdpet("demo", "-o", tmp_path / "demo", "--json")
    assert done.returncode == 0
    scores = json.loads(done.stdout)["scores"]
    before, after = scores["All gates, uncorrected"], scores["Corrected and denoised"]
    assert after["psnr_db"] > before["psnr_db"] + 5
    assert abs(after["lesion_recovery"] - 1) < abs(before["lesion_recovery"] - 1) / 2
    assert Image.open(tmp_path / "demo" / "demo.png").width > 1000
    assert len(list((tmp_path / "demo" / "result" / "fields").iterdir())) == 6
