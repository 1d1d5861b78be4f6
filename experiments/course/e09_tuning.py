"""Tuning all nine cells, by descent and by a sweep.

A sweep tries every point of a grid, and a descent follows the gradient of the validation loss. Both
see only the training rows. They validate on a quarter of those, or on all of them in five folds.
"""

from typing import Any

from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit

import jaxsvm
from experiments.course.e08_preprocessing import cells
from experiments.course.lab import Lab, Split
from experiments.course.report import Report

C_GRID, GAMMA_GRID = [0.01, 0.1, 1, 10, 100], [0.003, 0.03, 0.3, 3]


def by_descent(data: Split, svm: Any, cv: Any) -> tuple[Any, int, float]:
    """Tune by descent. Return the search, how many points it tried, and its validation accuracy."""
    search = jaxsvm.TunedSVC(svm.kernel, degree=svm.degree, cv=cv).fit(data.X, data.y)
    # The descent follows a smooth loss. A sweep of its one result scores it as the grid is scored.
    scored = jaxsvm.SweepCV(search.best_estimator_, {}, cv=cv, refit=False).fit(data.X, data.y)
    return search, len(search.history_), scored.best_score_


def by_sweep(data: Split, svm: Any, cv: Any) -> tuple[Any, int, float]:
    """Tune over a grid, and return the same three things."""
    grid = {"C": C_GRID} if svm.kernel == "linear" else {"C": C_GRID, "gamma": GAMMA_GRID}
    search = jaxsvm.SweepCV(svm, grid, cv=cv).fit(data.X, data.y)
    return search, len(search.cv_results_["params"]), search.best_score_


def run(lab: Lab, report: Report) -> None:
    schemes = {
        "a validation set": StratifiedShuffleSplit(1, test_size=0.25, random_state=lab.seed),
        "cross-validation": StratifiedKFold(5, shuffle=True, random_state=lab.seed),
    }
    chosen = list(cells(lab))
    if lab.quick:
        chosen = [chosen[-2]]  # This is the RBF kernel on standardised rows.
    for scheme, cv in schemes.items():
        rows = []
        for cell, data, svm in chosen:
            for method, tune in (("descent", by_descent), ("sweep", by_sweep)):
                search, n_points, accuracy = tune(data, svm, cv)
                row = cell | {"method": method}
                for name in ("C", "gamma", "coef0"):
                    row[name] = search.best_params_.get(name, "")
                row["fits"] = n_points * cv.get_n_splits()
                row["validation error"] = 100 * (1 - accuracy)
                rows.append(row | data.errors(search))
        report.table(scheme, f"What does tuning find with {scheme}?", rows)
