"""The Tanimoto kernel, against SciPy's Jaccard distance and scikit-learn on that matrix."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm as reference

import jaxsvm
from jaxsvm import kernels
from tests.problems import central_differences, classes


def fingerprints(n_rows, seed):
    generator, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    bits = generator.random((n_rows, 1024)) < np.where(
        np.arange(1024) // 10 == y[:, None], 0.5, 0.01
    )
    bits[:2] = False
    return bits, y


(BITS, Y), (NEW, _) = fingerprints(90, 0), fingerprints(20, 1)
FORMS = [np.asarray, sparse.csr_array]


def jaccard(X, Z):
    return 1 - cdist(X, Z, "jaccard")


@pytest.mark.parametrize("form", FORMS)
def test_bits_give_the_jaccard_index(form, x64):
    K = kernels.Tanimoto()(form(NEW), form(BITS))
    assert_allclose(K, jaccard(NEW, BITS), atol=1e-12)
    assert (K[0, 1], K[0, 2]) == (1, 0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "OneClassSVM"])
def test_scores_equal_those_on_the_precomputed_matrix(name, form, tmp_path):
    svm = getattr(jaxsvm, name)(kernel="tanimoto", tol=1e-9).fit(form(BITS), Y)
    peer = getattr(reference, name)(kernel="precomputed", tol=1e-9).fit(jaccard(BITS, BITS), Y)
    method = "predict" if name == "SVR" else "decision_function"
    jaxsvm.save(svm, tmp_path / "model")
    for model in (svm, jaxsvm.load(tmp_path / "model")):
        for rows in (own(NEW) for own in FORMS):
            expected = getattr(peer, method)(jaccard(NEW, BITS))
            assert_allclose(getattr(model, method)(rows), expected, atol=1e-5)


def test_real_rows_give_a_definite_matrix_with_finite_slopes(x64):
    X, kernel = classes(n=6)[0], kernels.Tanimoto()
    inner, sizes = X @ X.T, (X**2).sum(axis=1)
    assert_allclose(kernel(X, X), inner / (sizes + sizes[:, None] - inner))
    assert kernels.is_positive_semidefinite(kernel, classes()[0])

    def total(X):
        return kernel(X, X).sum()

    assert_allclose(jax.grad(total)(X), central_differences(total, X), atol=1e-7)
    assert np.isfinite(jax.grad(total)(X * (np.arange(6) > 1)[:, None])).all()


def test_tuners_and_landmarks_take_it_by_name():
    rows, y = sparse.csr_array(BITS), fingerprints(20, 1)[1]
    tuned = jaxsvm.TunedSVC("tanimoto", max_steps=1, random_state=0).fit(rows, Y)
    assert tuned.best_params_["kernel"] == "tanimoto"
    for model in (tuned, jaxsvm.NystromSVC(kernel="tanimoto", n_landmarks=60).fit(rows, Y)):
        assert model.score(NEW[2:], y[2:]) > 0.9
    ranking = jaxsvm.TunedRankSVM("tanimoto", cv=2).fit(rows, Y, np.arange(90) // 15)
    assert ranking.score(NEW[2:], y[2:], np.zeros(18)) > 0.8
