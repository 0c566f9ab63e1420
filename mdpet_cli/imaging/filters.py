"""Separable filters on tensors whose last three axes are space. Each is three matrix products, the fastest form."""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

FWHM_PER_SIGMA = 2.3548


def along_axes(x: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    """Multiply each spatial axis by its `(n_out, n_in)` matrix; None leaves an axis alone."""
    on_z, on_y, on_x = (m if m is None else m.to(x.device, x.dtype) for m in matrices)
    if on_x is not None:
        x = x @ on_x.T
    if on_y is not None:
        x = on_y @ x
    if on_z is not None:
        x = (on_z @ x.flatten(-2)).unflatten(-1, x.shape[-2:])
    return x


@lru_cache(1024)
@torch.inference_mode(False)  # a cached inference tensor could not be used in a later training step
def gaussian_matrix(n: int, sigma: float, device: torch.device) -> Tensor:
    """Rows sum to 1, so a constant stays constant up to the edge."""
    index = torch.arange(n, device=device, dtype=torch.float32)
    kernel = torch.exp(-0.5 * ((index[:, None] - index) / sigma) ** 2)
    kernel = kernel * (kernel > 1e-6)  # denormal numbers are very slow on CPUs
    return kernel / kernel.sum(1, keepdim=True)


def blur(x: Tensor, sigma: float | Sequence[float]) -> Tensor:
    """Gaussian blur; `sigma` in voxels, one number or one per axis."""
    sigmas = sigma if isinstance(sigma, Sequence) else [sigma] * 3
    sizes = zip(x.shape[-3:], sigmas, strict=True)
    return along_axes(x, [gaussian_matrix(n, round(s, 2), x.device) if s > 0.2 else None for n, s in sizes])


def linear_matrix(n_in: int, positions: Tensor, width: float = 1.0) -> Tensor:
    """Linear interpolation at `positions` (in voxels), constant past the ends. A `width` above 1 also averages."""
    index = torch.arange(n_in, device=positions.device)
    kernel = (1 - (positions.clamp(0, n_in - 1)[:, None] - index).abs() / width).clamp_min(0)
    return (kernel / kernel.sum(1, keepdim=True)).float()


@lru_cache(1024)
@torch.inference_mode(False)
def _resize_matrix(n_in: int, n_out: int, device: torch.device) -> Tensor:
    return linear_matrix(n_in, (torch.arange(n_out, device=device) + 0.5) * n_in / n_out - 0.5)


def resize(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Trilinear resampling to another matrix size over the same extent."""
    sizes = zip(x.shape[-3:], shape, strict=True)
    return along_axes(x, [None if n == m else _resize_matrix(n, m, x.device) for n, m in sizes])


def halve(x: Tensor) -> Tensor:
    """The mean of each block of 2 x 2 x 2 voxels. A last, unpaired slice, row or column is repeated."""
    x = pad_to_multiple(x, 2)
    x = x[..., ::2, :, :] + x[..., 1::2, :, :]
    x = x[..., ::2, :] + x[..., 1::2, :]
    return (x[..., ::2] + x[..., 1::2]) / 8


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Repeat the last slice, row and column until each size is divisible by `multiple`."""
    padding = [extra for n in x.shape[:-4:-1] for extra in (0, -n % multiple)]
    if not any(padding):
        return x
    padded = F.pad(x.reshape(-1, *x.shape[-3:]), padding, "replicate")
    return padded.view(*x.shape[:-3], *padded.shape[-3:])
