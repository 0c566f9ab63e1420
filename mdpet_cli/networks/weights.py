"""The weights file: safetensors, with the model's settings and its origin inside. Loading it runs no code."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

import mdpet_cli
from mdpet_cli.errors import InputError
from mdpet_cli.networks.model import DefaultModel, Model
from mdpet_cli.networks.paper import PaperModel

FORMAT, VERSION = "mdpet-weights", 1
ARCHITECTURES: dict[str, type[Model]] = {model.architecture: model for model in (DefaultModel, PaperModel)}

_PACKAGE = Path(mdpet_cli.__file__).parent
SHIPPED = _PACKAGE / "weights" if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent / "weights"


@dataclass(frozen=True)
class Loaded:
    model: Model
    facts: dict[str, Any]
    """For reports: name, architecture, checksum and origin."""
    origin: dict[str, Any]
    """All that the file says of its training."""


def save_weights(model: Model, path: Path, origin: dict[str, Any]) -> None:
    """Store the model in half precision. `origin` says how it was trained, with a `trained_on` in plain words."""
    tensors = {name: value.detach().half().cpu().contiguous() for name, value in model.state_dict().items()}
    header = {"format": FORMAT, "version": VERSION, "mdpet": mdpet_cli.__version__}
    header |= {"architecture": model.architecture, "settings": model.settings, "origin": origin}
    header["checksum"] = _checksum(json.dumps(header), tensors)
    path.write_bytes(save(tensors, {"mdpet": json.dumps(header)}))


def _checksum(header: str, tensors: dict[str, torch.Tensor]) -> str:
    """safetensors notices a file that is cut short, but not a changed number."""
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy())
    return digest.hexdigest()


def load_weights(name_or_file: str | Path, device: torch.device) -> Loaded:
    """A shipped model by name, or a weights file. Each is read once per process, so do not train the result."""
    shipped = str(name_or_file).lower() in ARCHITECTURES
    path = SHIPPED / f"{str(name_or_file).lower()}.safetensors" if shipped else Path(name_or_file)
    if not path.is_file():
        raise InputError(f"The model {name_or_file} is neither a file nor one of: {', '.join(ARCHITECTURES)}.")
    return _load(path.resolve(), path.stat().st_mtime_ns, shipped, device)


@lru_cache(4)
@torch.inference_mode(False)
def _load(path: Path, modified: int, shipped: bool, device: torch.device) -> Loaded:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["mdpet"])
            if header["version"] > VERSION:
                raise InputError(f"{path} was written by a newer mdpet ({header['mdpet']}). Upgrade mdpet.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header.pop("checksum") != _checksum(json.dumps(header), tensors):
            raise InputError(f"{path} is damaged: its contents do not match its checksum. Copy it again.")
        model = ARCHITECTURES[header["architecture"]](**header["settings"])
        model.load_state_dict(tensors)
        origin = header["origin"]
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole mdpet weights file. Pass one written by mdpet train.") from error
    with path.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    facts = {"name": path.stem if shipped else "custom", "architecture": model.architecture, "sha256": checksum}
    model = model.to(device, memory_format=torch.channels_last_3d).eval()  # type: ignore[call-overload]
    return Loaded(model, facts | {"trained_on": origin["trained_on"]}, origin)
