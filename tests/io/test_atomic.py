"""A file is replaced wholly or not at all, and its draft is no more open than it is."""

import os

import pytest

from jaxsvm.io.atomic import replacing


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_draft_is_private_until_it_takes_its_files_place(tmp_path, mode):
    (path := tmp_path / "model").write_bytes(b"old")
    path.chmod(mode)
    with replacing(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_a_new_file_has_the_usual_mode(tmp_path):
    with replacing(path := tmp_path / "model"):
        pass
    assert path.stat().st_mode & 0o777 == 0o644
