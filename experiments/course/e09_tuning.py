"""Tuning all nine cells, by descent and by a sweep.

Both see only the training rows: a quarter of them as a validation set, or all in five folds.
"""

from typing import Any

from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit

import jaxsvm
from experiments.course.e08_preprocessing import cells
from experiments.course.lab import Lab, Split
from experiments.course.report import Report

C_GRID, GAMMA_GRID = [0.01, 0.1, 1, 10, 100], [0.003, 0.03, 0.3, 3]


def by_descent(data: Split, svm: Any, cv: Any) -> tuple[Any, int, float]:
    """The search, the points that it tried, and its validation accuracy."""
    search = jaxsvm.TunedSVC(svm.kernel, degree=svm.degree, cv=cv).fit(data.X, data.y)
    # The descent follows a smooth loss, so its accuracy takes one more look.
    scored = jaxsvm.SweepCV(search.best_estimator_, {}, cv=cv, refit=False).fit(data.X, data.y)
    return search, len(search.history_), scored.best_score_


def by_sweep(data: Split, svm: Any, cv: Any) -> tuple[Any, int, float]:
    grid = {"C": C_GRID} | ({} if svm.kernel == "linear" else {"gamma": GAMMA_GRID})
    search = jaxsvm.SweepCV(svm, grid, cv=cv).fit(data.X, data.y)
    return search, len(search.cv_results_["params"]), search.best_score_


def run(lab: Lab, report: Report) -> None:
    schemes = {
        "a validation set": StratifiedShuffleSplit(1, test_size=0.25, random_state=lab.seed),
        "cross-validation": StratifiedKFold(5, shuffle=True, random_state=lab.seed),
    }
    for scheme, cv in schemes.items():
        rows = []
        for cell, data, svm in list(cells(lab))[-2:-1] if lab.quick else cells(lab):
            for method, tune in (("descent", by_descent), ("sweep", by_sweep)):
                search, n_points, accuracy = tune(data, svm, cv)
                found = {
                    name: search.best_params_.get(name, "") for name in ("C", "gamma", "coef0")
                }
                cost = {
                    "fits": n_points * cv.get_n_splits(),
                    "validation error": 100 * (1 - accuracy),
                }
                rows.append(cell | {"method": method} | found | cost | data.errors(search))
        report.table(scheme, f"What does tuning find with {scheme}?", rows)
