"""Which processor runs the networks, and in which precision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from mdpet_cli.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`, in any letter case."""
    name = name.strip().lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"--device {name} is not known. Use auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"--device {name} was asked for, but PyTorch finds {found or 'no'} GPU. Use --device cpu.")
    return device


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Treat numbers below 1e-38, such as the squares of what OSEM leaves in air, as zero. CPUs are slow on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 for convolutions where the hardware computes it natively, float32 elsewhere."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device.type))
