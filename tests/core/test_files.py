"""Files that appear whole or not at all."""

import os
import sys
from pathlib import Path

import pytest

from layerline.core.files import write_atomically


def write(path, content, *mode, **options):
    with write_atomically(path, *mode, **options) as file:
        file.write(content)


@pytest.mark.parametrize("shared", [False, True])
def test_an_interrupted_write_leaves_the_earlier_file_and_no_other(tmp_path, shared):
    path = tmp_path / "new folder/file"
    write(path, b"earlier", shared=shared)
    with pytest.raises(KeyboardInterrupt), write_atomically(path, shared=shared) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"earlier"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_a_file_has_its_mode_from_the_start_even_after_a_killed_write(tmp_path):
    (tmp_path / ".secret.partial").write_bytes(b"from a process that was killed")
    earlier = os.umask(0o027)
    try:
        write(tmp_path / "plain", b"")
        with write_atomically(tmp_path / "secret", 0o600) as file:
            assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
    finally:
        os.umask(earlier)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"plain": 0o640, "secret": 0o600}


def test_writers_of_a_shared_path_do_not_disturb_each_other(tmp_path):
    with write_atomically(tmp_path / "file", shared=True) as file:
        file.write(b"slow")
        write(tmp_path / "file", b"quick", shared=True)
    assert (tmp_path / "file").read_bytes() == b"slow"


def test_a_file_that_windows_holds_open_will_do_if_it_is_the_same(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    write(tmp_path / "file", b"same")
    monkeypatch.setattr(Path, "replace", refuse)
    write(tmp_path / "file", b"same")
    for name in ("file", "absent"):
        with pytest.raises(PermissionError):
            write(tmp_path / name, b"else")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
