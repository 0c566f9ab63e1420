import gzip
import json
import re

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mdpet_cli.formats.dicom.registration import write_registration
from mdpet_cli.formats.dicom.write import SeriesWriter
from mdpet_cli.formats.nifti import write_nifti
from mdpet_cli.formats.read import read_image, read_study
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.grid import AxialView, Grid
from mdpet_cli.imaging.images import Volume
from mdpet_cli.imaging.metrics import nmae
from mdpet_cli.imaging.warp import warp_volume

pytestmark = pytest.mark.filterwarnings("ignore:The value length:UserWarning")

SUV_OBJECTS = [
    f"suv_dro_{name}" for name in ("0_0", "1_0", "2_0", "2_1", "2_3", "2_4", "3_0", "3_1", "3_2", "3_4", "4_0")
]
REAL = {  # matrix, spacing, origin, maximum and sum, as the samples' notes give them
    "ge_discovery_st_wholebody": (
        (128, 128, 267),
        (4.6875, 4.6875, 3.27),
        (-297.656, -297.656, -881.3),
        273860.4,
        2.688854e9,
    ),
    "ge_discovery_st_cropped": ((30, 27, 48), (5.4688, 5.4688, 3.27), (2.734, 57.422, -629.02), 21.67575, 24193.16),
    "nema_iq_phantom": ((192, 192, 89), (2.0833, 2.0833, 2.78), (-198.958, -198.958, -122.32), 38127.43, 1.387902e9),
    "stir_osl_no_offset": ((60, 60, 31), (4.44114, 4.44114, 3.375), (-133.234, -133.234, 0), 0.2232055, 2500.396),
    "stir_ossps_with_offset": ((60, 60, 31), (4.44114, 4.44114, 3.375), (-133.234, -133.234, 0), 0.223327, 2509.276),
    "interfile33_torso_uint16": ((108, 70, 90), (3.9063, 3.9063, 4.4196), (-210.94, -136.72, 0), 3000, 4.372169e8),
}
_SUMS = {"2_0": (4, 204335), "2_1": (3.229, 164898.7), "2_3": (1.05, 53131.22), "2_4": (8000, 4.0867e8)}
_SUMS |= {"3_1": (21033, 1.074394e9), "3_4": (13952, 7.409508e8)}
REAL |= {
    name: ((256, 256, 20), (4, 4, 4), (0, 0, 0), *_SUMS.get(name[-3:], (14400, 7.35606e8))) for name in SUV_OBJECTS
}


def rewrite(study, folder):
    SeriesWriter(study).write(folder, [study.mean()], "average", "average")
    return sorted(folder.iterdir())


@pytest.fixture
def errors(program):
    """The errors that dciodvfy finds in a few of the files, and dcentvfy among all, without the values they quote."""

    def find(paths):
        text = program("dcentvfy", *paths) + "".join(
            program("dciodvfy", path) for path in paths[:: 1 + len(paths) // 3]
        )
        assert "PETImage" in text or "DeformableSpatialRegistration" in text, text
        return {re.sub(r" = <.*| - in file.*", "", line) for line in text.splitlines() if line.startswith("Error")}

    return find


@pytest.fixture
def assert_others_read(program, tmp_path):
    """dcm2niix and SimpleITK find the image in a folder, to 0.1% and 0.01 mm."""

    def check(folder, volume):
        program("dcm2niix", "-z", "n", "-b", "n", "-f", "converted", "-o", tmp_path, folder)
        wanted = AxialView.of(volume.grid)
        for source in (str(tmp_path / "converted.nii"), sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))):
            image = sitk.DICOMOrient(sitk.ReadImage(source), "LPS")
            expected = wanted.apply(volume.values)
            found = sitk.GetArrayFromImage(image)
            assert np.abs(found - expected).max() < 1e-4 * expected.max()
            assert found.sum(dtype=float) == pytest.approx(expected.sum(dtype=float), rel=1e-3)
            corners = [image.TransformIndexToPhysicalPoint([(n - 1) * end for n in image.GetSize()]) for end in (0, 1)]
            np.testing.assert_allclose(corners, wanted.grid(volume.grid).corners_mm[[0, -1]], atol=0.01)

    return check


@pytest.mark.parametrize("name", REAL)
def test_every_sample_reads_as_its_notes_say(sample, mdpet, name):
    matrix, spacing, origin, maximum, total = REAL[name]
    found = json.loads(mdpet("info", sample(name), "--json").stdout)
    assert found["matrix"] == list(matrix)
    assert found["spacing_mm"] == pytest.approx(spacing, abs=1e-4)
    assert found["origin_lps_mm"] == pytest.approx(origin, abs=1e-3)
    assert (found["gates"][0]["max"], found["gates"][0]["sum"]) == pytest.approx((maximum, total), rel=2e-6)


@pytest.mark.parametrize("name", SUV_OBJECTS)
def test_suv_reference_objects_before_and_after_our_writer(tmp_path, sample, errors, name):
    study = read_study([sample(name)])
    written = rewrite(study, tmp_path / "out")
    sources = sorted(sample(name).iterdir())
    half_step = float(pydicom.dcmread(sources[0]).RescaleSlope) * study.suv_factors.max() / 2
    for found in (study, read_study(written)):
        suv = (found.gates[0] * found.suv_factors[:, None, None])[study.gates[0] > 0]
        assert (suv.min(), np.median(suv), suv.max()) == pytest.approx((0.2, 1, 4), rel=0.01, abs=half_step)
    assert errors(written) <= errors(sources)


@pytest.mark.parametrize("name", ["ge_discovery_st_wholebody", "ge_discovery_st_cropped", "nema_iq_phantom"])
def test_real_series_written_again_pass_outside_checks(tmp_path, sample, errors, assert_others_read, name):
    study = read_study([sample(name)])
    assert errors(rewrite(study, tmp_path / "out")) <= errors(sorted(sample(name).iterdir()))
    assert_others_read(tmp_path / "out", study.volume(0))


@pytest.mark.parametrize("layout", ["series", "series_per_gate", "enhanced"])
def test_a_derived_series_is_valid_and_keeps_what_a_viewer_needs(
    tmp_path, gates, scanner, errors, assert_others_read, layout
):
    gates[:, 0] = 0
    images = getattr(scanner, layout)(gates)
    scanner.save(tmp_path / "in", [images] if layout == "enhanced" else images)
    study = read_study([tmp_path / "in"])
    written = rewrite(study, tmp_path / "out")
    assert not errors(written)
    assert_others_read(tmp_path / "out", study.mean())
    image, source = pydicom.dcmread(written[3]), scanner.slices()[0]
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "Units", "SeriesTime"):
        assert image.get(keyword) == source.get(keyword)
    assert image.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose == 350e6
    assert (image.ImageType, len(image.SourceImageSequence)) == (["DERIVED", "PRIMARY"], 3)
    assert read_study(written).suv_factor == pytest.approx(scanner.suv_factor)
    assert [path.read_bytes() for path in rewrite(study, tmp_path / "again")] == [path.read_bytes() for path in written]


def test_oblique_slices_negative_values_and_nan(tmp_path, gates, scanner, assert_others_read):
    cosines = Rotation.from_euler("xyz", [170, 12, 8], degrees=True).as_matrix()[:2].ravel().round(8).tolist()
    scanner.save(tmp_path / "in", scanner.series(gates[:1], scanner.slices(ImageOrientationPatient=cosines)))
    study = read_study([tmp_path / "in"])
    study.gates[0, :, 0, :2] = -300, np.nan
    rewrite(study, tmp_path / "out")
    assert_others_read(tmp_path / "out", Volume(np.nan_to_num(study.gates[0]), study.grid))


def test_dicom_from_nifti_joins_a_patient(tmp_path, gates, scanner, errors, assert_others_read):
    volume = Volume(gates[0], Grid(gates.shape[1:], np.diag([4.0, -5, -3, 1])[:, [2, 0, 1, 3]]), "Bq/ml")
    write_nifti(tmp_path / "a.nii", volume)
    patient = scanner.save(tmp_path / "ct", scanner.ct())[0]
    SeriesWriter(read_image(tmp_path / "a.nii"), patient).write(tmp_path / "out", [volume], "average", "average")
    assert not errors(written := sorted((tmp_path / "out").iterdir()))
    assert (pydicom.dcmread(written[0]).PatientName, read_study(written).suv_factor) == ("Müller^Zoe", None)
    assert_others_read(tmp_path / "out", volume)


def test_the_registration_object_moves_images_as_we_do(tmp_path, gates, scanner, errors):
    scanner.save(tmp_path / "in", scanner.series(gates))
    study = read_study([tmp_path / "in"])
    grid = study.grid.covering(6, 4)
    motion = MotionField(np.random.default_rng(0).normal(0, 1, (3, 3, *grid.shape)).astype(np.float32), grid, 1)
    write_registration(tmp_path / "reg.dcm", study, motion)
    assert not errors([tmp_path / "reg.dcm"])
    stored = (
        pydicom.dcmread(tmp_path / "reg.dcm").DeformableRegistrationSequence[2].DeformableRegistrationGridSequence[0]
    )
    field = sitk.GetImageFromArray(
        np.frombuffer(stored.VectorGridData, "<f4").reshape(*stored.GridDimensions[::-1], 3).astype(float)
    )
    field.SetOrigin(stored.ImagePositionPatient)
    field.SetSpacing(stored.GridResolution)
    write_nifti(tmp_path / "gate.nii", study.volume(2))
    by_itk = sitk.Resample(sitk.ReadImage(tmp_path / "gate.nii"), sitk.DisplacementFieldTransform(field))
    ours = warp_volume(study.volume(2), motion, 2, "linear").values
    np.testing.assert_allclose(sitk.GetArrayFromImage(by_itk)[1:-1], ours[1:-1], atol=1)


def test_correct_writes_valid_dicom_and_no_identifier_elsewhere(tmp_path, gates, scanner, mdpet, errors):
    large = np.kron(gates, np.ones((2, 2, 2)))
    scanner.save(tmp_path / "Zoe Müller", scanner.series(large))
    result = mdpet(
        "correct", tmp_path / "Zoe Müller", "-o", out := tmp_path / "MRN4711", "--aligned", "--dicom-fields", "--json"
    )
    assert result.returncode == 0, result.stderr
    assert not errors(sorted((out / "dicom").rglob("*.dcm")))
    for name in ("average", "denoised"):
        np.testing.assert_allclose(
            read_study([out / "dicom" / name]).gates, read_study([out / f"{name}.nii.gz"]).gates, atol=0.2
        )
    np.testing.assert_allclose(read_study([out / "dicom/aligned"]).gates, read_study([out / "aligned"]).gates, atol=0.2)
    texts = [
        result.stdout + result.stderr,
        *(gzip.decompress(path.read_bytes())[:352].decode("latin-1") for path in out.rglob("*.gz")),
    ]
    texts += [re.sub(r"base64,[^\"]*", "", (out / name).read_text()) for name in ("report.json", "report.html")]
    assert not re.search(r"Zoe|ller\b.Z|MRN4711|ACC0815|19610203|20240304|3680043", "".join(texts))


def test_a_real_gated_series_gives_the_same_result_in_both_layouts_and_as_nifti(tmp_path, sample, scanner, mdpet):
    folder = sample("ge_discovery_st_wholebody")
    slices = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda image: image.ImagePositionPatient[2])[140:172]
    static = read_study([folder]).gates[0]
    shifts_mm = np.array([-9, -6, -2, 0, -3, -7])
    gates = np.stack(
        [ndimage.shift(static[136:176, 24:104, 24:104], (mm / 3.27, 0, 0), order=1)[4:-4] for mm in shifts_mm]
    )
    scanner.save(tmp_path / "one", scanner.series(gates, slices))
    scanner.save(tmp_path / "each", scanner.series_per_gate(gates, slices))
    stored = read_study([tmp_path / "one"])
    np.testing.assert_allclose(stored.gates, gates, atol=gates.max() / 60000)
    nib.save(nib.Nifti1Image(stored.gates.T, np.diag([-1, -1, 1, 1]) @ stored.grid.affine), tmp_path / "4d.nii")
    results = []
    for name in ("one", "each", "4d.nii"):
        out = tmp_path / f"{name}-out"
        assert mdpet("correct", tmp_path / name, "-o", out, "--no-report").returncode == 0
        results.append(read_study([out / "denoised.nii.gz"]).gates)
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_allclose(results[0], results[2], atol=5e-3 * gates.max())  # NIfTI rounds the geometry
    assert nmae(results[0], results[2]) < 1e-3


def test_an_export_with_pet_and_mr_is_denoised_with_its_mri(tmp_path, gates, scanner, mdpet):
    large = np.kron(gates[:1], np.ones((3, 2, 2)))
    mr = scanner.series(large, number=9, Modality="MR", SOPClassUID=pydicom.uid.MRImageStorage, Units=None)
    scanner.save(export := tmp_path / "export", scanner.series(large) + mr)
    result = mdpet("denoise", export, "--mri", export, "--iterations", 2, "-o", tmp_path / "out", "--json")
    assert [entry.get("role") for entry in json.loads(result.stdout)["study"]["inputs"]] == [None, "mri"]
    denoised = read_study([tmp_path / "out/dicom/denoised"])
    assert (denoised.gates.shape, denoised.suv_factor) == (large.shape, pytest.approx(scanner.suv_factor))
