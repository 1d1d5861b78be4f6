import bz2
import gzip
import io
import lzma

import numpy as np
import pytest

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
        assert (packed.schema, packed.labels.tolist()) == (plain.schema, plain.labels.tolist())


@every_format
def test_damage_is_named(read, suffix, module):
    for content in (module.compress(LIBSVM)[:-9], LIBSVM):
        with pytest.raises(ValueError, match=f"not a readable {module.__name__} file"):
            read(content, "rows" + suffix)


@every_format
def test_the_unpacked_size_has_a_limit(read, suffix, module, monkeypatch):
    monkeypatch.setattr("jaxsvm.io.compression.MAX_UNPACKED_BYTES", 1000)
    np.savez_compressed(archive := io.BytesIO(), X=np.zeros((100, 3)))
    for file in (module.compress(LIBSVM * 100), "rows" + suffix), (archive.getvalue(), "a.npz"):
        with pytest.raises(ValueError, match="unpacks to more than the limit"):
            read(*file)
    assert len(read(LIBSVM * 100, "rows").labels) == 200
