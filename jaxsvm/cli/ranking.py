"""`--type rank`: a search that holds out whole queries, and the metrics of a ranking."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from jaxsvm.cli.quality import finite
from jaxsvm.estimators import kernel_choice
from jaxsvm.estimators.ranking import RankSVM
from jaxsvm.estimators.scoring import LEAST_SKILL
from jaxsvm.primal.pairs import pairwise_accuracy
from jaxsvm.runtime import threads
from jaxsvm.runtime.control import on_host
from jaxsvm.solvers.watch import Watch, progress_bar

# The search takes whole queries up to about this many rows; fewer for a kernel, which costs more.
LINEAR_ROWS, KERNEL_ROWS, SEARCH_LANDMARKS = 20_000, 4000, 250
# C, in units that give a row's pairs about a classifier's C = 1; and multiples of gamma="scale".
PRICES, GAMMAS = 10.0 ** np.arange(-3, 4), (1.0, 0.2, 5.0)
# A larger C is not tried after so many that gained under this much accuracy.
PATIENCE, LEAST_GAIN = 2, 1e-4
TOP = 10


class RankSearch:
    """C, and a kernel's γ, by cross-validated pairwise accuracy."""

    def __init__(self, svm: RankSVM, n_folds: int, max_time: float | None) -> None:
        self.svm, self.n_folds, self.max_time = svm, n_folds, max_time

    def fit(self, X: Any, y: np.ndarray, groups: np.ndarray) -> Self:
        watch, (rows, queries) = Watch(self.max_time), self._sample(y, groups)
        X_sample, y_sample = X[rows], y[rows]
        gammas, unit = self._scales(X_sample, queries)
        self.history_: list[dict[str, Any]] = []
        bar = progress_bar("tuning", len(gammas) * len(PRICES), None)
        for gamma in gammas:
            best, idle = 0.0, 0
            for C in unit * PRICES:
                if idle == PATIENCE or (self.history_ and not watch.in_time):
                    break
                point = {"C": float(C), "gamma": gamma}
                accuracy = self._accuracy(point, X_sample, y_sample, queries)
                self.history_.append({"params": point, "accuracy": accuracy})
                best, idle = (accuracy, 0) if accuracy > best + LEAST_GAIN else (best, idle + 1)
                if bar is not None:
                    bar.update()
        if bar is not None:
            bar.close()
        chosen = max(self.history_, key=lambda record: record["accuracy"])
        self.best_loss_ = 1 - chosen["accuracy"]
        self.best_estimator_ = clone(self.svm).set_params(**chosen["params"]).fit(X, y, groups)
        return self

    def _sample(self, y: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of some queries that have pairs, and those queries' numbers."""
        by_query = pd.Series(y).groupby(codes := pd.factorize(groups)[0])
        useful = np.flatnonzero(by_query.nunique() > 1)
        if len(useful) < 2:
            raise ValueError("tuning needs two queries whose labels differ; use `jaxsvm fit`")
        useful = np.random.default_rng(self.svm.random_state).permutation(useful)
        most = LINEAR_ROWS if self.svm.kernel == "linear" else KERNEL_ROWS
        count = np.searchsorted(by_query.size().to_numpy()[useful].cumsum(), most) + 1
        numbers = pd.Index(useful[: max(count, self.n_folds)]).get_indexer(codes)
        return np.flatnonzero(numbers >= 0), numbers[numbers >= 0]

    def _scales(self, X: Any, queries: np.ndarray) -> tuple[list[Any], float]:
        """The values of γ to try, and the unit of C."""
        kernel, moments = self.svm.kernel, kernel_choice.moments_of(X, np.ones(len(queries)))
        pairs_per_row = np.bincount(queries)[queries].mean() / 2
        if kernel == "linear":
            return ["scale"], 1 / ((moments.variance * X.shape[1] or 1) * pairs_per_row)
        gamma = kernel_choice.gamma_value(kernel, "scale", X.shape[1], lambda: moments)
        return [gamma * multiple for multiple in GAMMAS], 10 / pairs_per_row

    def _accuracy(self, point: dict[str, Any], X: Any, y: np.ndarray, queries: Any) -> float:
        folds, scores = queries % self.n_folds, np.zeros(len(y))
        # Looser than a final fit needs, since only the order of the scores matters.
        svm = clone(self.svm).set_params(**point, tol=max(self.svm.tol, 1e-2), n_jobs=1)
        svm.set_params(n_landmarks=min(svm.n_landmarks, SEARCH_LANDMARKS))

        def score(fold: int) -> None:
            train, held = folds != fold, folds == fold
            scores[held] = clone(svm).fit(X[train], y[train], queries[train]).predict(X[held])

        threads.side_by_side(score, np.unique(folds).tolist())
        return on_host(pairwise_accuracy, y, scores, queries)


def ndcg(y: np.ndarray, scores: np.ndarray, queries: np.ndarray, top: float = np.inf) -> float:
    """The mean over the queries that have any gain. A label is its gain, and ties share theirs."""
    rows = pd.DataFrame({"gain": y - min(y.min(), 0), "score": scores, "query": queries})

    def total(key: str) -> pd.Series:
        place = rows.groupby("query")[key].rank(method="first", ascending=False)
        gains = rows.groupby(["query", key])["gain"].transform("mean")
        return (gains * (place <= top) / np.log2(place + 1)).groupby(rows["query"]).sum()

    return float((total("score") / total("gain")).mean())


def quality(svm: RankSVM, parts: dict[str, tuple[Any, Any, Any]]) -> dict[str, Any]:
    """`parts` holds (X, y, queries). An error is the share of pairs that are out of order."""
    result: dict[str, Any] = {}
    for part, (X, y, groups) in parts.items():
        scores, (queries, names) = svm.predict(X), pd.factorize(groups)
        accuracy = on_host(pairwise_accuracy, y, scores, queries)
        result |= {f"n_{part}": len(y), f"n_{part}_queries": len(names)}
        result[f"{part}_error"] = finite(1 - accuracy)
    if "test" not in parts or result["test_error"] is None:
        return result
    metrics = {"ndcg": ndcg(y, scores, queries), f"ndcg_at_{TOP}": ndcg(y, scores, queries, TOP)}
    return result | {
        "baseline_error": 0.5,
        "test_metrics": {"pairwise_accuracy": accuracy} | metrics,
        "judged_by": "pairwise_accuracy",
        "beats_baseline": accuracy >= (1 + LEAST_SKILL) / 2,
    }
