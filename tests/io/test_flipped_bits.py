"""A file with one flipped bit is refused as damaged, or reads as it did before."""

import io
import zipfile
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

import jaxsvm
from jaxsvm.io.arrays import load_mat, load_npz

# The matrix is longer than what `zipfile` reads at once, so NumPy may stop before its checksum.
X = np.random.default_rng(0).normal(size=(6, 800))
Y = np.arange(6) % 2


def flipped(content, bits):
    for bit in bits:
        changed = bytearray(content)
        changed[bit // 8] ^= 1 << bit % 8
        yield bytes(changed)


def bits_of_archive(content):
    """Those of the largest member's headers and the directory's ends, and some of all the rest."""
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    largest = max(members, key=lambda member: member.file_size).header_offset
    directory, end = content.index(b"PK\x01\x02"), len(content)
    spans = [(0, 4), (largest, largest + 140), (directory, directory + 56), (end - 22, end)]
    chosen = [bit for start, stop in spans for bit in range(8 * start, 8 * stop)]
    return chosen + np.random.default_rng(0).integers(8 * end, size=300).tolist()


def outcomes(read, contents):
    """What is read from each of the contents that can be read, and the errors of the others."""
    results, messages = [], []
    for content in contents:
        try:
            results.append(read(content))
        except ValueError as error:
            messages.append(str(error))
    return results, messages


def written(save, *arguments, **arrays):
    save(buffer := io.BytesIO(), *arguments, **arrays)
    return buffer.getvalue()


def as_lists(arrays):
    return {name: sparse.coo_array(array).toarray().tolist() for name, array in arrays.items()}


def test_a_model_file(tmp_path):
    model, path = jaxsvm.LinearSVC().fit(X, Y), tmp_path / "model"
    jaxsvm.save(model, path)

    def load(content):
        path.write_bytes(content)
        return jaxsvm.load(path)

    content = path.read_bytes()
    models, messages = outcomes(load, flipped(content, bits_of_archive(content)))
    assert len(messages) > len(models) > 0
    assert [message for message in messages if "damaged" not in message] == []
    for loaded in models:
        assert_array_equal(loaded.decision_function(X), model.decision_function(X))


@pytest.mark.parametrize(
    "content",
    [
        written(np.savez, X=X, y=Y[None]),
        written(np.savez_compressed, X=X, y=Y[None]),
        written(sparse.save_npz, sparse.csr_array(X[:, :100]), compressed=False),
    ],
    ids=["plain", "compressed", "sparse"],
)
def test_an_npz_file(content):
    results, messages = outcomes(load_npz, flipped(content, bits_of_archive(content)))
    assert {message.partition(" (")[0] for message in messages} == {
        "this is not a readable .npz file"
    }
    expected = as_lists(load_npz(content))
    assert all(as_lists(arrays) == expected for arrays in results)


def test_an_archive_with_a_comment_is_read():
    buffer = io.BytesIO(written(np.savez, X=X))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = b"from another program"
    assert_array_equal(load_npz(buffer.getvalue())["X"], X)


def test_a_compressed_mat_file():
    arrays = {"X": X[:, :2], "y": Y[None]}
    content = written(partial(savemat, do_compression=True), arrays)
    results, messages = outcomes(load_mat, flipped(content, range(8 * 124, 8 * len(content))))
    assert len(messages) > len(results)
    assert all(as_lists(found) == as_lists(arrays) for found in results)


@pytest.mark.parametrize("first", [np.eye(2), sparse.csc_array(np.eye(2)), np.array(["a"], object)])
def test_a_plain_mat_file_never_crashes_the_process(first):
    """It has no checksum, so a changed value is read. SciPy alone crashes on some changed tags."""
    content = written(savemat, {"X": first, "y": [1.0, 2.0]})
    results, messages = outcomes(load_mat, flipped(content, range(8 * 128, 8 * len(content))))
    assert any("truncated or damaged" in message for message in messages)
    for matrix in (arrays["X"] for arrays in results if sparse.issparse(arrays.get("X"))):
        assert matrix.tocoo().row.max(initial=0) < matrix.shape[0] or not matrix.nnz
