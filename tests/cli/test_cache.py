"""The command's folder of compiled code."""

import os
import subprocess
import sys

import pytest

from jaxsvm.cli import cache
from tests.cli.test_commands import BCW


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    return tmp_path / "jaxsvm"


def test_damaged_entries_are_replaced_in_silence(folder):
    def run():
        command = [sys.executable, "-m", "jaxsvm", "tune", BCW, "--kernel", "rbf"]
        done = subprocess.run(command, capture_output=True, check=True, cwd=BCW.parents[1])
        return done.stdout, done.stderr

    clean = run()
    entries = list(folder.glob("*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:20])
    assert run() == clean
    assert entries
    assert all(entry.stat().st_size > 20 for entry in folder.glob("*-cache"))


def test_the_oldest_entries_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 25)
    cache.own_folder()
    for age, name in enumerate(["new-cache", "newer than old-cache", "old-cache", "notes"]):
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (1000 - age, 1000 - age))
    cache.prune(folder)
    assert {path.name for path in folder.iterdir()} == {
        "new-cache",
        "newer than old-cache",
        "notes",
    }


@pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
def test_only_the_users_own_folder_is_trusted(folder, monkeypatch):
    assert cache.own_folder() == folder
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="others can write"):
        assert cache.own_folder() is None
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="another user's"):
        assert cache.own_folder() is None
