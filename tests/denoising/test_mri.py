import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mdpet_cli.denoising.mri import denoise_with_mri, paper, subject
from mdpet_cli.denoising.mri.alignment import rigid
from mdpet_cli.denoising.mri.default import denoise_guided
from mdpet_cli.denoising.mri.islands import find_islands
from mdpet_cli.denoising.mri.subject import Mri, Pet, covered_part
from mdpet_cli.errors import InputError
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.images import GatedStudy, Volume
from mdpet_cli.imaging.warp import resample
from mdpet_cli.simulation.head import simulate_head

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def head():
    return simulate_head(7, voxel_mm=3, counts=1e7, variation=0.05)


@pytest.fixture(scope="module")
def coarse(head):
    """A PET of 6 mm voxels and an MRI of 3 mm, for tests of anything but quality."""
    return resample(head.pet, head.pet.grid.halved()), resample(head.t1, head.pet.grid)


@pytest.fixture(scope="module")
def result(head):
    return run(head.pet, head.t1)


def run(pet, mri, **options):
    return denoise_with_mri(GatedStudy(pet.values[None], pet.grid, pet.unit), mri, device="cpu", **options)


def moved(volume, shift_mm, degrees=(0, 0, 0)):
    turn = Rotation.from_rotvec(np.array(degrees), degrees=True).as_matrix()
    motion = rigid(turn, np.array(shift_mm), volume.grid.corners_mm.mean(0))
    return replace(volume, grid=Grid(volume.grid.shape, motion @ volume.grid.affine))


def sagittal(volume):
    """The same image, stored with its axes in another order and one of them reversed."""
    affine = volume.grid.affine[:, [1, 2, 0, 3]] * [1, -1, 1, 1]
    affine[:3, 3] = volume.grid.to_world(np.array([volume.grid.shape[0] - 1, 0, 0]))
    values = volume.values[::-1].transpose(2, 0, 1)
    return Volume(values, Grid(values.shape, affine), volume.unit)


def best_gaussian(head):
    return max((ndimage.gaussian_filter(head.pet.values, sigma) for sigma in np.arange(0.4, 1.5, 0.1)), key=head.psnr)


def test_the_default_beats_the_best_gaussian_and_keeps_the_total(head, result):
    score = head.score(result.denoised.values)
    assert score.psnr > head.psnr(best_gaussian(head)) + 3
    assert abs(score.bias) < 0.01
    assert result.denoised.unit == "Bq/ml"
    assert json.loads(json.dumps(result.model))["mri_shift_mm"] < 0.5


def test_lesions_of_the_pet_alone_stay_and_those_of_the_mri_alone_are_not_painted_in(head, result):
    score = head.score(result.denoised.values)
    assert score.contrast_kept == pytest.approx(head.score(head.pet.values).contrast_kept, abs=0.1)
    assert np.abs(score.false_change).max() < 0.1
    listed = np.array([spot["lps_mm"] for spot in result.model["spots"]])
    for centre in ndimage.center_of_mass(head.brain, head.lesions, [1, 2, 3]):
        assert np.linalg.norm(listed - head.pet.grid.to_world(np.array(centre)), axis=1).min() < 5


def test_a_displaced_sagittal_mri_in_other_units_is_aligned(head, result):
    mri = moved(replace(head.t1, values=900 * head.t1.values), (3, -4, 0), (2, -1, 2))
    again = run(head.pet, sagittal(mri))
    assert head.psnr(again.denoised.values) > head.psnr(result.denoised.values) - 0.3
    assert again.model["mri_shift_mm"] == pytest.approx(5, abs=0.4)
    assert again.model["mri_turn_degrees"] == pytest.approx(3, abs=0.5)


def test_an_mri_from_another_scanner_is_found(coarse):
    pet, mri = coarse
    found = np.array(run(pet, moved(mri, (20, -150, 600), (12, 0, 4)), iterations=400).model["mri_to_pet_lps"])
    corners = moved(mri, (20, -150, 600), (12, 0, 4)).grid.corners_mm @ found[:3, :3].T + found[:3, 3]
    assert np.linalg.norm(corners - mri.grid.corners_mm, axis=1).mean() < 3


def test_the_wrong_persons_mri_costs_sharpness_but_not_uptake(head):
    score = head.score(run(head.pet, simulate_head(8, voxel_mm=3).t1).denoised.values)
    assert score.psnr > head.psnr(head.pet.values)
    assert abs(score.bias) < 0.02
    assert min(score.contrast_kept) > 0.6


def test_units_orientation_and_missing_voxels_carry_through(coarse):
    pet, mri = coarse
    values = pet.values.copy()
    values[:3], values[:, :6] = np.nan, 0
    before = values.copy()
    plain = run(replace(pet, values=values), mri, iterations=40).denoised
    other = run(sagittal(replace(pet, values=values / 1024)), mri, iterations=40).denoised
    np.testing.assert_array_equal(values, before)
    np.testing.assert_array_equal(np.isnan(plain.values), np.isnan(values))
    assert not plain.values[3:, :6].any()
    np.testing.assert_allclose(other.values * 1024, sagittal(plain).values, atol=0.02 * np.nanmax(values))


@pytest.mark.parametrize("method", ["default", "paper"])
def test_the_seed_alone_decides_the_result(coarse, method):
    state, shares = torch.get_rng_state(), []
    first = run(*coarse, method=method, iterations=8, progress=lambda step, done: shares.append(done))
    same, other = (run(*coarse, method=method, iterations=8, seed=seed) for seed in (0, 1))
    np.testing.assert_array_equal(first.denoised.values, same.denoised.values)
    assert not np.array_equal(first.denoised.values, other.denoised.values)
    assert torch.equal(state, torch.get_rng_state())
    assert first.model["iterations"] == 8
    assert shares == sorted(shares) and shares[-1] == 1


def test_islands_are_balls_even_on_the_cortex_and_not_sheets_or_tubes():
    z, y, x = np.indices((40, 40, 40)) * 2.0
    dark = (np.abs(z - 20) < 3) | (np.hypot(z - 55, y - 20) < 4) | (np.hypot(np.hypot(z - 28.5, y - 41), x - 30) < 6)
    image = ndimage.gaussian_filter(np.where(dark, 0.6, 0.9), 0.5)
    (island,) = find_islands(torch.tensor(image).float(), Grid.axial((40, 40, 40), (2, 2, 2)))
    assert island.centre_mm == pytest.approx([28.5, 41, 30], abs=1)
    assert island.radius_mm == pytest.approx(6, abs=0.7)


def test_the_similarity_is_the_textbook_ssim():
    a = ndimage.gaussian_filter(np.random.default_rng(0).random((40, 40, 40)), 1)
    b = a**2 + 0.1 * np.random.default_rng(1).random(a.shape)
    expected = []
    for sigma in 0.5, 1, 2, 4:
        weights = np.exp(-((np.indices(a.shape) - 20) ** 2).sum(0) / (2 * sigma**2)).ravel()
        m, n = np.average([a.ravel(), b.ravel()], 1, weights)
        (v, c), (_, w) = np.cov(a.ravel(), b.ravel(), aweights=weights, ddof=0)
        expected.append((2 * m * n + 1e-4) * (2 * c + 9e-4) / (m * m + n * n + 1e-4) / (v + w + 9e-4))
    similarity = paper.similarity_to(torch.tensor(a).float(), Grid.axial(a.shape, (2, 2, 2)))
    assert float(similarity(torch.tensor(b).float())[20, 20, 20]) == pytest.approx(np.mean(expected), abs=1e-3)


def test_the_papers_loss_pulls_toward_the_mri(coarse):
    pet, mri = Pet.of(coarse[0], CPU), Mri.of(coarse[1], CPU)
    similarity = paper.similarity_to(mri.on(pet.grid), pet.grid)

    def fitted(weight):
        return next(x for step, x in enumerate(paper.fit_unet(pet, mri, pet.body, weight, 0)) if step == 50)

    plain, pulled = fitted(0), fitted(paper.SSIM_WEIGHT)
    assert similarity(pulled / 4)[pet.body].mean() > similarity(plain / 4)[pet.body].mean()
    assert (plain - pet.values)[pet.body].std() < 0.6 * pet.values[pet.body].std()


@pytest.mark.parametrize("sign", [1, -1])
def test_cnr_stopping_keeps_the_clearest_step_for_hot_and_cold_regions(coarse, sign):
    pet = Pet.of(coarse[0], CPU)
    roi = pet.body & (sign * (pet.values - 1) > 0.5)
    noise = torch.rand(pet.grid.shape, generator=torch.Generator().manual_seed(0))
    images = [noise + sign * contrast * roi for contrast in (-9, 1, 3, 2)]
    step, image = paper.highest_cnr(images, pet, roi, pet.body & ~roi)
    assert step == 3 and image is images[2]


def test_cnr_stop_takes_masks_on_another_grid(head, coarse):
    t1 = resample(head.t1, head.pet.grid).values
    roi, background = (Volume((head.brain & part).astype("f4"), head.pet.grid) for part in (t1 < 0.7, t1 > 0.97))
    background = replace(background, values=ndimage.binary_erosion(background.values, iterations=2).astype("f4"))
    facts = run(*coarse, method="cnr-stop", roi=roi, background=sagittal(background), iterations=30).model
    assert 1 <= facts["iteration_kept"] <= facts["iterations"] == 30


def test_bad_input_is_refused_with_its_cause(coarse, monkeypatch):
    pet, mri = coarse
    top = (slice(26, None), slice(None), slice(None))
    everything, nothing = replace(pet, values=np.ones_like(pet.values)), replace(pet, values=0 * pet.values)
    for message, images, options in [
        ("does not cover", (pet, Volume(mri.values[top], mri.grid.crop(top))), {}),
        ("does not cover", (pet, replace(mri, values=mri.values * (np.arange(mri.grid.shape[2]) < 22))), {}),
        ("no position", (pet, replace(mri, values=np.random.default_rng(0).random(mri.grid.shape, "f4"))), {}),
        ("MRI is blank", (pet, replace(mri, values=np.ones_like(mri.values))), {}),
        ("3D T1", (pet, Volume(mri.values[:1], mri.grid.crop((slice(1), *top[1:])))), {}),
        ("no uptake", (nothing, mri), {}),
        ("needs 12", (Volume(pet.values[8:12], pet.grid.crop((slice(8, 12), *top[1:]))), mri), {}),
        ("not known", coarse, {"method": "best"}),
        ("too few", coarse, {"iterations": 0}),
        ("needs two masks", coarse, {"method": "cnr-stop", "roi": everything}),
        ("only for --method cnr-stop", coarse, {"roi": everything}),
        ("overlap", coarse, {"method": "cnr-stop", "roi": everything, "background": everything}),
        ("--background mask", coarse, {"method": "cnr-stop", "roi": everything, "background": nothing}),
        ("--roi mask", coarse, {"method": "cnr-stop", "roi": moved(everything, (0, 0, 400)), "background": nothing}),
    ]:
        with pytest.raises(InputError, match=message):
            run(*images, **options)
    monkeypatch.setattr(subject, "MAX_VOXELS", 1000)
    with pytest.raises(InputError, match="Crop it"):
        run(pet, mri)


def test_the_command_writes_an_image_that_itk_places_like_the_input(mdpet, coarse, tmp_path):
    import SimpleITK as sitk

    from mdpet_cli.formats.nifti import write_nifti

    pet, t1, out = tmp_path / "pet.nii.gz", tmp_path / "t1.nii.gz", tmp_path / "out"
    write_nifti(pet, coarse[0])
    write_nifti(t1, sagittal(coarse[1]))
    done = mdpet("denoise", pet, "--mri", t1, "-o", out, "--iterations", 100, "--seed", 3, "--device", "cpu")
    assert done.returncode == 0, done.stderr
    given, written = sitk.ReadImage(pet), sitk.ReadImage(out / "denoised.nii.gz")
    assert written.IsSameImageGeometryAs(given)
    assert sitk.GetArrayFromImage(written).sum() == pytest.approx(coarse[0].values.sum(), rel=0.01)
    assert json.loads((out / "report.json").read_text())["model"]["seed"] == 3


def write_series(folder, volume, modality):
    import pydicom

    folder.mkdir()
    series, slope = pydicom.uid.generate_uid(), float(volume.values.max()) / 30000
    for k, pixels in enumerate(volume.values):
        image = pydicom.Dataset()
        image.SOPClassUID = {"PT": pydicom.uid.PositronEmissionTomographyImageStorage}.get(
            modality, pydicom.uid.MRImageStorage
        )
        image.Modality, image.PatientID, image.Units = modality, "phantom", "BQML"
        image.StudyInstanceUID, image.FrameOfReferenceUID, image.SeriesInstanceUID = "1.2.3", "1.2.4", series
        image.ImagePositionPatient = volume.grid.to_world(np.array([k, 0, 0])).round(3).tolist()
        image.ImageOrientationPatient = (volume.grid.affine[:3, :2].T / volume.grid.spacing_mm[1]).ravel().tolist()
        image.PixelSpacing, image.RescaleSlope, image.RescaleIntercept = (
            [*volume.grid.spacing_mm[1:]],
            f"{slope:.8g}",
            0,
        )
        image.set_pixel_data(np.round(pixels / slope).astype(np.uint16), "MONOCHROME2", 16)
        image.save_as(folder / f"{k}.dcm", enforce_file_format=True)


def test_dicom_in_gives_dicom_out(mdpet, coarse, tmp_path):
    import pydicom

    write_series(tmp_path / "pet", coarse[0], "PT")
    write_series(tmp_path / "t1", sagittal(coarse[1]), "MR")
    done = mdpet("denoise", tmp_path / "pet", "--mri", tmp_path / "t1", "-o", tmp_path / "out", "--iterations", 100)
    assert done.returncode == 0, done.stderr
    slices = [pydicom.dcmread(path) for path in (tmp_path / "out").rglob("*.dcm")]
    assert len(slices) == coarse[0].grid.shape[0]
    total = sum(image.pixel_array.sum() * float(image.RescaleSlope) for image in slices)
    assert total == pytest.approx(coarse[0].values.sum(), rel=0.01)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_agrees_with_the_cpu(head):
    scores = []
    for device in CPU, torch.device("cuda"):
        pet, mri = Pet.of(head.pet, device), Mri.of(head.t1, device)
        mask, _ = covered_part(pet, mri)
        pet.region(head.pet, "--roi")
        unet = next(x for step, x in enumerate(paper.fit_unet(pet, mri, mask, paper.SSIM_WEIGHT, 0)) if step == 20)
        scores.append([head.psnr(pet.restore(x, mask).values) for x in (denoise_guided(pet, mri, mask).image, unet)])
    assert scores[1] == pytest.approx(scores[0], abs=0.7)
