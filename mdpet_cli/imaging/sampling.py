"""Sampling tensors `(n, channels, k, j, i)` at other positions. Vectors have their components in the order i, j, k."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mdpet_cli.imaging.filters import along_axes, linear_matrix, resize
from mdpet_cli.imaging.grid import Grid


def sample(x: Tensor, shift: Tensor, mode: str = "bilinear", first_slice: int = 0) -> Tensor:
    """`x(p + shift(p))`, with the edge values continued outward.

    `shift` is `(n, 3, k, j, i)` in voxels. It may cover only the slices from `first_slice` on.
    """
    grid = torch.empty_like(shift)
    for component, (n, start) in enumerate(zip(x.shape[:1:-1], (0, 0, first_slice), strict=True)):
        index = torch.arange(start, start + shift.shape[-1 - component], device=x.device)
        centres = ((2 * index + 1) / n - 1).view(-1, *[1] * component)
        grid[:, component] = torch.add(centres, shift[:, component], alpha=2 / n)
    return F.grid_sample(x.expand(len(shift), -1, -1, -1, -1), grid.movedim(1, -1), mode, "border", False)


def sample_cubic(x: Tensor, shift: Tensor, first_slice: int = 0) -> Tensor:
    """As `sample`, without the blur of trilinear interpolation, which costs a small lesion a tenth of its uptake.

    Interpolating at a fraction t between two voxels adds t(1 - t)/2 times the second derivative, and higher terms.
    Taking off 1.5 times that along each axis equals the usual cubic convolution (a = -0.75) half-way between voxels, at
    a fraction of its cost.
    """
    out = sample(x, shift, first_slice=first_slice)
    for component in range(3):
        axis = -1 - component
        if (inner := out.shape[axis] - 2) > 0:
            t = shift[:, component, None].narrow(axis, 1, inner).frac().abs_()
            middle = out.narrow(axis, 1, inner)
            curvature = (out.narrow(axis, 0, inner) + out.narrow(axis, 2, inner)).sub_(middle, alpha=2)
            middle.addcmul_(torch.addcmul(t, t, t, value=-1), curvature, value=-0.75)
    return out


def pull(x: Tensor, shift: Tensor) -> Tensor:
    """`sample` with a `shift` that may lie on a coarser grid over the same extent. It is still in voxels of `x`."""
    return sample(x, resize(shift, x.shape[2:]))


def regrid(x: Tensor, source: Grid, target: Grid, *, average: bool = False) -> Tensor:
    """Trilinear resampling between grids. With `average`, a coarser target takes the mean of the voxels it covers."""
    to_source = np.linalg.inv(source.affine) @ target.affine
    steps, first = to_source[:3, :3][::-1, ::-1], to_source[:3, 3][::-1]  # in array order
    order = np.abs(steps).argmax(0)
    parallel = steps[order, range(3)]
    drift = (np.abs(steps).sum(0) - np.abs(parallel)) * target.shape
    if drift.max() < 1e-2:
        matrices = [
            linear_matrix(
                source.shape[axis],
                first[axis] + step * torch.arange(n, dtype=torch.float64, device=x.device),
                max(abs(step), 1) if average else 1,
            )
            for axis, step, n in zip(order, parallel, target.shape, strict=True)
        ]
        return along_axes(x.movedim([int(axis) - 3 for axis in order], [-3, -2, -1]), matrices)
    theta = torch.tensor((_to_unit_cube(source) @ to_source @ np.linalg.inv(_to_unit_cube(target)))[None, :3])
    grid = F.affine_grid(theta.to(x.device, x.dtype), [1, 1, *target.shape], False)
    channels = x.reshape(1, -1, *source.shape)
    return F.grid_sample(channels, grid, "bilinear", "border", False).view(*x.shape[:-3], *target.shape)


def _to_unit_cube(grid: Grid) -> np.ndarray:
    size = np.array(grid.shape[::-1])
    matrix = np.diag([*(2 / size), 1])
    matrix[:3, 3] = 1 / size - 1
    return matrix


def inverse_shift(shift: Tensor, target: Tensor | float = 0.0, iterations: int = 12) -> Tensor:
    """Solve `v(p) + shift(p + v(p)) = target(p)` for v, all in voxels. With no target, v undoes `shift`."""
    solution = target - shift
    for _ in range(iterations):
        solution = solution.lerp(target - sample(shift, solution), 0.7)
    return solution


def jacobian(shift: Tensor) -> Tensor:
    """The local change of volume under `p + shift(p)`, `(n, k, j, i)`. A field folds where it is not positive."""
    slopes = [
        torch.gradient(shift, dim=axis)[0] if shift.shape[axis] > 1 else torch.zeros_like(shift) for axis in (4, 3, 2)
    ]
    for component, slope in enumerate(slopes):
        slope[:, component] += 1
    return (torch.linalg.cross(slopes[0], slopes[1], dim=1) * slopes[2]).sum(1)
