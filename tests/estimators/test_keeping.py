"""Every way of keeping a model gives its scores, for every estimator and every kind of kernel."""

import copy
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import jaxsvm
from jaxsvm import kernels
from tests.problems import classes

X, Y = classes()
# The largest size in each column is 1, so the pipeline's scaler changes nothing.
X, NEW = X / abs(X).max(axis=0), classes(seed=1)[0][:20] / 3
HALVES = [np.array_split(np.arange(len(Y)), 2)]


class Cauchy(kernels.Stationary):
    def profile(self, distance):
        return 1 / (1 + distance**2)


def equinox_module():
    return eqx.nn.MLP(3, 3, 8, 1, key=jax.random.key(0))


def flax_model():
    linen = pytest.importorskip("flax.linen")
    model = linen.Sequential([linen.Dense(8), linen.relu, linen.Dense(3)])
    return jax.tree_util.Partial(model.apply, model.init(jax.random.key(0), X[0]))


def closure():
    W = np.random.default_rng(0).normal(size=(3, 3))
    return lambda row: jnp.tanh(W @ row)


KERNELS = {
    "built-in": lambda: kernels.RBF(0.5),
    "summed": lambda: kernels.RBF(0.5) + 0.5 * kernels.Linear(),
    "Stationary": lambda: Cauchy(0.5),
    "Custom": lambda: kernels.Custom(lambda s, x, z: jnp.exp(-s * ((x - z) ** 2).sum()), 2.0),
    "callable": lambda: Matern(0.5),
    "equinox": lambda: kernels.Mapped(equinox_module(), kernels.RBF(0.5)),
    "flax": lambda: kernels.Mapped(flax_model(), kernels.RBF(0.5)),
    "closure": lambda: kernels.Mapped(closure(), kernels.RBF(0.5)),
}
WITHOUT_CODE = ("built-in", "summed")

ON_LANDMARKS = {"n_landmarks": 16, "random_state": 0}
TUNED = {"max_steps": 1, "cv": HALVES, "random_state": 0}
ESTIMATORS = {
    "SVC": {},
    "NuSVC": {},
    "SVR": {},
    "NuSVR": {},
    "OneClassSVM": {},
    "NystromSVC": ON_LANDMARKS,
    "NystromSVR": ON_LANDMARKS,
    "RankSVM": ON_LANDMARKS,
    "TunedSVC": TUNED,
    "TunedSVR": TUNED,
}
# The rest need single rows' values or slopes, which a function of whole matrices does not give.
TAKE_CALLABLES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")


def scores(model):
    return getattr(model, "decision_function", model.predict)(NEW)


def queries(name, prefix=""):
    return {f"{prefix}groups": np.arange(len(Y)) // 16} if name == "RankSVM" else {}


def searched(search, svm):
    """Its one split trains on every row, so the score shows that the search's own fit is right."""
    options = {"cv": [(np.arange(len(Y)), np.arange(20))], "error_score": "raise"}
    found = search(svm, {"tol": [svm.tol]}, scoring=lambda model, X, y: scores(model)[0], **options)
    found.fit(X, Y)
    assert_allclose(found.best_score_, scores(found)[0], atol=1e-2)
    return found


@pytest.mark.filterwarnings("ignore:The tuned model")
@pytest.mark.parametrize("kind", KERNELS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_kept_model_gives_the_same_scores(name, kind, tmp_path):
    svm = getattr(jaxsvm, name)(kernel=KERNELS[kind](), **ESTIMATORS[name])
    if kind == "callable" and name not in TAKE_CALLABLES:
        with pytest.raises(ValueError, match=r"an instance of 'jaxsvm\.kernels.*Kernel'"):
            svm.fit(X, Y, **queries(name))
        return
    unfitted = pickle.loads(pickle.dumps(svm))
    expected = scores(svm.fit(X, Y, **queries(name)))
    assert np.ptp(expected) > 0.01
    pipeline = make_pipeline(MaxAbsScaler(), clone(unfitted))
    kept = {
        "deepcopy": copy.deepcopy(svm),
        "pickle": pickle.loads(pickle.dumps(svm)),
        "clone in a pipeline": pipeline.fit(X, Y, **queries(name, f"{name.lower()}__")),
    }
    if kind in WITHOUT_CODE:
        jaxsvm.save(svm, tmp_path / "model")
        kept["save"] = jaxsvm.load(tmp_path / "model")
    else:
        with pytest.raises(ValueError, match="pickle"):
            jaxsvm.save(svm, tmp_path / "model")
    # A search keeps `groups` for its splitter, unless metadata is routed.
    for search in (GridSearchCV, jaxsvm.SweepCV) if name != "RankSVM" else ():
        kept[search.__name__] = searched(search, svm)
    for way, model in kept.items():
        assert_allclose(scores(model), expected, atol=1e-6, err_msg=way)
