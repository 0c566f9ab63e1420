"""The classical peer: pairwise B-spline registration by elastix, tuned for low-count gates. Needs the `peers` group."""

import tempfile

import itk
import numpy as np
from scipy import ndimage

from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.images import GatedStudy


def parameters() -> "itk.ParameterObject":
    """The first call also loads the library, which takes seconds: make it before starting a clock."""
    settings = itk.ParameterObject.New()
    bspline = dict(settings.GetDefaultParameterMap("bspline", 2, 48.0))
    bspline |= {
        "Metric": ["AdvancedNormalizedCorrelation", "TransformBendingEnergyPenalty"],
        "Metric1Weight": ["100"],
        "MaximumNumberOfIterations": ["200"],
        "NumberOfSpatialSamples": ["4096"],
        "WriteResultImage": ["false"],
    }
    settings.AddParameterMap(bspline)
    return settings


def register(study: GatedStudy, reference_gate: int) -> MotionField:
    """Register the square root of each gate, smoothed by a Gaussian of 4 mm, to that of the reference."""
    spacing = np.array(study.grid.spacing_mm)
    images = [itk.image_from_array(np.sqrt(np.abs(ndimage.gaussian_filter(g, 4 / spacing)))) for g in study.gates]
    for image in images:
        image.SetSpacing(spacing[::-1].tolist())
    fixed, vectors = images[reference_gate - 1], np.zeros((study.n_gates, 3, *study.grid.shape), np.float32)
    directions = (study.grid.affine[:3, :3] / spacing[::-1]).astype(np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        for index, moving in enumerate(images):
            if moving is not fixed:
                transform = itk.elastix_registration_method(fixed, moving, parameter_object=parameters())[1]
                field = itk.transformix_deformation_field(fixed, transform, output_directory=scratch)
                vectors[index] = np.moveaxis(itk.array_from_image(field) @ directions.T, -1, 0)
    return MotionField(vectors, study.grid, reference_gate)
