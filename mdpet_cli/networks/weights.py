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

FORMAT, VERSION = "mdpet-weights", 1
ARCHITECTURES: dict[str, type[Model]] = {DefaultModel.architecture: DefaultModel}

_PACKAGE = Path(mdpet_cli.__file__).parent
SHIPPED = _PACKAGE / "weights" if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent / "weights"


@dataclass(frozen=True)
class Loaded:
    model: Model
    facts: dict[str, Any]
    """For reports: name, architecture, checksum and origin."""


def save_weights(model: Model, path: Path, origin: dict[str, Any]) -> None:
    """Store the model in half precision. `origin` says how it was trained, with a `trained_on` in plain words."""
    tensors = {name: value.detach().half().cpu().contiguous() for name, value in model.state_dict().items()}
    header = {"format": FORMAT, "version": VERSION, "mdpet": mdpet_cli.__version__}
    header |= {"architecture": model.architecture, "settings": model.settings, "origin": origin}
    path.write_bytes(save(tensors, {"mdpet": json.dumps(header)}))


def load_weights(name_or_file: str | Path, device: torch.device) -> Loaded:
    """A shipped model by name, or a weights file. Each is read once per process, so do not train the result."""
    shipped = str(name_or_file).lower() in ARCHITECTURES
    path = SHIPPED / f"{str(name_or_file).lower()}.safetensors" if shipped else Path(name_or_file)
    if not path.is_file():
        raise InputError(f"--model {name_or_file} is neither a file nor one of: {', '.join(ARCHITECTURES)}.")
    return _load(path.resolve(), path.stat().st_mtime_ns, shipped, device)


@lru_cache(4)
@torch.inference_mode(False)
def _load(path: Path, modified: int, shipped: bool, device: torch.device) -> Loaded:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["mdpet"])
            if header["version"] > VERSION:
                raise InputError(f"{path} was written by a newer mdpet ({header['mdpet']}). Upgrade mdpet.")
            model = ARCHITECTURES[header["architecture"]](**header["settings"])
            model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole mdpet weights file. Pass one written by mdpet train.") from error
    with path.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    facts = {"name": path.stem if shipped else "custom", "architecture": model.architecture, "sha256": checksum}
    model = model.to(device, memory_format=torch.channels_last_3d).eval()  # type: ignore[call-overload]
    return Loaded(model, facts | {"trained_on": header["origin"]["trained_on"]})
