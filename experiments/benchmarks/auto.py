"""kernel="auto" and scoring=, beside the RBF grid, gradient boosting and logistic regression."""

from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from io import StringIO
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy.stats import loguniform
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import get_scorer, root_mean_squared_error
from sklearn.model_selection import RandomizedSearchCV, TunedThresholdClassifierCV

import jaxsvm
from experiments.benchmarks.grid import GRID, TASKS, TRAIN_ROWS, peer_grid, task
from experiments.benchmarks.measure import fit_once, print_table, seconds, with_means
from experiments.benchmarks.scripts import tuning_script
from experiments.benchmarks.sets import Sets, Split

TABLES = ("lending_club", "mlc_churn", "credit_data")
REGRESSIONS, REGRESSION_ROWS = ("abalone", "cpu_act", "california_housing", "ames"), 5000
BOOSTING_TRIALS = {
    "learning_rate": loguniform(0.02, 0.3),
    "max_leaf_nodes": [4, 8, 16, 31],
    "min_samples_leaf": [10, 20, 50],
    "l2_regularization": loguniform(0.01, 10),
}


def auto(sets: Sets) -> None:
    """Compare kernel="auto" with the grid and boosting. The times are those of the first seed."""

    def row(name: str) -> list[Any]:
        splits, grid = [task(sets, name, s) for s in range(sets.seeds)], peer_grid(sets, name)
        script = tuning_script("import jaxsvm", "jaxsvm.TunedSVC('auto')", splits[0])[3]
        errors = []
        for seed, data in enumerate(splits):
            models = (
                jaxsvm.SweepCV(jaxsvm.SVC(), GRID),
                HistGradientBoostingClassifier(random_state=seed),
                jaxsvm.TunedSVC(random_state=seed),
                jaxsvm.TunedSVC("auto", random_state=seed),
            )
            found = [data.error(model.fit(data.X, data.y)) for model in models]
            errors.append([*found, 100 * (1 - models[-1].best_score_)])
        later = fit_once(jaxsvm.TunedSVC("auto", random_state=0), splits[0].X, splits[0].y)[1]
        speeds = script, grid.script_seconds / script, later, grid.seconds / later
        return [name, *speeds, *np.mean(errors, axis=0).tolist()]

    speeds = ("Script, s", "Speed-up", "A later fit, s", "Speed-up")
    header = ("Task", *speeds, "Grid's error", "Boosting's", "RBF's", "auto's", "Its own estimate")
    print_table("Choosing the kernel", header, with_means(map(row, TASKS), (2, 4), range(5, 10)))


def _metrics(data: Split, seed: int) -> list[float]:
    boosting = HistGradientBoostingClassifier(random_state=seed)
    trials = RandomizedSearchCV(
        boosting, BOOSTING_TRIALS, scoring="roc_auc", cv=3, random_state=seed
    )
    boosting = trials.fit(data.X, data.y).best_estimator_
    logistic = LogisticRegressionCV(
        scoring="roc_auc", cv=3, l1_ratios=(0,), max_iter=1000, use_legacy_attributes=False
    )
    models = [
        ("roc_auc", logistic),
        ("roc_auc", boosting),
        ("roc_auc", jaxsvm.TunedSVC("auto", scoring="roc_auc", random_state=seed)),
        ("f1", TunedThresholdClassifierCV(boosting, scoring="f1")),
        ("f1", jaxsvm.TunedSVC("auto", scoring="f1", random_state=seed)),
    ]
    return [
        100 * get_scorer(metric)(model.fit(data.X, data.y), data.X_test, data.y_test)
        for metric, model in models
    ]


def scoring(sets: Sets) -> None:
    """Compare the AUC and the F1 that `scoring` reaches with those of tuned boosting."""
    if sets.tables is None:
        print("\nThe benchmark of scoring needs --tables.")
        return

    def rows() -> Iterator[list[Any]]:
        for name in TABLES:
            runs = [
                _metrics(sets.table(name, TRAIN_ROWS, seed), seed) for seed in range(sets.seeds)
            ]
            yield [name, *np.mean(runs, axis=0).tolist()]

    areas = ("AUC: logistic", "Tuned boosting", "auto")
    header = ("Table", *areas, "F1: tuned boosting", "auto")
    print_table("A metric of one's own", header, with_means(rows(), (), range(1, 6)))


def regression(sets: Sets) -> None:
    """Compare the RMSE of kernel="auto" with that of a grid and of boosting."""

    def errors(name: str, seed: int) -> list[float]:
        source = sets.table if name == "ames" else sets.split
        data = source(name, REGRESSION_ROWS, seed=seed)
        grid = {
            "C": data.y.std() * np.array([0.5, 2, 8, 32]),
            "gamma": np.array([1 / 64, 1 / 16, 1 / 4, 1, 4]) / data.X.var(axis=0).sum(),
        }
        models = (
            jaxsvm.SweepCV(jaxsvm.SVR(epsilon=0.1 * data.y.std()), grid, cv=3),
            HistGradientBoostingRegressor(random_state=seed),
            jaxsvm.TunedSVR("auto", random_state=seed),
        )
        predictions = (model.fit(data.X, data.y).predict(data.X_test) for model in models)
        return [root_mean_squared_error(data.y_test, found) for found in predictions]

    def rows() -> Iterator[list[Any]]:
        ratios = []
        for name in REGRESSIONS[: None if sets.tables else -1]:
            runs = np.mean([errors(name, seed) for seed in range(sets.seeds)], axis=0)
            grid, boosting, ours = runs.tolist()
            ratios.append((ours / grid, ours / boosting))
            shown = (f"{value:,.{3 * (value < 100)}f}" for value in (grid, boosting, ours))
            yield [name, *shown, *ratios[-1]]
        yield ["mean", "", "", "", *map(geometric_mean, zip(*ratios, strict=True))]

    header = ("Task", "Grid's RMSE", "Boosting's", "auto's", "Over the grid's", "Over boosting's")
    print_table("Regression", header, rows())


def xrfm(sets: Sets) -> None:
    """Run xRFM at its defaults, with a fifth of the training rows to validate on."""
    if find_spec("xrfm") is None:
        print("\nThe benchmark of xRFM needs `pip install xrfm`.")
        return

    def run(data: Split) -> tuple[float, float]:
        model, cut = import_module("xrfm").xRFM(device="cpu", verbose=False), len(data.y) * 4 // 5
        X, X_test = data.X.astype(np.float32), data.X_test.astype(np.float32)
        with redirect_stdout(None), redirect_stderr(StringIO()):
            _, time = seconds(lambda: model.fit(X[:cut], data.y[:cut], X[cut:], data.y[cut:]))
            return time, data._replace(X_test=X_test).error(model)

    def row(name: str) -> list[Any]:
        return [name, *np.mean([run(task(sets, name, s)) for s in range(sets.seeds)], 0).tolist()]

    print_table("xRFM", ("Task", "Fit, s", "Error"), with_means(map(row, TASKS), (), (1, 2)))
