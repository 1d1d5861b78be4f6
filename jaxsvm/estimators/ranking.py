"""The ranking SVM, as in SVMlight."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import validate_data

from jaxsvm.estimators.arguments import COUNT, LANDMARK_COUNT, POSITIVE, among, argument, at_least
from jaxsvm.estimators.inputs import as_targets
from jaxsvm.estimators.nystrom import OnLandmarks
from jaxsvm.estimators.placement import Work
from jaxsvm.estimators.primal import Problems, Weights
from jaxsvm.estimators.tuner import Tuner
from jaxsvm.kernel_names import COMPUTED
from jaxsvm.kernels.base import Kernel
from jaxsvm.primal.host_rows import HostRows
from jaxsvm.primal.linear import CLASS_LOSSES
from jaxsvm.primal.pair_loss import PairLoss, levels_of, pairwise_accuracy
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.selection.rank_search import search_ranking
from jaxsvm.solvers.settings import Settings


def _required(groups: ArrayLike | None) -> ArrayLike:
    if groups is None:
        raise ValueError(
            "RankSVM needs groups, the query of each row; for one query, pass np.zeros(len(y)). "
            "SweepCV passes them on, and scikit-learn's searches do after "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    return groups


def _queries(groups: ArrayLike | None, y: np.ndarray) -> np.ndarray:
    """Numbered from 0."""
    names = check_array(groups, ensure_2d=False, dtype=None, input_name="groups")
    check_consistent_length(names, y)
    if names.ndim != 1 or ((queries := pd.factorize(names)[0]) < 0).any():
        raise ValueError("groups must name one query for each row.")
    return queries


class RankSVM(OnLandmarks):
    """Scores that put each query's rows in the order of y; higher is earlier.

    Each pair in a query with yᵢ > yⱼ costs C · loss(f(xᵢ) − f(xⱼ)). Any kernel but "linear" is
    taken on landmarks.
    """

    C: float = argument(1.0, POSITIVE, kw_only=False)
    kernel: str | Kernel = argument("linear", among(*COMPUTED), Kernel, kw_only=False)
    loss: str = argument("squared_hinge", among(*CLASS_LOSSES), kw_only=False)
    tol: float = argument(1e-4, POSITIVE, kw_only=False)

    fit_intercept = False  # it would cancel in every pair
    # Under metadata routing, it asks for the queries unbidden.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    # Up to scikit-learn 1.9, a pipeline's `score` fails unless its last step knows of weights.
    __metadata_request__score: ClassVar[dict[str, Any]] = {"groups": True, "sample_weight": None}

    def fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` names each row's query, and is required. The rows may be in any order."""
        return self._fit_with(X, y, _required(groups))

    def _fit(
        self, rows: HostRows, y: np.ndarray, groups: ArrayLike | None, settings: Settings
    ) -> None:
        # Any padding is a query of its own, with no pairs.
        grades, queries = map(rows.padded, (as_targets(y), 1 + _queries(groups, y)))
        if not (levels := levels_of(grades, queries)):
            raise ValueError("No query has two different values of y: 1 sample or class in each.")
        loss = PairLoss(levels, np.array(self.C, float), self.loss == "squared_hinge")
        self._solve(rows, Weights(*np.ones((2, len(y)))), Problems(lambda _: loss), settings)

    @property
    def _has_landmarks(self) -> bool:
        return self.kernel != "linear"

    def score(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> float:
        """The share of pairs that are put in order, where a tie counts half."""
        check_consistent_length(scores := self.predict(X), y := as_targets(y))
        return pairwise_accuracy(y, scores, _queries(_required(groups), y))


class TunedRankSVM(Tuner):
    """A `RankSVM` whose C, and any γ, are chosen on whole queries that are held out."""

    kernel: str = argument("linear", among(*COMPUTED), kw_only=False)
    cv: int = argument(5, at_least(2))
    degree: int = argument(3, COUNT)
    n_landmarks: int = argument(1000, LANDMARK_COUNT)
    random_state: int | None = argument(None, COUNT, None)

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    __metadata_request__score: ClassVar[dict[str, Any]] = {"groups": True, "sample_weight": None}

    def fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` names each row's query, and is required. `max_time` bounds the search."""
        self._validate_params()  # the estimate of the work reads them
        n_landmarks = None if self.kernel == "linear" else self.n_landmarks
        with self._fitting(Work.of_primal_fit(X, n_landmarks)) as draft:
            settings = Settings.of("newton", self._controls())
            rows, grades = validate_data(draft, X, y, dtype=np.float64, accept_sparse="csr")
            queries = _queries(_required(groups), grades := as_targets(grades))
            shared = ("kernel", "degree", "n_landmarks", "tol", "random_state")
            svm = RankSVM(**{name: getattr(self, name) for name in shared})
            draft.history_ = search_ranking(svm, rows, grades, queries, self.cv, settings)
            draft.best_params_ = dict(min(draft.history_, key=lambda record: record["loss"]))
            draft.best_loss_ = draft.best_params_.pop("loss")
            draft.best_estimator_ = svm.set_params(**draft.best_params_, **self._placement()).fit(
                rows, grades, queries
            )
        return self

    def score(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> float:
        """Return `best_estimator_`'s pairwise accuracy within the queries that `groups` names."""
        return self._ask("score", X, y, groups)
