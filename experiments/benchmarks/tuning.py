"""Tuning by descent and by a batched sweep, beside LIBSVM's grid."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn.svm
from sklearn.model_selection import GridSearchCV, cross_val_score

import jaxsvm
from experiments.benchmarks.grid import GRID, TASKS, peer_grid, task
from experiments.benchmarks.measure import (
    fit_once,
    fit_twice,
    in_new_process,
    peak_gigabytes,
    print_table,
    with_means,
)
from experiments.benchmarks.scripts import tuning_script
from experiments.benchmarks.sets import NOISE_COLUMNS, SHAPES, Sets, Split


def _tpe_error(data: Split, seconds: float) -> float:
    """Return the test error of Optuna's TPE over the grid's ranges, on two cores."""
    import optuna  # no other benchmark needs it

    def accuracy(trial: optuna.Trial) -> float:
        point = {
            name: trial.suggest_float(name, min(v), max(v), log=True) for name, v in GRID.items()
        }
        return float(cross_val_score(sklearn.svm.SVC(**point), data.X, data.y, n_jobs=2).mean())

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(accuracy, timeout=seconds)
    return data.error(sklearn.svm.SVC(**study.best_params).fit(data.X, data.y))


def descent(sets: Sets) -> None:
    """Time `TunedSVC` beside the grid, and compare their test errors."""

    def row(name: str) -> list[Any]:
        data, grid = task(sets, name, 0), peer_grid(sets, name)
        script = tuning_script("import jaxsvm", "jaxsvm.TunedSVC(random_state=0)", data)[3]
        tuned, _, later = fit_twice(jaxsvm.TunedSVC(random_state=0), data.X, data.y)
        habit = GridSearchCV(sklearn.svm.SVC(), {"C": [1, 10]}).fit(data.X, data.y)
        errors = grid.error, data.error(tuned), _tpe_error(data, later), data.error(habit)
        first_runs = grid.script_seconds, script, grid.script_seconds / script
        return [name, *first_runs, grid.seconds, later, grid.seconds / later, *errors]

    first_runs = ("Grid's script, s", "TunedSVC's, s", "Speed-up")
    later = ("Grid's fit, s", "A later TunedSVC, s", "Speed-up")
    errors = ("Grid's error", "TunedSVC's", "TPE's", "C = 1 or 10")
    header = ("Task", *first_runs, *later, *errors)
    print_table("Tuning", header, with_means(map(row, TASKS), (3, 6), range(7, 11)))


def per_feature(sets: Sets) -> None:
    """Measure what a width for each feature gains and costs."""
    noise_ranks = []

    def one_run(name: str, seed: int) -> list[float]:
        data, times, errors = task(sets, name, seed), [], []
        for each in (False, True):
            tuner = jaxsvm.TunedSVC(per_feature=each, random_state=seed)
            if seed == 0:
                fit_once(tuner, data.X, data.y)  # compiles
            tuned, seconds = fit_once(tuner, data.X, data.y)
            times.append(seconds)
            errors.append(data.error(tuned))
        if name.endswith("+"):
            ranks = np.argsort(np.argsort(-tuned.feature_importances_)) + 1
            noise_ranks.append(int(ranks[-NOISE_COLUMNS:].min()))
        return [times[1] / times[0], *errors]

    rows = (
        [name, *np.mean([one_run(name, s) for s in range(sets.seeds)], axis=0).tolist()]
        for name in TASKS
    )
    header = ("Task", "Time over one width's", "One width", "Per feature")
    print_table("A width per feature", header, with_means(rows, (1,), (2, 3)))
    print(f"\nThe highest rank of a noise column in magic+, by seed: {noise_ranks}.")


def sweep(sets: Sets) -> None:
    """Time `SweepCV` beside `GridSearchCV`, and compare their scores."""

    def row(name: str) -> list[Any]:
        data, grid = task(sets, name, 0), peer_grid(sets, name)
        script = tuning_script("import jaxsvm", f"jaxsvm.SweepCV(jaxsvm.SVC(), {GRID})", data)[3]
        swept, _, later = fit_twice(jaxsvm.SweepCV(jaxsvm.SVC(), GRID), data.X, data.y)
        difference = 100 * np.abs(swept.cv_results_["mean_test_score"] - grid.scores).max()
        speeds = script, grid.script_seconds / script, later, grid.seconds / later
        return [name, *speeds, difference, grid.error, data.error(swept)]

    speeds = ("SweepCV's script, s", "Speed-up", "A later SweepCV, s", "Speed-up")
    header = ("Task", *speeds, "Largest score difference", "Grid's error", "SweepCV's")
    print_table("Sweep", header, with_means(map(row, TASKS), (2, 4), range(6, 8)))


def other_tasks(sets: Sets) -> None:
    """Compare the descent with `SweepCV`'s grid, on many classes and on regressions."""

    def rows() -> Iterator[list[Any]]:
        for name in ("pendigits", "usps"):
            data = task(sets, name, 0)
            grid = jaxsvm.SweepCV(jaxsvm.SVC(), {"C": GRID["C"][2:8], "gamma": GRID["gamma"][2:8]})
            yield [
                f"{name}, error",
                *(data.error(e.fit(data.X, data.y)) for e in (grid, jaxsvm.TunedSVC())),
            ]
        for name in ("abalone", "cpu_act", "california_housing"):
            data = task(sets, name, 0)
            points = {"C": data.y.std() * np.array(GRID["C"][2:7]), "gamma": GRID["gamma"][3:8]}
            points["epsilon"] = data.y.std() * np.array([0.05, 0.3])
            fitted = (
                e.fit(data.X, data.y)
                for e in (jaxsvm.SweepCV(jaxsvm.SVR(), points), jaxsvm.TunedSVR())
            )
            yield [
                f"{name}, RMSE",
                *(
                    float(np.mean((e.predict(data.X_test) - data.y_test) ** 2) ** 0.5)
                    for e in fitted
                ),
            ]

    print_table("Tuning for more classes, and regression", ("Task", "Grid", "Descent"), rows())


def _on_all_rows(data: Split) -> list[Any]:
    X, y = np.r_[data.X, data.X_test], np.r_[data.y, data.y_test]
    tuned, first, later = fit_twice(jaxsvm.TunedSVC(), X, y)
    _, single = fit_once(tuned.best_estimator_, X, y)
    return [f"{len(y):,}", first, later, single, later / single, peak_gigabytes()]


def many_rows(sets: Sets) -> None:
    """Measure how many fits it costs to tune on a large set."""
    row = in_new_process(_on_all_rows, sets.split("cod_rna", test_rows=SHAPES["cod_rna"][0]))
    header = ("Rows", "First call, s", "Later, s", "One fit, s", "In fits", "Peak, GB")
    print_table("Tuning on all of cod_rna", header, [row])
