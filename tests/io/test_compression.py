import bz2
import gzip
import io
import lzma

import numpy as np
import pytest
from scipy.io import savemat

from tests.io.conftest import encoded
from tests.io.test_arff import CLEAN
from tests.io.test_arrays import X, mat, y

every_format = pytest.mark.parametrize(
    ("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)]
)
LIBSVM = b"1 1:0.5 2:1\n-1 2:-1\n"


@every_format
def test_any_file_may_be_compressed(read, suffix, module):
    files = [(LIBSVM, "a9a.t"), (b"a,y\n1,u\n2,v\n", "a.csv"), (CLEAN.encode(), "a.arff")]
    for content, name in [*files, mat(X=X, y=y)]:
        packed, plain = read(module.compress(content), name + suffix), read(content, name)
        assert packed.labels.tolist() == plain.labels.tolist()
        assert encoded(packed).tolist() == encoded(plain).tolist()


@every_format
def test_damage_is_named(read, suffix, module):
    for content in (module.compress(LIBSVM)[:-9], LIBSVM):
        with pytest.raises(ValueError, match=f"not a readable {module.__name__} file"):
            read(content, "rows" + suffix)


@every_format
def test_the_unpacked_size_has_a_limit(read, suffix, module, monkeypatch):
    monkeypatch.setattr("jaxsvm.io.compression.MAX_UNPACKED_BYTES", 1000)
    np.savez_compressed(archive := io.BytesIO(), X=np.zeros((100, 3)))
    monkeypatch.setattr("jaxsvm.io.compression.MAX_UNMEASURED_BYTES", 100)
    assert len(read(module.compress(LIBSVM * 40), "rows" + suffix).labels) == 80
    savemat(matlab := io.BytesIO(), {"X": np.zeros((100, 3))}, do_compression=True)
    packed = {"rows" + suffix: module.compress(LIBSVM * 100), "a.npz": archive.getvalue()}
    for name, content in (packed | {"a.mat": matlab.getvalue()}).items():
        with pytest.raises(ValueError, match="unpacks to more than the limit"):
            read(content, name)
    assert len(read(LIBSVM * 100, "rows").labels) == 200


def test_padding_is_refused_early(read, monkeypatch):
    monkeypatch.setattr("jaxsvm.io.compression.MAX_UNMEASURED_BYTES", 100)
    monkeypatch.setattr("jaxsvm.io.compression.RATIO_FREE_BYTES", 100)
    with pytest.raises(ValueError, match="limit of 500 times its size"):
        read(gzip.compress(LIBSVM + b" " * 2**21), "rows.gz")
    savemat(matlab := io.BytesIO(), {"X": np.zeros((2**16, 4))}, do_compression=True)
    with pytest.raises(ValueError, match="limit of 500 times its size"):
        read(matlab.getvalue(), "a.mat")
    savemat(matlab := io.BytesIO(), {"X": X, "y": y}, do_compression=True)
    assert read(matlab.getvalue(), "a.mat").labels.tolist() == y.tolist()
    for line in (b"\n", b",\r\n", b"  \n"):
        with pytest.raises(ValueError, match="more empty lines than the limit"):
            read(b"a,y\n1,p\n" + line * 2_100_000)
    assert read(b"a,y\n1,p\n" + b"\n" * 100_000 + b"2,q\n").labels.tolist() == ["p", "q"]
