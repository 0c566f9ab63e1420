"""The rigid motion, as a 4 x 4 matrix on LPS millimetres, that brings the MRI onto the PET."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from mdpet_cli.denoising.mri.subject import Mri, Pet, blur_mm
from mdpet_cli.errors import InputError
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.sampling import regrid

_LEVELS_MM = 8.0, 4.0
_SAME_PLACE_MM = 25.0
_MIN_INFORMATION = 0.05
"""In nats. A head's own MRI reaches several times this."""


def find_motion(pet: Pet, mri: Mri) -> np.ndarray:
    """Maximise mutual information, from the headers' positions and, if those lie apart, from the centres of mass."""
    import SimpleITK as sitk

    def image(values: Tensor, grid: Grid, spacing_mm: float) -> sitk.Image:
        """Resampled to an axial grid of cubic voxels."""
        target = grid.covering(spacing_mm)
        made = sitk.GetImageFromArray(regrid(values, grid, target).cpu().numpy())
        made.SetSpacing([spacing_mm] * 3)
        made.SetOrigin(target.affine[:3, 3].tolist())
        return made

    def search(transform: sitk.Euler3DTransform, spacing_mm: float) -> float:
        uptake = blur_mm(pet.values, 0.6 * spacing_mm, pet.grid).clamp_min(0).sqrt()
        anatomy = blur_mm(coarse.values, 0.4 * spacing_mm, coarse.grid)
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricFixedMask(image(pet.body.float(), pet.grid, spacing_mm) > 0.5)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(spacing_mm / 2, spacing_mm / 100, 100, 0.6, 1e-9)
        method.SetOptimizerScales([60.0**2] * 3 + [1.0] * 3)  # a radian moves the cortex by about 60 mm
        method.SetInitialTransform(transform, inPlace=True)
        method.SetNumberOfWorkUnits(1)  # sums in a fixed order, so that runs repeat exactly
        try:
            method.Execute(image(uptake, pet.grid, spacing_mm), image(anatomy, coarse.grid, spacing_mm / 2))
        except RuntimeError:  # the images do not overlap from here
            return np.inf
        return method.GetMetricValue()

    coarse = mri.coarser(2.0)
    centre = centre_of_mass(pet.values, pet.grid)
    apart = centre_of_mass(coarse.values, coarse.grid) - centre
    shifts = [np.zeros(3), apart] if np.linalg.norm(apart) > _SAME_PLACE_MM else [np.zeros(3)]
    starts = [sitk.Euler3DTransform(centre.tolist(), 0, 0, 0, shift.tolist()) for shift in shifts]
    best = min(starts, key=lambda start: search(start, _LEVELS_MM[0]))
    if -search(best, _LEVELS_MM[1]) < _MIN_INFORMATION:
        raise InputError("The MRI does not cover the PET's subject: no position of it matches. Give this patient's T1.")
    return np.linalg.inv(rigid(np.reshape(best.GetMatrix(), (3, 3)), np.array(best.GetTranslation()), centre))


def remaining_motion(pet: Pet, predicted: Tensor, mask: Tensor) -> np.ndarray:
    """The small motion that best fits the PET predicted from the MRI to the measured one, by Gauss-Newton steps.

    Two images of one contrast align far more precisely than mutual information aligns a noisy PET with an MRI.
    """
    centre, motion = centre_of_mass(pet.values, pet.grid), np.eye(4)
    misfit = blur_mm(pet.values - predicted, 4.0, pet.grid) / (predicted + 0.3)
    weights = 1 / (predicted + 0.3) ** 2 / (1 + (misfit / 0.15) ** 2)  # a hot striatum or a lesion must not steer it
    index = (blur_mm(mask.float(), 3.0, pet.grid) > 0.95).nonzero()
    index = index[:: len(index) // 1_000_000 + 1]
    arms = pet.values.new_tensor(pet.grid.to_world(index.cpu().numpy()) - centre)
    at = tuple(index.T)
    slopes = torch.stack([slope[at] for slope in torch.gradient(predicted)[::-1]], 1)
    slopes = slopes @ slopes.new_tensor(np.linalg.inv(pet.grid.affine[:3, :3]))
    jacobian = torch.cat([torch.linalg.cross(arms, slopes), slopes], 1).double()
    weighted = jacobian.T * weights[at]
    solver = torch.linalg.pinv(weighted @ jacobian, rtol=1e-8) @ weighted
    for _ in range(3):
        moved = regrid(predicted, Grid(pet.grid.shape, motion @ pet.grid.affine), pet.grid)
        step = (solver @ (moved - pet.values)[at].double()).cpu().numpy()
        motion = rigid(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:], centre) @ motion
    return motion


def rigid(rotation: np.ndarray, shift_mm: np.ndarray, centre_mm: np.ndarray) -> np.ndarray:
    """Turn about a centre, then shift."""
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = rotation, centre_mm + shift_mm - rotation @ centre_mm
    return motion


def centre_of_mass(values: Tensor, grid: Grid) -> np.ndarray:
    profiles = (values.clamp_min(0).sum(others).cpu().numpy() for others in ((1, 2), (0, 2), (0, 1)))
    return grid.to_world(np.array([np.average(np.arange(len(p)), weights=p) for p in profiles]))


def describe_motion(motion: np.ndarray, pet: Pet) -> dict[str, Any]:
    """How far the MRI was moved at the centre of the PET's activity, and how far it was turned."""
    centre = np.append(centre_of_mass(pet.values, pet.grid), 1)
    shift = (centre - np.linalg.inv(motion) @ centre)[:3]
    return {
        "mri_shift_mm": round(float(np.linalg.norm(shift)), 2),
        "mri_turn_degrees": round(float(np.degrees(Rotation.from_matrix(motion[:3, :3]).magnitude())), 2),
        "mri_to_pet_lps": motion.round(5).tolist(),
    }
