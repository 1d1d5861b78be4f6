"""`kernel="auto"` beside CatBoost, both at their defaults, on raw tables.

The tables are scikit-learn's own, or those of the folder that `--suite` names. Its `index.csv`
gives each table's `name` and `task`, which is binary, multiclass or regression, and `NAME.csv.gz`
has the label in its last column.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, metrics
from sklearn.pipeline import make_pipeline

import jaxsvm
from experiments.benchmarks.grid import TEST_ROWS, TRAIN_ROWS
from experiments.benchmarks.measure import print_table, with_means
from experiments.benchmarks.sets import Sets

BUNDLED = {
    "breast_cancer": "binary",
    "wine": "multiclass",
    "digits": "multiclass",
    "diabetes": "regression",
}
LARGE = {
    **dict.fromkeys(("magic", "electricity", "ijcnn1", "cod_rna"), "binary"),
    "california_housing": "regression",
    "covtype20k": "multiclass",
}
LARGE_ROWS = 10_000

# A table's name, its task, and its rows.
Table = tuple[str, str, pd.DataFrame]


def _tables(sets: Sets) -> Iterator[Table]:
    if sets.suite is None:
        for name, task in BUNDLED.items():
            yield name, task, getattr(datasets, f"load_{name}")(as_frame=True).frame
        return
    for name, task in pd.read_csv(sets.suite / "index.csv")[["name", "task"]].to_numpy():
        yield name, task, pd.read_csv(sets.suite / f"{name}.csv.gz")


def _large_tables(sets: Sets) -> Iterator[Table]:
    for name, task in LARGE.items():
        X, y = sets.read(name)
        yield name, task, pd.DataFrame(X, dtype=float).add_prefix("x").assign(label=y)


def _words(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


def _ours(task: str, X: pd.DataFrame, seed: int) -> Any:
    aim: dict[str, Any] = {"binary": {"scoring": "roc_auc"}, "multiclass": {"probability": True}}
    kind = jaxsvm.TunedSVR if task == "regression" else jaxsvm.TunedSVC
    tuner = kind("auto", random_state=seed, **aim.get(task, {}))
    return make_pipeline(jaxsvm.TableEncoder(categorical=_words(X)), tuner)


def _catboost(task: str, X: pd.DataFrame, seed: int) -> Any:
    name = "CatBoostRegressor" if task == "regression" else "CatBoostClassifier"
    quiet = {"verbose": 0, "allow_writing_files": False}
    return getattr(import_module("catboost"), name)(
        cat_features=_words(X), random_seed=seed, **quiet
    )


def _loss(task: str, model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    """Return the RMSE, the log loss, or 1 − AUC."""
    if task == "regression":
        return metrics.root_mean_squared_error(y, model.predict(X))
    if task == "multiclass":
        return -np.log(model.predict_proba(X)[np.arange(len(y)), y].clip(1e-6)).mean()
    has_scores = hasattr(model, "decision_function")
    scores = model.decision_function(X) if has_scores else model.predict_proba(X)[:, 1]
    return 1 - metrics.roc_auc_score(y, scores)


def _ratios(task: str, table: pd.DataFrame, n_rows: int, seed: int) -> np.ndarray:
    """Return our loss, wall time and CPU time on one split, each over CatBoost's."""
    table = table.iloc[np.random.default_rng(seed).permutation(len(table))]
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    X = X.fillna(dict.fromkeys(_words(X), "missing"))
    y = y.astype(float) if task == "regression" else np.unique(y, return_inverse=True)[1]
    n_rows = min(n_rows, 2 * len(y) // 3)
    test = slice(n_rows, n_rows + TEST_ROWS)

    def costs(make: Callable[[str, pd.DataFrame, int], Any]) -> list[float]:
        wall, cpu = time.perf_counter(), time.process_time()
        with warnings.catch_warnings(action="ignore"):
            loss = _loss(task, make(task, X, seed).fit(X[:n_rows], y[:n_rows]), X[test], y[test])
        return [loss, time.perf_counter() - wall, time.process_time() - cpu]

    return np.divide(costs(_ours), costs(_catboost))


def _compare(tables: Iterator[Table], n_rows: int, sets: Sets) -> None:
    def row(name: str, task: str, table: pd.DataFrame) -> list[Any]:
        runs = [_ratios(task, table[: sets.max_rows], n_rows, seed) for seed in range(sets.seeds)]
        return [name, task, *np.exp(np.log(runs).mean(axis=0)).tolist()]

    title = f"Ours over CatBoost's, on up to {n_rows:,} rows"
    rows = with_means((row(*table) for table in tables), (2, 3, 4))
    print_table(title, ("Table", "Task", "Loss", "Time", "CPU time"), rows)


def catboost(sets: Sets) -> None:
    """Compare the loss and the time of kernel="auto" with CatBoost's."""
    if find_spec("catboost") is None:
        print("\nThe benchmark of CatBoost needs `pip install catboost`.")
        return
    _compare(_tables(sets), TRAIN_ROWS, sets)
    if sets.folder is not None:
        _compare(_large_tables(sets), LARGE_ROWS, sets)
