import copy
import random
import shutil
import subprocess
import tarfile

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.read import read_study


@pytest.fixture(scope="session")
def sample(outside_data, tmp_path_factory):
    """Unpacks one of the real images, and gives its folder."""
    root = tmp_path_factory.mktemp("samples")

    def unpack(name):
        if not (root / name).exists():
            with tarfile.open(outside_data / "data" / "images" / f"{name}.tar.gz") as archive:
                archive.extractall(root, filter="data")
        return root / name

    return unpack


@pytest.fixture
def gates():
    """Three gates of a noisy block in air, with a different size along each axis."""
    values = np.zeros((3, 8, 12, 10), np.float32)
    values[:, :, 2:10, 2:8] = np.random.default_rng(0).uniform(4000, 6000, (3, 8, 8, 6))
    return values


@pytest.fixture
def refusal():
    """The message with which reading fails."""

    def read(*paths, **options):
        with pytest.raises(InputError) as error:
            read_study(paths, ReadOptions(**options))
        return str(error.value)

    return read


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


class Scanner:
    """Exports DICOM with pydicom alone, so that the reader is not tested against our own writer."""

    item = staticmethod(item)
    suv_factor = 70e3 / 350e6 * 2 ** (3600 / 6586.2)

    def slices(self, n_slices=8, **attributes):
        """Headers of a static series, from the feet up."""
        nuclide = item(CodeValue="77004003", CodingSchemeDesignator="SCT", CodeMeaning="^18^Fluorine")
        tracer = item(RadiopharmaceuticalStartTime="093000", RadionuclideTotalDose=350e6, RadionuclideHalfLife=6586.2)
        tracer.RadionuclideCodeSequence = [nuclide]
        header = item(
            SpecificCharacterSet="ISO_IR 100",
            SOPClassUID=uid.PositronEmissionTomographyImageStorage,
            Modality="PT",
            Manufacturer="Maker",
            PatientName="Müller^Zoe",
            PatientID="MRN4711",
            PatientBirthDate="19610203",
            PatientSex="F",
            PatientWeight=70,
            AccessionNumber="ACC0815",
            StudyInstanceUID="1.2.826.0.1.3680043.8.498.11",
            FrameOfReferenceUID="1.2.826.0.1.3680043.8.498.12",
            StudyDate="20240304",
            StudyTime="102000",
            SeriesDate="20240304",
            SeriesTime="103000",
            AcquisitionDate="20240304",
            AcquisitionTime="103000",
            SeriesDescription="PET Zoe",
            SeriesType=["STATIC", "IMAGE"],
            BodyPartExamined="CHEST",
            Units="BQML",
            CountsSource="EMISSION",
            CorrectedImage=["DECY", "ATTN"],
            DecayCorrection="START",
            DecayFactor=1.01,
            FrameReferenceTime=0,
            ActualFrameDuration=60000,
            RadiopharmaceuticalInformationSequence=[tracer],
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[5, 4],
            SliceThickness=7,
        )
        header.update(attributes)
        slices = [copy.deepcopy(header) for _ in range(n_slices)]
        normal = np.cross(*np.reshape(header.ImageOrientationPatient, (2, 3)))
        for index, image in enumerate(slices):
            image.ImagePositionPatient = [f"{x:.6f}" for x in np.array([-20, -30, 100]) + 3 * index * normal]
        return slices

    def series(self, gates, slices=None, number=3, **attributes):
        """One series of all `gates`, which is gated if there are several."""
        slices, images, series_uid = slices or self.slices(gates.shape[1]), [], uid.generate_uid()
        for slot, gate in enumerate(gates):
            for header, values in zip(slices, gate, strict=True):
                image = copy.deepcopy(header)
                image.RescaleSlope, image.RescaleIntercept = f"{max(values.max(), 1) / 32000:.6g}", 0
                stored = np.rint(values / float(image.RescaleSlope)).astype("<i2")
                image.set_pixel_data(stored, "MONOCHROME2", 16)
                image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
                image.SeriesInstanceUID, image.SeriesNumber = series_uid, number
                image.NumberOfSlices, image.ImageIndex = len(slices), len(images) + 1
                image.InstanceNumber = len(images) + 1
                if len(gates) > 1:
                    image.SeriesType, image.TriggerTime, image.FrameTime = ["GATED", "IMAGE"], 128 * slot, 128
                    image.NumberOfRRIntervals, image.NumberOfTimeSlots, image.BeatRejectionFlag = 1, len(gates), "N"
                image.update(attributes)
                images.append(image)
        return images

    def series_per_gate(self, gates, slices=None, description="Resp gate {}"):
        return [
            image
            for n, gate in enumerate(gates, 1)
            for image in self.series(gate[None], slices, 100 - n, SeriesDescription=description.format(n))
        ]

    def enhanced(self, gates):
        """All gates in one Enhanced PET file, with the frames shuffled."""
        frames = self.series(gates)
        random.Random(2).shuffle(frames)
        image = copy.deepcopy(frames[0])
        moved = "Units SeriesType CorrectedImage DecayCorrection DecayFactor FrameReferenceTime ActualFrameDuration"
        moved += (
            " ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleSlope RescaleIntercept"
        )
        for (
            keyword
        ) in f"{moved} ImageIndex NumberOfSlices TriggerTime FrameTime AcquisitionDate AcquisitionTime".split():
            del image[keyword]
        image.set_pixel_data(np.stack([frame.pixel_array for frame in frames]), "MONOCHROME2", 16)
        image.update({"SOPClassUID": uid.EnhancedPETImageStorage, "SeriesTime": "113000"})
        image.update(
            {"AttenuationCorrected": "YES", "DecayCorrected": "YES", "DecayCorrectionDateTime": "20240304103000"}
        )
        tracer = image.RadiopharmaceuticalInformationSequence[0]
        tracer.RadionuclideTotalDose, tracer.RadiopharmaceuticalStartDateTime = 350, "20240304093000"
        del tracer.RadiopharmaceuticalStartTime
        image.SharedFunctionalGroupsSequence = [
            item(
                PixelMeasuresSequence=[item(PixelSpacing=[5, 4], SliceThickness=3)],
                PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
                PETFrameCorrectionFactorsSequence=[item(DecayFactor=1.01)],
            )
        ]
        unit = item(CodeValue="Bq/ml", CodingSchemeDesignator="UCUM", CodeMeaning="Becquerels/milliliter")
        image.PerFrameFunctionalGroupsSequence = [
            item(
                PlanePositionSequence=[item(ImagePositionPatient=frame.ImagePositionPatient)],
                FrameContentSequence=[item(FrameAcquisitionDateTime="20240304103100", FrameAcquisitionDuration=6e4)],
                RespiratorySynchronizationSequence=[item(NominalRespiratoryTriggerDelayTime=float(frame.TriggerTime))],
                PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=0, RescaleType="US")],
                RealWorldValueMappingSequence=[
                    item(RealWorldValueSlope=float(frame.RescaleSlope), MeasurementUnitsCodeSequence=[unit])
                ],
            )
            for frame in frames
        ]
        return image

    def ct(self):
        values = np.full((1, 4, 6, 6), 1000.0)
        return self.series(values, number=2, Modality="CT", SOPClassUID=uid.CTImageStorage, Units=None)

    def save(self, folder, images):
        """Shuffled, with meaningless names and no extension, in nested folders. Gives the paths in order."""
        paths = []
        for image, name in zip(images, random.Random(1).sample(range(10**6), len(images)), strict=True):
            paths.append(folder / f"d{name % 3}" / "images" / f"{name:08X}")
            paths[-1].parent.mkdir(parents=True, exist_ok=True)
            image.ensure_file_meta()
            if "TransferSyntaxUID" not in image.file_meta:
                image.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
            pydicom.dcmwrite(paths[-1], image, enforce_file_format=True)
        return paths


@pytest.fixture(scope="session")
def scanner():
    return Scanner()


@pytest.fixture(scope="session")
def program():
    """Runs an outside program and gives all that it printed. A missing program fails the test."""

    def run(name, *arguments):
        assert shutil.which(name), f"{name} is not installed: apt-get install dicom3tools dcm2niix dcmtk"
        result = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, errors="replace")
        return result.stdout + result.stderr

    return run
