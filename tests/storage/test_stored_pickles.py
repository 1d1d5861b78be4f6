"""Pickles of kernels, models and estimators that earlier commits wrote still open.

A file's name starts with its commit, or with "traced" for the present format of users' functions.
`scores.json` holds what each object gave before it was pickled, and `user_code.py` what they name.
"""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm as reference
from sklearn.base import BaseEstimator, clone

from jaxsvm import kernels
from tests.problems import classes

FOLDER = Path(__file__).parent / "pickles"
SCORES = json.loads((FOLDER / "scores.json").read_text())
NEW = np.array([[-0.29, 1.57, -0.43], [-0.74, 0.25, 1.03], [0.16, -0.59, -1.34], [-1.4, 0.5, 0.99]])

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def opened(name):
    content = (FOLDER / name).read_bytes()
    if b"equinox._module._flatten" in content:
        pytest.importorskip("equinox._module._flatten", reason="Another Equinox wrote this pickle")
    return pickle.loads(content)


def widened(X):
    rows, columns = np.nonzero(X)
    return sparse.csr_matrix((X[rows, columns], (rows, 300_000 * columns + 5)), (len(X), 10**6))


def scores(stored, rows):
    if isinstance(stored, kernels.Kernel):
        return stored(rows, rows)
    return getattr(stored, "decision_function", stored.predict)(rows)


@pytest.mark.parametrize("name", SCORES)
def test_a_stored_pickle_gives_its_scores(name):
    stored, rows = opened(name), widened(NEW) if "wide" in name else NEW
    for kept in (stored, pickle.loads(pickle.dumps(stored))):
        assert_allclose(scores(kept, rows), SCORES[name], atol=1e-5)
    if not isinstance(stored, BaseEstimator | kernels.Kernel):
        assert jax.tree.map(np.asarray, stored).report.status == "solved"


def test_a_stored_network_can_be_fitted_again():
    svm, (X, y) = clone(opened("8644e36-svc-layer.pickle")), classes()
    rows, new = (jax.vmap(svm.kernel.function)(own) for own in (X, NEW))
    expected = reference.SVC(gamma=0.5).fit(rows, y).decision_function(new)
    assert_allclose(svm.fit(X, y).decision_function(NEW), expected, atol=0.01)
