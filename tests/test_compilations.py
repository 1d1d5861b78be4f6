"""Small work compiles nothing. Large work compiles a few tiles, and none for a number of rows.

Each test has a width of its own, so that no other test's code can serve it.
"""

from collections import Counter

import jax
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_array_equal

import jaxsvm
from jaxsvm import native
from jaxsvm.kernel_names import COMPUTED
from jaxsvm.runtime import compiling
from tests.problems import classes, signs


@pytest.fixture
def compilations():
    """Of each function that is lowered for XLA, which a cache on disk does not spare."""
    counts = Counter()

    def note(event, _, fun_name=None, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            counts[fun_name.removeprefix("jit(").removesuffix(")")] += 1

    # A process makes these two trials only once.
    compiling._accepted(compiling.TILE_OPTIONS)
    native._xla_accepts()
    jax.monitoring.register_event_duration_secs_listener(note)
    yield counts
    jax.monitoring.unregister_event_duration_listener(note)


def test_30_sizes_of_an_estimator_compile_nothing(compilations):
    for k, n in enumerate(np.linspace(30, 3000, 30, dtype=int)):
        X, y = classes(2 + k % 3, n=n, d=3 + k, spread=0.5)
        svm = jaxsvm.SVC(C=1 + k, kernel=COMPUTED[k % 2], probability=k % 5 == 0).fit(X, y)
        assert svm.score(X, y) > 0.5
    assert not compilations


def test_20_sizes_of_a_function_and_its_predictions(compilations):
    for n in np.linspace(50, 2500, 20, dtype=int):
        X, y = signs(n=n, d=9)
        model = jaxsvm.fit_svc(jaxsvm.kernels.RBF(3.0), X, y)
        assert np.mean(np.asarray(model.predict(X)) == y) > 0.8
    assert not compilations


def test_a_large_fit_and_its_prediction_share_their_products(compilations):
    for n in (4500, 6000):
        rows, y = classes(n=n, d=19)
        jaxsvm.SVC().fit(rows, y).decision_function(np.tile(rows, (4, 1)))
    assert compilations == {"_chunk_product": 2, "between": 1}, "a product for each precision"


def test_26_classes_of_a_user_s_kernel_compile_one_tile(compilations):
    class Gaussian(jaxsvm.kernels.RBF):
        pass

    X, y = classes(26, n=260, d=11, spread=0.05)
    svm = jaxsvm.SVC(C=10, kernel=Gaussian(2.0), solver="smo").fit(X, y)
    assert compilations == {"prepare_whole": 1, "between": 1}
    peer = sklearn.svm.SVC(C=10, gamma=1 / 8, break_ties=True)
    assert_array_equal(svm.predict(X), peer.fit(X, y).predict(X))


def test_more_tables_and_folds_compile_only_their_loss(compilations):
    jaxsvm.TunedSVC(["rbf", "linear"], max_steps=2).fit(*classes(n=600, d=13))
    assert compilations["_tile_slope"] == 1
    assert compilations["loss_and_slope"] <= 1, "for every family"
    jaxsvm.TunedSVC(max_steps=2).fit(*classes(n=200, d=13))
    assert compilations["_tile_slope"] == 2, "few rows have a smaller tile"
    compilations.clear()
    for n, cv in ((400, 3), (900, 4)):
        jaxsvm.TunedSVC(["rbf", "linear"], cv=cv, max_steps=2).fit(*classes(n=n, d=13))
    assert set(compilations) <= {"loss_and_slope"}
