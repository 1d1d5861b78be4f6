"""What the command line does with no flag but the label, and one-class models with no labels."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import (
    GroupShuffleSplit,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
    train_test_split,
)
from sklearn.preprocessing import StandardScaler

import jaxsvm
from experiments.benchmarks.auto import BOOSTING_TRIALS
from experiments.benchmarks.measure import print_table, with_means
from experiments.benchmarks.scripts import run_python
from experiments.benchmarks.sets import LABELS, Sets, clouds

DEPENDENT = {
    "chick_weight": ("weight", "--group", "Chick"),
    "hotel_rates": ("avg_price_per_room", "--time", "arrival_date"),
}
# A set, and the class whose rows are the normal ones.
ONE_CLASS_TASKS = [
    *((name, 0) for name in ("magic", "phoneme", "spambase", "cod_rna", "ijcnn1", "electricity")),
    *((name, label) for name in ("pendigits", "usps", "covtype20k") for label in (0, 1)),
]
NORMAL_ROWS = 2000


def _tuned(train: pd.DataFrame, test: pd.DataFrame | None, seed: int, *flags: str) -> Any:
    """Return what `jaxsvm tune --json` prints."""
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv", index=False)
        if test is not None:
            test.to_csv(f"{folder}/test.csv", index=False)
            flags += ("--test", f"{folder}/test.csv")
        command = ["-m", "jaxsvm", "tune", f"{folder}/train.csv", "--json", "--seed", str(seed)]
        return run_python([*command, *flags], folder)[0]


def _table(sets: Sets, name: str) -> pd.DataFrame:
    return pd.read_csv(Path(sets.tables or "", f"{name}.csv.gz"), nrows=sets.max_rows)


def _by_hand(table: pd.DataFrame, flag: str, column: str, seed: int) -> list[pd.DataFrame]:
    if flag == "--time":
        dates = pd.to_datetime(table[column])
        is_late = dates > dates.quantile(0.75)
        return [table[~is_late], table[is_late]]
    splitter = GroupShuffleSplit(1, test_size=0.25, random_state=seed)
    return [table.iloc[rows] for rows in next(splitter.split(table, groups=table[column]))]


def leaks(sets: Sets) -> None:
    """Show the command's alarms on tables in which a random split misleads."""

    def dependent() -> Iterator[list[Any]]:
        for name, (label, flag, column) in DEPENDENT.items() if sets.tables else ():
            table = _table(sets, name)
            for seed in range(sets.seeds):
                plain = _tuned(table, None, seed, "--label", label)
                told = _tuned(table, None, seed, "--label", label, flag, column)
                train, test = _by_hand(table, flag, column, seed)
                by_hand = _tuned(train, test, seed, "--label", label, flag, column)
                leak = plain["leak"] or {"kind": "no", "column": "alarm", "error": np.nan}
                interval = " to ".join(f"{100 * end:.1f}" for end in told["test_error_interval"])
                yield [
                    *(name, seed, 100 * plain["test_error"], "{kind} {column}".format(**leak)),
                    *(100 * leak["error"], 100 * told["test_error"], interval),
                    100 * by_hand["test_error"],
                ]

    def independent() -> Iterator[list[Any]]:
        names = ("credit_data", "mlc_churn") if sets.tables else ()
        tables = {name: (_table(sets, name), LABELS[name]) for name in names}
        for name, data in {"magic": sets.split("magic"), "generated": clouds(3000, 0)}.items():
            codes = np.random.default_rng(0).integers(200, size=len(data.y))
            table = pd.DataFrame(data.X).add_prefix("x").assign(shop=codes, y=data.y)
            tables[name] = table, "y"
        for name, (table, label) in tables.items():
            runs = [_tuned(table, None, seed, "--label", label) for seed in range(sets.seeds)]
            tried = max(len(run["error_by_split"]) - 1 for run in runs)
            yield [name, tried, sum(run["leak"] is not None for run in runs)]

    header = ["Table", "Seed", "Test error", "Alarm", "Its error", "With the flag", "Interval"]
    print_table("Rows that depend on one another", [*header, "By hand"], dependent())
    print_table("Independent rows", ["Table", "Splits tried", "Alarms"], independent())


def _f1s(table: pd.DataFrame, label: str, seed: int) -> list[float]:
    train, test = train_test_split(table, test_size=0.3, stratify=table[label], random_state=seed)
    words = dict.fromkeys(table.select_dtypes(exclude="number"), "category")
    X, y = table.astype(words).drop(columns=label), table[label]
    y = y == y.value_counts().idxmin()
    search = RandomizedSearchCV(
        HistGradientBoostingClassifier(random_state=seed),
        BOOSTING_TRIALS,
        scoring="average_precision",
        cv=3,
        random_state=seed,
    ).fit(X.loc[train.index], y[train.index])
    peer = TunedThresholdClassifierCV(search.best_estimator_, scoring="f1")
    predicted = peer.fit(X.loc[train.index], y[train.index]).predict(X.loc[test.index])
    ours = _tuned(train, test, seed, "--label", label)["test_metrics"]["f1"]
    return [100 * f1_score(y[test.index], predicted), 100 * ours]


def rare_classes(sets: Sets) -> None:
    """Compare the command's F1 for a rare class with that of tuned boosting."""

    def rows() -> Iterator[list[Any]]:
        for name in ("lending_club", "mlc_churn") if sets.tables else ():
            runs = [_f1s(_table(sets, name), LABELS[name], seed) for seed in range(sets.seeds)]
            yield [name, *np.mean(runs, axis=0).tolist()]

    print_table("F1 of a rare class", ["Table", "Tuned boosting", "Ours"], rows())


def _one_class_results(sets: Sets, name: str, label: int, seed: int) -> list[float]:
    data = sets.split(name, seed=seed)
    normal = data.X[data.y == label][:NORMAL_ROWS]
    scaled = StandardScaler(with_std=name != "usps").fit(normal).transform
    X, X_test, is_normal = scaled(normal), scaled(data.X_test), data.y_test == label
    tuned = jaxsvm.TunedOneClassSVM(nu=0.1, random_state=seed)
    models = (IsolationForest(random_state=seed), jaxsvm.OneClassSVM(nu=0.1), tuned)
    aucs = [roc_auc_score(is_normal, model.fit(X).score_samples(X_test)) for model in models]
    return [100 * value for value in (*aucs, np.mean(tuned.predict(X_test[is_normal]) < 0))]


def one_class(sets: Sets) -> None:
    """Compare the AUC of `TunedOneClassSVM` with the default width's and an isolation forest's."""

    def rows() -> Iterator[list[Any]]:
        for name, label in ONE_CLASS_TASKS:
            runs = [_one_class_results(sets, name, label, seed) for seed in range(sets.seeds)]
            yield [f"{name} {label}", *np.mean(runs, axis=0).tolist()]

    header = ("Normal rows", "IsolationForest", "Default width", "Tuned", "Normal rows flagged")
    print_table("One class", header, with_means(rows(), (), (1, 2, 3, 4)))
