"""The fields as a Deformable Spatial Registration object."""

from __future__ import annotations

import hashlib
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid

from mdpet_cli import __version__
from mdpet_cli.formats.dicom.template import PATIENT_AND_STUDY, copy_of
from mdpet_cli.formats.dicom.write import (
    SERIES_OFFSETS,
    assign,
    decimals,
    derived_uid,
    new_item,
    orientation_of,
    reference_to,
    save,
)
from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.grid import AxialView
from mdpet_cli.imaging.images import GatedStudy

_FROM_THE_SERIES = "FrameOfReferenceUID PositionReferenceIndicator BodyPartExamined Laterality"


def write_registration(path: Path, study: GatedStudy, motion: MotionField) -> None:
    """One item per gate, on the motion's own grid: a point `x` of the reference lies at `x + D(x)` in that gate.

    All gates share a frame of reference, so each item names its gate by listing the images.
    """
    assert study.dicom
    source, view = pydicom.dcmread(io.BytesIO(study.dicom.header), force=True), AxialView.of(motion.grid)
    grid = view.grid(motion.grid)
    identity = derived_uid(study.inputs, hashlib.sha256(motion.vectors_mm.tobytes()).digest())
    dataset = copy_of(source, PATIENT_AND_STUDY + _FROM_THE_SERIES)
    frame = dataset.get("FrameOfReferenceUID") or derived_uid([entry["sha256"] for entry in study.inputs], "frame")
    items = []
    by_series: dict[str, dict[str, pydicom.Dataset]] = defaultdict(dict)
    for gate, vectors in zip(study.dicom.gates, motion.vectors_mm, strict=True):
        deformation = new_item(
            ImagePositionPatient=decimals(grid.affine[:3, 3]),
            ImageOrientationPatient=orientation_of(grid),
            GridDimensions=list(grid.shape[::-1]),
            GridResolution=list(grid.spacing_mm[::-1]),
            VectorGridData=np.moveaxis(view.apply(vectors), 0, -1).astype("<f4").tobytes(),
        )
        items.append(
            new_item(
                SourceFrameOfReferenceUID=frame,
                ReferencedImageSequence=[reference_to(gate, index) for index in range(len(gate["instances"]))],
                RegistrationTypeCodeSequence=[
                    new_item(
                        CodeValue="125024", CodingSchemeDesignator="DCM", CodeMeaning="Image Content-based Alignment"
                    )
                ],
                DeformableRegistrationGridSequence=[deformation],
            )
        )
        for instance in gate["instances"]:
            reference = new_item(ReferencedSOPClassUID=gate["sop_class"], ReferencedSOPInstanceUID=instance)
            by_series[gate["series"]][instance] = reference
    assign(
        dataset,
        SOPClassUID=uid.DeformableSpatialRegistrationStorage,
        SOPInstanceUID=f"{identity}.1",
        Modality="REG",
        FrameOfReferenceUID=frame,
        SeriesInstanceUID=identity,
        SeriesNumber=int(source.get("SeriesNumber") or 0) % 10**9 + SERIES_OFFSETS["registration"],
        SeriesDescription="mdpet breathing motion (research)",
        Manufacturer="mdpet",
        ManufacturerModelName="mdpet",
        DeviceSerialNumber="none",
        SoftwareVersions=__version__,
        ContentDate=source.get("ContentDate") or source.get("SeriesDate") or "19000101",
        ContentTime=source.get("ContentTime") or source.get("SeriesTime") or "000000",
        InstanceNumber=1,
        ContentLabel="BREATHING",
        ContentDescription=f"From gate {motion.reference_gate} into each gate, in the gates' order",
        ContentCreatorName=None,
        DeformableRegistrationSequence=items,
        ReferencedSeriesSequence=[
            new_item(SeriesInstanceUID=series, ReferencedInstanceSequence=list(instances.values()))
            for series, instances in by_series.items()
        ],
    )
    path.parent.mkdir(exist_ok=True)
    save(path, dataset)
