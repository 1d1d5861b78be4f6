import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsvm
from jaxsvm.selection.one_class import decoys_of
from tests.estimators.test_like_scikit_learn import run_check


@parametrize_with_checks([jaxsvm.TunedOneClassSVM(cv=2)])
def test_estimator_checks(estimator, check):
    run_check(estimator, check)


def ring(n, seed):
    generator = np.random.default_rng(seed)
    angle = generator.uniform(0, 2 * np.pi, n)
    path = np.stack([np.cos(angle), np.sin(angle), np.sin(2 * angle)], axis=1)
    return path + 0.05 * generator.normal(size=(n, 3))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_the_tuned_width_finds_more_and_flags_a_share_nu(kind, tmp_path):
    X, new = ring(128, 0), ring(1000, 1)
    rows = np.vstack([new, np.random.default_rng(2).uniform(-1, 1, (200, 3))])
    tuned = jaxsvm.TunedOneClassSVM(nu=0.2, random_state=0).fit(kind(X))
    ours, usual = (
        roc_auc_score(np.arange(1200) < 1000, model.score_samples(rows))
        for model in (tuned, sklearn.svm.OneClassSVM(nu=0.2).fit(X))
    )
    assert ours > max(usual + 0.05, 0.9)
    assert 0.1 < np.mean(tuned.predict(new) < 0) < 0.3

    peer = sklearn.svm.OneClassSVM(nu=0.2, gamma=tuned.best_params_["gamma"]).fit(X)
    assert_allclose(tuned.score_samples(rows), peer.score_samples(rows), atol=0.01)
    jaxsvm.save(tuned, tmp_path / "model")
    again = jaxsvm.OneClassSVM(**tuned.best_params_).fit(X)
    for same in (again, tuned.refitted(X), jaxsvm.load(tmp_path / "model")):
        assert_allclose(same.decision_function(rows), tuned.decision_function(rows), atol=0.01)


def test_a_very_narrow_kernel_still_flags_a_share_nu():
    rows = np.random.default_rng(0).normal(size=(1256, 6))
    tuned = jaxsvm.TunedOneClassSVM(nu=0.1, random_state=0).fit(rows[:128])
    tuned.best_params_["gamma"] = 2.0
    assert 0.04 < np.mean(tuned.refitted(rows[:256]).predict(rows[256:]) < 0) < 0.16
    tuned.best_params_["gamma"] = 200.0
    assert tuned.refitted(rows[:256]).predict(np.full((1, 6), 9.0)) == -1


def test_independent_columns_keep_the_default_width():
    X = np.random.default_rng(0).normal(size=(512, 3))
    gamma = jaxsvm.TunedOneClassSVM(nu=0.1, random_state=0).fit(X).best_params_["gamma"]
    assert_allclose(gamma, 1 / (3 * X.var()))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_decoys_keep_each_columns_values(kind):
    X = np.maximum(ring(50, 0), 0)
    decoys = sparse.csr_array(decoys_of(kind(X), np.random.default_rng(0))).toarray()
    assert_allclose(np.sort(decoys, axis=0), np.sort(X, axis=0))
    assert len(np.unique(np.vstack([X, decoys]), axis=0)) > 70
