import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, recall_score

from jaxsvm import SVC
from tests.problems import ROWS, classes


def rare(seed, k, n):
    """Class 0 has most of the rows, and each other a tenth as many."""
    X, y = classes(k, n=n, seed=seed, spread=1.3)
    kept = (y == 0) | (np.arange(n) // k % 10 == 0)
    return X[kept], y[kept]


@pytest.mark.parametrize("k", [2, 3])
def test_class_weights_are_costs_and_leave_the_probabilities_true(k):
    (X, y), (new, truth) = rare(0, k, 400 * k), rare(1, k, 2000 * k)
    plain = SVC(probability=True).fit(X, y)
    svm = SVC(probability=True, class_weight="balanced").fit(X, y)
    chances, shares = svm.predict_proba(new), np.bincount(truth) / len(truth)
    assert_allclose(chances.mean(axis=0), shares, atol=0.02)
    assert log_loss(truth, chances) < log_loss(truth, np.tile(shares, (len(truth), 1)))
    assert_array_equal(svm.predict(new), (chances * svm.class_weight_).argmax(axis=1))
    recalls = [recall_score(truth, model.predict(new), average="macro") for model in (plain, svm)]
    assert recalls[1] > recalls[0] + 0.05


def test_weak_scores_keep_their_order():
    (X, _), (new, _) = classes(), classes(seed=1)
    for seed in range(8):
        y = np.random.default_rng(seed).permutation(ROWS) % 2
        svm = SVC(probability=True).fit(X, y)
        chances = svm.predict_proba(new)[:, 1]
        order = SVC().fit(X, y).decision_function(new).argsort()
        assert (np.diff(chances[order]) > 0).all()
        assert abs(chances.mean() - 0.5) < 0.1


def test_many_separate_classes_are_as_sure_as_two():
    """By Laplace's rule, 20 rows with no error give 21 / 22, however many the classes are."""
    y = np.arange(200) % 10
    X = np.eye(10)[y] + 0.01 * np.random.default_rng(0).normal(size=(200, 10))
    chances = SVC(probability=True, random_state=0).fit(X, y).predict_proba(X)
    assert abs(chances[np.arange(200), y].mean() - 21 / 22) < 0.01
