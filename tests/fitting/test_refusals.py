"""An impossible fit is refused with its reason, by the estimators and by the functions."""

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxsvm
from jaxsvm import kernels
from jaxsvm.fitting.stored import suits_stored
from jaxsvm.fitting.training import Training
from jaxsvm.runtime import backends
from jaxsvm.solvers.settings import Settings
from tests.problems import classes, signs

RBF, (X, SIGNS), (_, Y) = kernels.RBF(1.0), signs(), classes(3)
PAIRS = np.arange(2002)


@pytest.mark.parametrize(
    ("svm", "data", "reason"),
    [
        (jaxsvm.SVC(), (1.0 * PAIRS[:, None], PAIRS // 2), "2 to 1000 classes"),
        (jaxsvm.SVC(class_weight={0: -1}), (X, Y), "class_weight must be finite"),
        (jaxsvm.SVC(), (X, Y, None, [(PAIRS[:9], PAIRS[9:20])]), "needs probability=True"),
        (jaxsvm.SVC(probability=True), (X, Y, None, [([0], [1])]), "train on every class"),
        (jaxsvm.SVC(kernel="precomputed", gamma=np.ones(len(X))), (X @ X.T, Y), "each feature"),
        (jaxsvm.SVR(), (1e200 * X, Y), "variance of X overflows"),
    ],
)
def test_an_estimator_refuses_and_stays_unfitted(svm, data, reason):
    with pytest.raises(ValueError, match=reason):
        svm.fit(*data)
    assert not hasattr(svm, "n_features_in_")


def test_the_functions_refuse():
    with pytest.raises(ValueError, match="init must be a model that was fitted on"):
        jaxsvm.fit_svc(RBF, X, SIGNS, init=jaxsvm.fit_svc(RBF, X[:50], SIGNS[:50]))
    with pytest.raises(ValueError, match="init must be a model of 3 classes"):
        jaxsvm.fit_multiclass(RBF, X, Y, init=jaxsvm.fit_svc(RBF, X, SIGNS))
    with pytest.raises(ValueError, match="nu takes the place of C"):
        jaxsvm.fit_multiclass(RBF, X, Y, 1.0, nu=0.5)
    with pytest.raises(ValueError, match="n_classes must be given"):
        jax.eval_shape(lambda y: jaxsvm.fit_multiclass(RBF, X, y), Y)
    with pytest.raises(TypeError, match="needs dense data"):
        jaxsvm.fit_primal(sparse.eye_array(len(X), 10**5, format="csr"), SIGNS)


@pytest.mark.parametrize(("n_rows", "is_stored"), [(46_340, True), (46_341, False)])
def test_no_matrix_is_stored_whose_indices_would_overflow(n_rows, is_stored):
    rows = np.arange(n_rows)
    training = Training(RBF, np.ones((n_rows, 1)), rows % 3, np.ones(n_rows), rows)
    settings = Settings("auto", cache_size=10**5, backend=backends.NATIVE)
    assert suits_stored(training, 3, True, settings) == is_stored
