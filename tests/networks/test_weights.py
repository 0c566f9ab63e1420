import pytest
import torch
from safetensors.torch import save

from mdpet_cli.errors import InputError
from mdpet_cli.networks import weights
from mdpet_cli.networks.model import DefaultModel
from mdpet_cli.networks.paper import PaperModel
from mdpet_cli.networks.weights import SHIPPED, load_weights, save_weights

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "whole.safetensors"
    save_weights(DefaultModel(passes=2), path, {"trained_on": "nothing"})
    return path.read_bytes()


def test_a_file_keeps_settings_origin_and_values(tmp_path):
    model, origin = PaperModel(lstm=False), {"trained_on": "nothing", "steps": 0, "rate": 1e-4, "note": "größer"}
    save_weights(model, tmp_path / "jane-doe.safetensors", origin)
    loaded = load_weights(tmp_path / "jane-doe.safetensors", CPU)
    assert (loaded.model.settings, loaded.origin, loaded.facts["name"]) == ({"lstm": False}, origin, "custom")
    for name, value in model.state_dict().items():
        assert torch.equal(loaded.model.state_dict()[name], value.half().float())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a whole"),
        (lambda data: data[:-100], "not a whole"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "not a whole"),
        (lambda data: save({"weight": torch.ones(3)}), "not a whole"),
        (lambda data: save({"weight": torch.ones(3)}, {"mdpet": "[]"}), "not a whole"),
        (lambda data: data[:-5000] + bytes([data[-5000] ^ 1]) + data[-4999:], "is damaged"),
        (lambda data: data.replace(b'passes\\": 2', b'passes\\": 3'), "is damaged"),
    ],
)
def test_a_wrong_or_damaged_file_gets_one_message(damage, message, whole, tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(damage(whole))
    with pytest.raises(InputError, match=f"model.safetensors .*{message}"):
        load_weights(path, CPU)


def test_a_pickle_is_refused(tmp_path):
    torch.save({"weight": torch.ones(3)}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="not a whole"):
        load_weights(tmp_path / "model.pt", CPU)


def test_a_newer_format_asks_for_an_upgrade(whole, monkeypatch, tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(whole)
    monkeypatch.setattr(weights, "VERSION", 0)
    with pytest.raises(InputError, match="Upgrade mdpet"):
        load_weights(path, CPU)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="default, paper"):
        load_weights("best", CPU)


def test_the_shipped_files_stay_small():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 45e6
