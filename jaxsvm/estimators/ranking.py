"""The ranking SVM, as in SVMlight."""

from functools import partial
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
from jaxsvm.estimators.primal import PrimalProblems
from jaxsvm.estimators.tuner import Tuner
from jaxsvm.fitting.docstrings import with_entries_of
from jaxsvm.kernel_names import COMPUTED
from jaxsvm.kernels.base import Kernel
from jaxsvm.primal.host_rows import HostRows
from jaxsvm.primal.linear import CLASS_LOSSES
from jaxsvm.primal.pair_loss import PairLoss, levels_of, pairwise_accuracy
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.selection.rank_search import search_ranking
from jaxsvm.solvers.settings import Settings


def _required(groups: ArrayLike | None) -> ArrayLike:
    """Return `groups`, or explain how to give them if they are missing."""
    if groups is None:
        raise ValueError(
            "RankSVM needs groups, the query of each row; for one query, pass np.zeros(len(y)). "
            "SweepCV passes them on, and scikit-learn's searches do after "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    return groups


def _queries(groups: ArrayLike | None, y: np.ndarray) -> np.ndarray:
    """Check the names of the rows' queries, and number them from 0."""
    names = check_array(groups, ensure_2d=False, dtype=None, input_name="groups")
    check_consistent_length(names, y)
    if names.ndim != 1 or ((queries := pd.factorize(names)[0]) < 0).any():
        raise ValueError("groups must name one query for each row.")
    return queries


class RankSVM(OnLandmarks):
    """The ranking SVM, whose scores put each query's rows in the order of their grades.

    It minimises ½‖w‖² + C Σ loss(f(xᵢ) − f(xⱼ)), summed over the pairs of rows of one query with
    yᵢ > yⱼ. A higher score is earlier. There is no intercept.

    Parameters
    ----------
    kernel : str or Kernel, default="linear"
        A kernel as for `NystromSVC`. Any but "linear" is approximated on landmarks.
    loss : {"hinge", "squared_hinge"}, default="squared_hinge"
        The loss of a pair whose scores differ by d: max(0, 1 − d), or its square.
    tol : float, default=1e-4
        The relative duality gap at which the fit stops.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights of the features. The "linear" kernel has these in place of landmarks.
    """

    C: float = argument(1.0, POSITIVE, kw_only=False)
    kernel: str | Kernel = argument("linear", among(*COMPUTED), Kernel, kw_only=False)
    loss: str = argument("squared_hinge", among(*CLASS_LOSSES), kw_only=False)
    tol: float = argument(1e-4, POSITIVE, kw_only=False)

    fit_intercept = False  # It would cancel in every pair.
    # Under metadata routing, it asks for the queries by default.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    # Up to scikit-learn 1.9, a pipeline's `score` fails unless its last step knows of weights.
    __metadata_request__score: ClassVar[dict[str, Any]] = {"groups": True, "sample_weight": None}

    def fit(self, X: MatrixLike, y: ArrayLike | None, groups: ArrayLike | None = None) -> Self:
        """Fit the ranking. The rows may be in any order.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            The rows.
        y : array of shape (n_rows,)
            The grade of each row, of which higher is better.
        groups : array of shape (n_rows,)
            The query of each row. It is required, so for a single query pass zeros.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit_on_device(X, y, _required(groups))

    def _fit_rows(
        self, rows: HostRows, y: np.ndarray, groups: ArrayLike | None, settings: Settings
    ) -> None:
        """Fit the loss on the pairs within each query, without forming those pairs."""
        # Any padding is a query of its own, with no pairs.
        grades, queries = map(rows.padded, (as_targets(y), 1 + _queries(groups, y)))
        if not (levels := levels_of(grades, queries)):
            raise ValueError("No query has two different values of y: 1 sample or class in each.")
        loss = partial(PairLoss, levels, np.array(self.C, float), self.loss == "squared_hinge")
        self._solve(rows, PrimalProblems([loss], np.ones(len(y)), np.ones(len(y))), settings)

    @property
    def _has_landmarks(self) -> bool:
        return self.kernel != "linear"

    @with_entries_of(fit.__doc__)
    def score(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> float:
        """Return the pairwise accuracy.

        Returns
        -------
        float
            The share of the pairs within queries that are put in order. A tie counts half.
        """
        check_consistent_length(scores := self.predict(X), y := as_targets(y))
        return pairwise_accuracy(y, scores, _queries(_required(groups), y))


class TunedRankSVM(Tuner):
    """A `RankSVM` whose C, and any γ, are chosen on whole queries that are held out.

    It multiplies C by ten until the cross-validated share of pairs in order stops rising. Its loss
    is one minus that share.

    Parameters
    ----------
    kernel : str, default="linear"
        The name of a kernel, as for `RankSVM`.
    cv : int, default=5
        The number of folds, each of which has whole queries.
    degree : int, default=3
        The degree of the "poly" kernel.
    n_landmarks : int, default=1000
        The number of landmarks of the final fit, for any kernel but "linear".
    random_state : int or None, default=None
        The seed of the sample of queries, and of the landmarks. None is a fixed seed.
    tol : float, default=1e-3
        The relative duality gap at which the final fit stops.
    """

    kernel: str = argument("linear", among(*COMPUTED), kw_only=False)
    cv: int = argument(5, at_least(2))
    degree: int = argument(3, COUNT)
    n_landmarks: int = argument(1000, LANDMARK_COUNT)
    random_state: int | None = argument(None, COUNT, None)

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    __metadata_request__score: ClassVar[dict[str, Any]] = {"groups": True, "sample_weight": None}

    @with_entries_of(RankSVM.fit.__doc__)
    def fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Search on a sample of the queries, and then fit all the rows.

        Returns
        -------
        self
            The fitted tuner.
        """
        self._validate_params()  # The estimate of the work reads them.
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

    @with_entries_of(RankSVM.fit.__doc__)
    def score(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> float:
        """Return the pairwise accuracy of `best_estimator_`.

        Returns
        -------
        float
            The share of the pairs within queries that are put in order. A tie counts half.
        """
        return self._ask("score", X, y, groups)
