"""The ranking SVM, as in SVMlight."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils._param_validation import StrOptions

from jaxsvm.estimators.nystrom import OnLandmarks
from jaxsvm.estimators.primal import Problems, Weights
from jaxsvm.estimators.shares import Share
from jaxsvm.estimators.training import as_targets, keep_arguments
from jaxsvm.models.linear import CLASS_LOSSES
from jaxsvm.primal.pairs import PairLoss, levels_of, pairwise_accuracy
from jaxsvm.runtime.control import on_host
from jaxsvm.solvers.watch import Watch


def _required(groups: Any) -> Any:
    if groups is None:
        raise ValueError(
            "RankSVM needs groups, the query of each row; for one query, pass np.zeros(len(y)). "
            "SweepCV passes them on, and scikit-learn's searches do after "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    return groups


def _queries(groups: Any, y: np.ndarray) -> np.ndarray:
    """Numbered from 0."""
    groups = check_array(groups, ensure_2d=False, dtype=None, input_name="groups")
    check_consistent_length(groups, y)
    if groups.ndim != 1 or ((queries := pd.factorize(groups)[0]) < 0).any():
        raise ValueError("groups must name one query for each row.")
    return queries


class RankSVM(OnLandmarks):
    """Scores that put each query's rows in the order of y.

    Each pair in a query with yᵢ > yⱼ costs C · loss(f(xᵢ) − f(xⱼ)). Any kernel but "linear" is
    taken on landmarks.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **OnLandmarks._parameter_constraints,
        "loss": [StrOptions(set(CLASS_LOSSES))],
    }
    fit_intercept = False  # it would cancel in every pair
    # Under metadata routing, it asks for the queries unbidden.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    # Up to scikit-learn 1.9, a pipeline's `score` fails unless its last step knows of weights.
    __metadata_request__score: ClassVar[dict[str, Any]] = {"groups": True, "sample_weight": None}

    def __init__(
        self,
        C: float = 1.0,
        kernel: Any = "linear",
        loss: str = "squared_hinge",
        tol: float = 1e-4,
        *,
        gamma: str | float = "scale",
        n_landmarks: int = 1000,
        degree: int = 3,
        coef0: float = 0.0,
        max_iter: int = 1000,
        max_time: float | None = None,
        verbose: bool = False,
        random_state: Any = None,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` names each row's query, and is required. The rows may be in any order."""
        return self._fit_with(X, y, _required(groups))

    def _fit(self, rows: Share, y: Any, groups: Any, watch: Watch) -> None:
        # Any padding is a query of its own, with no pairs.
        grades, queries = map(rows.padded, (as_targets(y), 1 + _queries(groups, y)))
        if not (levels := levels_of(grades, queries)):
            raise ValueError("No query has two different values of y: 1 sample or class in each.")
        loss = PairLoss(levels, np.float64(self.C), self.loss == "squared_hinge")
        self._solve(rows, Weights(*np.ones((2, len(y)))), Problems(lambda _: loss), watch)

    @property
    def _has_landmarks(self) -> bool:
        return self.kernel != "linear"

    def predict(self, X: Any) -> np.ndarray:
        """A score for each row; higher is earlier."""
        return self._scores(X)

    def score(self, X: Any, y: Any, groups: Any = None) -> float:
        """The share of pairs that are put in order, where a tie counts half."""
        check_consistent_length(scores := self.predict(X), y := as_targets(y))
        return on_host(pairwise_accuracy, y, scores, _queries(_required(groups), y))
