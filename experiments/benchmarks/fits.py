"""Single fits beside scikit-learn's, at the same tolerance."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn.svm

import jaxsvm
from experiments.benchmarks.measure import fit_once, fit_twice, print_table
from experiments.benchmarks.sets import Sets, Split

HEADER = ("Set", "Rows × features", "scikit-learn, s", "First call, s", "jaxsvm, s", "Speed-up")
HEADER_OF_SCORES = ("scikit-learn's score", "jaxsvm's score")


def _score(estimator: Any, data: Split) -> float:
    """Return the test accuracy, the R² or the share of inliers, in per cent."""
    if hasattr(estimator, "score"):
        return 100 * estimator.score(data.X_test, data.y_test)
    return 100 * float(np.mean(estimator.predict(data.X_test) > 0))


def _race(label: str, data: Split, estimator: str, **arguments: Any) -> list[Any]:
    arguments["cache_size"] = 1000
    peer, peer_time = fit_once(getattr(sklearn.svm, estimator)(**arguments), data.X, data.y)
    ours, first, later = fit_twice(getattr(jaxsvm, estimator)(**arguments), data.X, data.y)
    shape = "{:,} × {}".format(*data.X.shape)
    scores = _score(peer, data), _score(ours, data)
    return [label, shape, peer_time, first, later, peer_time / later, *scores]


def formulations(sets: Sets) -> None:
    """Time a regression and a one-class fit beside scikit-learn's."""

    def rows() -> Iterator[list[Any]]:
        data = sets.split("california_housing")
        centre, spread = data.y.mean(), data.y.std()
        data = data._replace(y=(data.y - centre) / spread, y_test=(data.y_test - centre) / spread)
        yield _race("california_housing, SVR", data, "SVR")
        yield _race("magic, one class", sets.split("magic"), "OneClassSVM")

    print_table("Other formulations", HEADER + HEADER_OF_SCORES, rows())


def hard_corners(sets: Sets) -> None:
    """Time two ill-conditioned fits beside scikit-learn's."""

    def rows() -> Iterator[list[Any]]:
        scaled, raw = sets.split("magic", 1200), sets.split("magic", 1200, raw=True)
        yield _race("magic, γ = 2⁻⁵, C = 2¹⁵", scaled, "SVC", gamma=2**-5, C=2**15)
        yield _race("magic unscaled, linear", raw, "SVC", kernel="linear")

    print_table("Hard corners", HEADER + HEADER_OF_SCORES, rows())
