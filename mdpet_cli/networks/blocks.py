"""Layers on tensors `(batch, channels, k, j, i)`."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOPE = 0.1
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


class Conv(nn.Conv3d):
    """A convolution that keeps the matrix size, or divides it by `stride`."""

    def __init__(self, channels_in: int, channels_out: int, size: int = 3, stride: int = 1, bias: bool = True) -> None:
        super().__init__(channels_in, channels_out, size, stride, size // 2, bias=bias)
        self.margin = [size // 2] * 3

    def forward(self, x: Tensor) -> Tensor:
        if self.kernel_size[0] == self.stride[0] == 1:
            return F.linear(x.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)
        if x.is_cpu and torch.is_grad_enabled() and min(x.shape[2:]) < self.kernel_size[0]:
            with torch.autocast("cpu", enabled=False):  # oneDNN's bfloat16 weight gradient is garbage on so few voxels
                return super().forward(x.float()).to(x.dtype)
        if x.is_cpu and _HAS_ONEDNN and not torch.is_autocast_enabled("cpu"):
            # For a single small volume in float32, PyTorch would choose a routine that is 2 to 10 times slower.
            return torch.mkldnn_convolution(x, self.weight, self.bias, self.margin, self.stride, self.dilation, 1)
        return super().forward(x)


def conv(channels_in: int, channels_out: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    """A convolution and a leaky ReLU."""
    layer = Conv(channels_in, channels_out, size, stride)
    nn.init.kaiming_normal_(layer.weight, SLOPE)
    nn.init.zeros_(layer.get_parameter("bias"))
    return nn.Sequential(layer, nn.LeakyReLU(SLOPE, inplace=True))


class Head(Conv):
    """An output layer. It starts at zero, so an untrained network changes nothing, and its gain slows its learning."""

    def __init__(self, channels_in: int, channels_out: int, size: int = 3, gain: float = 0.125) -> None:
        super().__init__(channels_in, channels_out, size)
        self.gain = gain
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if self.gain == 1 else super().forward(x) * self.gain


def channels_last(x: Tensor) -> Tensor:
    """The memory layout in which convolutions are fastest, on processors and GPUs alike."""
    return x.contiguous(memory_format=torch.channels_last_3d)


def to_channels(x: Tensor) -> Tensor:
    """Fold each block of 2 x 2 x 2 voxels into channels. Wide layers on the halved grid run faster than narrow ones."""
    n, c, k, j, i = x.shape
    blocks = x.reshape(n, c, k // 2, 2, j // 2, 2, i // 2, 2).permute(0, 1, 3, 5, 7, 2, 4, 6)
    return blocks.reshape(n, 8 * c, k // 2, j // 2, i // 2)


def to_space(x: Tensor) -> Tensor:
    """The inverse of `to_channels`."""
    n, c, k, j, i = x.shape
    return x.reshape(n, c // 8, 2, 2, 2, k, j, i).permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(n, -1, 2 * k, 2 * j, 2 * i)


def doubled(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeat every voxel twice along each axis, and cut to `shape`."""
    with torch.autocast(x.device.type, enabled=False):  # which would interpolate in float32
        return F.interpolate(x, scale_factor=2.0)[..., : shape[0], : shape[1], : shape[2]]


class Residual(nn.Module):
    """Two convolutions beside a skip."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv(channels, channels), Head(channels, channels, gain=1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class UNet(nn.Module):
    """A pyramid of one level per width, of any matrix size. Gives `widths[0]` channels on the input's grid."""

    def __init__(self, channels_in: int, widths: Sequence[int], deep: bool = True) -> None:
        super().__init__()
        self.stem = conv(channels_in, widths[0], size=1 if deep else 3)
        self.down = nn.ModuleList(
            [Residual(widths[0]) if deep else nn.Identity()]
            + [nn.Sequential(conv(a, b, 2), Residual(b) if deep else conv(b, b)) for a, b in pairwise(widths)]
        )
        self.narrow = nn.ModuleList(Conv(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(conv(a, a) for a in widths[:-1])

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(channels_last(x)), []
        for layer in self.down:
            skips.append(x := layer(x))
        for narrow, up, skip in reversed(list(zip(self.narrow, self.up, skips, strict=False))):
            x = skip + doubled(narrow(x), skip.shape[2:])
            x = x + up(x)
        return x


class BiConvLSTM(nn.Module):
    """Runs over the gates both ways: `(batch, gates, channels, ...)` to `(batch, gates, 2 * hidden, ...)`."""

    def __init__(self, channels_in: int, hidden: int, input_size: int = 1) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(Conv(channels_in, 4 * hidden, input_size) for _ in "fb")
        self.states = nn.ModuleList(Conv(hidden, 4 * hidden, bias=False) for _ in "fb")

    def forward(self, x: Tensor) -> Tensor:
        both = []
        for inputs, states, direction in zip(self.inputs, self.states, (1, -1), strict=True):
            outputs: list[Tensor] = []
            cell: Tensor | float = 0.0
            for drive in inputs(channels_last(x.flatten(0, 1))).unflatten(0, x.shape[:2]).unbind(1)[::direction]:
                enter, forget, leave, new = (drive + states(channels_last(outputs[-1])) if outputs else drive).chunk(
                    4, 1
                )
                cell = torch.sigmoid(forget + 1) * cell + torch.sigmoid(enter) * torch.tanh(new)
                outputs.append(torch.sigmoid(leave) * torch.tanh(cell))
            both.append(torch.stack(outputs[::direction], 1))
        return torch.cat(both, 2)


def squashed(x: Tensor) -> Tensor:
    """Leaves small values alone and takes the logarithm of large ones, like asinh but several times faster."""
    return x.abs().log1p_().copysign_(x)
