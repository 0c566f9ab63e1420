import pytest

from mdpet_cli.errors import InputError
from mdpet_cli.outputs import staged_file, staged_folder


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_failure_leaves_nothing_behind(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged_folder(tmp_path / "out") as folder:
        (folder / "half").write_text("written")
        raise KeyboardInterrupt
    assert names(tmp_path) == []


def test_force_replaces_outputs_and_keeps_the_users_files(tmp_path):
    for name in ("a.out", "b.out", "notes.txt"):
        (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match="--force"), staged_folder(tmp_path):
        pass
    with staged_folder(tmp_path, force=True, stale=["*.out"]) as folder:
        (folder / "a.out").write_text("new")
    assert {name: (tmp_path / name).read_text() for name in names(tmp_path)} == {"a.out": "new", "notes.txt": "old"}


def test_an_input_is_never_replaced(tmp_path):
    source = tmp_path / "fields" / "input"
    source.parent.mkdir()
    source.write_text("precious")
    with pytest.raises(InputError, match="an input"), staged_folder(tmp_path, force=True, inputs=[source]) as folder:
        (folder / "fields").mkdir()
    with pytest.raises(InputError, match="an input"), staged_file(source, force=True, inputs=[source]):
        pass
    assert source.read_text() == "precious"


def test_a_file_written_beside_the_output_needs_force_too(tmp_path):
    (tmp_path / "scan.l").write_text("old")
    with pytest.raises(InputError, match="--force"), staged_file(tmp_path / "scan.hdr") as header:
        header.write_text("new")
        header.with_suffix(".l").write_text("new")
    assert names(tmp_path) == ["scan.l"]
