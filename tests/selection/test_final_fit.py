"""The fit that follows a search, on its rows or on others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, PredefinedSplit

from jaxsvm import SVC, TunedOneClassSVM, TunedSVC
from tests.problems import classes

GROUPS = np.arange(128) // 8
X = np.random.default_rng(0).normal(size=(16, 3))[GROUPS] + 0.05 * classes()[0]
Y = GROUPS % 2
PAIRS = list(GroupKFold(4).split(X, Y, GROUPS))
FOLD = np.argmax([np.isin(np.arange(128), held) for _, held in PAIRS], axis=0)


@pytest.mark.filterwarnings("ignore:The tuned model")
@pytest.mark.parametrize("form", [list, iter, lambda _: PredefinedSplit(FOLD)])
def test_probabilities_use_the_folds_in_any_form(form):
    tuned = TunedSVC(cv=form(PAIRS), probability=True, max_steps=0).fit(X, Y)
    expected = SVC(**tuned.best_params_).fit(X, Y, cv=PAIRS).predict_proba(X)
    assert_allclose(tuned.predict_proba(X), expected)
    assert SVC(**tuned.best_params_).fit(X, Y).predict_proba(X).max() > expected.max() + 0.05
    with pytest.warns(UserWarning, match="cv names the rows of the search"):
        tuned.refitted(X[:100], Y[:100])


@pytest.mark.parametrize("n_landmarks", [None, 32])
def test_a_refit_takes_more_classes_and_features(n_landmarks):
    rows, y = classes(3)
    tuned = TunedSVC(scoring="f1_macro", max_steps=0, n_landmarks=n_landmarks)
    tuned.fit(rows[y < 2, :2], y[y < 2])
    svm = tuned.refitted(rows, y, kernel="rbf", gamma=0.3, C=1.0)
    assert (svm.gamma, svm.class_weight) == (0.3, "balanced")
    assert svm.score(*classes(3, seed=1)) > 0.6


def test_a_one_class_refit_takes_more_features():
    rows = np.random.default_rng(0).normal(size=(1128, 3))
    svm = TunedOneClassSVM(0.2).fit(rows[:128, :2]).refitted(rows[:128], gamma=2.0)
    assert svm.gamma == 2
    assert np.mean(svm.predict(rows[128:]) < 0) == pytest.approx(0.2, abs=0.08)
