"""Making and fitting the estimator that a command's flags ask for."""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import make_scorer, mean_pinball_loss

import jaxsvm
from jaxsvm.cli.flags import CLASSIFIERS, REGRESSORS
from jaxsvm.evaluation.chain import best_of
from jaxsvm.evaluation.summary import Rows
from jaxsvm.kernel_names import kernels_with
from jaxsvm.selection.splitters import GroupFolds, TimeFolds

# This is the estimator of each --type. "Tuned" or "Nystrom" may go before its name.
CLASS_NAMES = {
    "svc": "SVC",
    "nu-svc": "NuSVC",
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "one-class": "OneClassSVM",
    "rank": "RankSVM",
}
# A sweep's default values of C and γ are those of LIBSVM's grid.py, which has none for ν.
GRID = {
    "C": [2.0**k for k in range(-5, 16, 2)],
    "gamma": [2.0**k for k in range(-15, 4, 2)],
    "nu": [0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7],
}
# A one-class model flags this share of the rows. LIBSVM's half is seldom what is wanted.
OUTLIER_SHARE = 0.05


def fit_estimator(options: Namespace, rows: Rows, keys: np.ndarray) -> BaseEstimator:
    """Return the command's estimator or search, fitted on `rows`.

    `keys` are the rows' groups or times, which the folds respect.
    """
    arguments = _arguments(options, rows[1])
    if options.command == "sweep":
        return _sweep(options, arguments, rows, keys)
    estimator = _estimator(options, arguments)
    if options.command == "fit":
        return _fit_svm(options, estimator, rows, keys)
    if options.group or options.time:
        return estimator.set_params(cv=folds_for(options)).fit(*rows, groups=keys)
    return estimator.fit(*rows)


def fit_again(
    options: Namespace,
    estimator: BaseEstimator,
    rows: Rows,
    keys: np.ndarray,
    params: dict[str, Any],
) -> BaseEstimator:
    """Return an SVM of other rows, with a fitted estimator's settings and threshold.

    `params` replace some of those settings.
    """
    if hasattr(estimator, "refitted"):
        groups = keys if options.group or options.time else None
        return estimator.refitted(*rows, groups=groups, **params)
    return _fit_svm(options, clone(best_of(estimator)).set_params(**params), rows, keys)


def folds_for(options: Namespace) -> GroupFolds | TimeFolds:
    """Return the splitter that takes the rows' groups or times."""
    if options.time:
        return TimeFolds(options.cv)
    return GroupFolds(options.cv, options.type in CLASSIFIERS, options.seed)


def largest_nu(y: np.ndarray) -> float:
    """Return the largest ν that every pair of classes allows, less a tenth for uneven folds.

    Classes of m ≤ n rows allow ν ≤ 2m / (m + n).
    """
    counts = np.unique(y, return_counts=True)[1]
    return 1.8 * counts.min() / (counts.min() + counts.max())


def _arguments(options: Namespace, y: np.ndarray) -> dict[str, Any]:
    """Return the estimators' arguments, from the flags or else the command line's defaults.

    Most flags have their argument's name. An argument that is None is left to the estimator.
    """
    arguments = vars(options) | {
        "class_weight": "balanced" if options.balanced else None,
        "n_landmarks": options.landmarks,
    }
    if options.sigma is not None:
        with np.errstate(over="ignore"):
            arguments["gamma"] = (0.5 * np.array(options.sigma) ** -2).tolist()
    # With the default seed, a plain SVM is calibrated on the folds that it has in Python.
    if options.seed or options.command == "tune" or options.type == "rank" or options.landmarks:
        arguments["random_state"] = options.seed
    given = {name: value for name, value in arguments.items() if value is not None}
    return _defaults(options, y) | given


def _defaults(options: Namespace, y: np.ndarray) -> dict[str, float]:
    """Return LIBSVM's defaults, as they would be if a regression's targets were standardised."""
    if options.type not in REGRESSORS:
        return {"nu": OUTLIER_SHARE} if options.type == "one-class" else {}
    spread = float(np.std(y)) or 1.0
    return {
        # The loss on landmarks is squared, so its C does not depend on the targets' unit.
        "C": 1.0 if options.landmarks else spread,
        # A tube would move the prediction off any quantile but the median.
        "epsilon": 0.1 * spread if options.quantile in (None, 0.5) else 0.0,
    }


def _estimator(options: Namespace, arguments: dict[str, Any]) -> BaseEstimator:
    """Return the command's estimator, with those of `arguments` that it takes.

    The parser has already refused any flag that was given and that it does not take.
    """
    name = CLASS_NAMES[options.type]
    if options.command == "tune":
        name = f"Tuned{name}"
    elif options.landmarks and options.type != "rank":
        name = f"Nystrom{name}"
    estimator = getattr(jaxsvm, name)()
    taken = arguments.keys() & estimator.get_params()
    return estimator.set_params(**{key: arguments[key] for key in taken})


def _fit_svm(options: Namespace, svm: BaseEstimator, rows: Rows, keys: np.ndarray) -> BaseEstimator:
    """Fit an SVM. With groups or times, its probabilities are calibrated on folds by those."""
    if options.probability and (options.group or options.time):
        return svm.fit(*rows, cv=folds_for(options).split(rows[0], rows[1], keys))
    return svm.fit(*rows)


def _sweep(
    options: Namespace, arguments: dict[str, Any], rows: Rows, keys: np.ndarray
) -> BaseEstimator:
    """Cross-validate a grid. Only the final model is calibrated, since that takes more fits."""
    fixed = {name: arguments[name] for name in arguments.keys() - {*GRID, "probability"}}
    pinball = make_scorer(mean_pinball_loss, alpha=options.quantile, greater_is_better=False)
    search = jaxsvm.SweepCV(
        _estimator(options, fixed),
        _grid(options, arguments, rows[1]),
        cv=folds_for(options),
        scoring=pinball if options.quantile else None,
    )
    search.fit(*rows, groups=keys)
    if options.probability:
        calibrated = search.best_estimator_.set_params(probability=True, warm_start=True)
        _fit_svm(options, calibrated, rows, keys)
    return search


def _grid(options: Namespace, arguments: dict[str, Any], y: np.ndarray) -> list[dict[str, list]]:
    """Return a sweep's grid, in one part for each γ, so that a tie goes to the widest kernel."""
    grid = {"nu": options.nu} if options.nu else {}
    if options.type != "nu-svc":
        unit = _defaults(options, y).get("C", 1.0)
        grid["C"] = options.C or [unit * C for C in GRID["C"]]
    elif not options.nu:
        largest = largest_nu(y)
        grid["nu"] = [nu for nu in GRID["nu"] if nu < largest] or [largest]
    if options.kernel not in kernels_with("gamma"):
        return [grid]
    return [grid | {"gamma": [gamma]} for gamma in sorted(arguments.get("gamma", GRID["gamma"]))]
