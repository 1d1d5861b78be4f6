"""`SVC(loss="squared_hinge")`, against the hard margin on a kernel matrix with a ridge."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from jaxsvm import SVC, SweepCV
from tests.problems import classes

SQUARED = {"loss": "squared_hinge", "gamma": 0.5, "tol": 1e-8, "decision_function_shape": "ovo"}


def by_libsvm(X, y, prices):
    K = rbf_kernel(X, gamma=0.5)
    peer = sklearn.svm.SVC(C=1e9, kernel="precomputed", tol=1e-8, decision_function_shape="ovo")
    return peer.fit(K + np.diag(0.5 / prices), y).decision_function(K)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("probability", [False, True])
def test_the_scores_are_those_of_a_ridge(n_classes, probability):
    X, y = classes(n_classes)
    weights = 1.0 + np.arange(len(y)) % 3
    svm = SVC(C=2, probability=probability, **SQUARED).fit(X, y, weights)
    svm.set_params(break_ties=False)
    assert_allclose(svm.decision_function(X), by_libsvm(X, y, 2 * weights), atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_many_copies_count_as_weights(n_classes):
    X, y = classes(n_classes, n=60)
    svm = SVC(C=0.1, **SQUARED).fit(np.tile(X, (100, 1)), np.tile(y, 100))
    assert_allclose(svm.decision_function(X), by_libsvm(X, y, np.full(60, 10.0)), atol=1e-4)
    assert len(svm.support_) % 100 == 0


def test_a_sweep_keeps_the_loss():
    searches = [
        search(SVC(**SQUARED), {"C": [0.1, 3]}, scoring="roc_auc").fit(*classes())
        for search in (SweepCV, GridSearchCV)
    ]
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches))
