"""How exact the answers are: against published figures, scikit-learn and finite differences."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sklearn.svm
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_svmlight_files
from sklearn.metrics import log_loss
from sklearn.preprocessing import MinMaxScaler

import jaxsvm
from experiments.benchmarks.measure import print_table
from experiments.benchmarks.sets import Sets

# From Hsu, Chang and Lin's practical guide: the default γ, the tuned (C, γ), and three accuracies.
GUIDE = {
    "svmguide1": (1 / 4, (2, 2), (66.925, 96.15, 96.875)),
    "svmguide3": (1 / 21, (128, 0.125), (2.439, 12.195, 87.805)),
}


def svmguide(sets: Sets) -> None:
    """Repeat the accuracies that LIBSVM's practical guide publishes."""
    if sets.guide is None:
        print("\nsvmguide is skipped: it needs --guide, a folder with the guide's files.")
        return

    def rows(folder: Any) -> Iterator[list[Any]]:
        for name, (gamma, (C, tuned_gamma), published) in GUIDE.items():
            X, y, X_test, y_test = load_svmlight_files([folder / name, folder / f"{name}.t"])
            raw = X.toarray(), X_test.toarray()
            scaled = tuple(map(MinMaxScaler((-1, 1)).fit(raw[0]).transform, raw))
            runs: dict[str, Any] = {
                "raw, default": (jaxsvm.SVC(gamma=gamma), raw, published[0]),
                "scaled, default": (jaxsvm.SVC(gamma=gamma), scaled, published[1]),
                "scaled, the guide's tuning": (
                    jaxsvm.SVC(C=C, gamma=tuned_gamma),
                    scaled,
                    published[2],
                ),
                "scaled, TunedSVC": (jaxsvm.TunedSVC(), scaled, published[2]),
            }
            for setting, (svm, (train, test), expected) in runs.items():
                accuracy = 100 * svm.fit(train, y).score(test, y_test)
                yield [name, len(y_test), setting, f"{expected:.3f}", f"{accuracy:.3f}"]

    header = ("Set", "Test rows", "Setting", "Published", "jaxsvm")
    print_table("The LIBSVM guide's accuracies", header, rows(sets.guide))


def agreement(sets: Sets) -> None:
    """Compare each estimator's support vectors and scores with scikit-learn's."""
    cases = {
        "SVC": "pendigits",
        "NuSVC": "spambase",
        "SVR": "abalone",
        "NuSVR": "cpu_act",
        "OneClassSVM": "phoneme",
    }

    def compare(estimator: str, kernel: str, form: Any) -> tuple[float, bool]:
        data = sets.split(cases[estimator], 700, 500)
        distinct = np.sort(np.unique(data.X, axis=0, return_index=True)[1])
        # Away from the origin, where a linear one-class SVM has w = 0.
        X, X_test, y = form(data.X[distinct] + 0.5), form(data.X_test + 0.5), data.y[distinct]
        arguments = {"kernel": kernel, "tol": 1e-6}
        if estimator.endswith("SVC"):
            arguments |= {"break_ties": False, "decision_function_shape": "ovo"}
        ours, peer = (
            getattr(module, estimator)(**arguments).fit(X, y) for module in (jaxsvm, sklearn.svm)
        )
        method = "predict" if estimator.endswith("SVR") else "decision_function"
        found, expected = (getattr(svm, method)(X_test) for svm in (ours, peer))
        return np.abs(found - expected).max() / np.abs(expected).max(), np.array_equal(
            ours.support_, peer.support_
        )

    def rows() -> Iterator[list[Any]]:
        for estimator, name in cases.items():
            variants = itertools.product(("linear", "poly", "rbf"), (np.asarray, sparse.csr_matrix))
            errors, same = zip(*(compare(estimator, *variant) for variant in variants), strict=True)
            yield [estimator, name, f"{max(errors):.0e}", f"{sum(same)} of {len(same)}"]

    header = ("Estimator", "Set", "Largest relative score difference", "Same `support_`")
    print_table("Agreement with scikit-learn", header, rows())


def probabilities(sets: Sets) -> None:
    """Compare the test log loss with that of scikit-learn's calibration."""

    def rows() -> Iterator[list[Any]]:
        for name in ("magic", "spambase", "pendigits", "covtype20k"):
            data = sets.split(name, 3000)
            models = (
                CalibratedClassifierCV(sklearn.svm.SVC(), ensemble=False),
                jaxsvm.SVC(probability=True),
            )
            predicted = (model.fit(data.X, data.y).predict_proba(data.X_test) for model in models)
            yield [
                name,
                *(f"{log_loss(data.y_test, p, labels=np.unique(data.y)):.4f}" for p in predicted),
            ]

    print_table("Test log loss", ("Set", "`CalibratedClassifierCV`", "jaxsvm"), rows())


def gradients(sets: Sets) -> None:
    """Compare a validation loss's gradient with central differences."""
    data = sets.split("magic", 1000, 1000)
    points = np.log(list(itertools.product((1.0, 2.0, 4.0), (0.3, 3.0, 30.0))))

    def loss(logs: Any, dtype: Any, tol: float) -> jax.Array:
        sigma, C = jnp.exp(logs.astype(dtype))
        model = jaxsvm.fit_svc(
            jaxsvm.kernels.RBF(sigma), data.X.astype(dtype), 2 * data.y - 1, C, tol=tol
        )
        scores = model.decision_function(data.X_test.astype(dtype))
        return jax.nn.softplus((1 - 2 * data.y_test) * scores).mean()

    def differences(logs: np.ndarray, step: float = 1e-5) -> np.ndarray:
        ends = [
            [loss(logs + sign * step * axis, np.float64, 1e-10) for sign in (1, -1)]
            for axis in np.eye(2)
        ]
        return np.subtract(*np.transpose(ends)) / (2 * step)

    def rows() -> Iterator[list[Any]]:
        truth = np.array([differences(logs) for logs in points])
        for dtype, tol in ((np.float64, 1e-6), (np.float64, 1e-3), (np.float32, 1e-3)):
            found = np.array([jax.grad(loss)(logs, dtype, tol) for logs in points])
            errors = np.linalg.norm(found - truth, axis=1) / np.linalg.norm(truth, axis=1)
            yield [dtype.__name__, f"{tol:g}", f"{np.median(errors):.0e}", f"{errors.max():.0e}"]

    with jax.enable_x64(True):
        print_table("Gradient error", ("Precision", "`tol`", "Median", "Largest"), rows())
