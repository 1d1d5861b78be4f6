"""The estimator that a command's flags ask for."""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import make_scorer, mean_pinball_loss

import jaxsvm
from jaxsvm.evaluation.summary import Rows
from jaxsvm.kernel_names import kernels_with
from jaxsvm.kernels import Kernel
from jaxsvm.selection.splitters import GroupFolds, TimeFolds

CLASSES = {
    "svc": "SVC",
    "nu-svc": "NuSVC",
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "one-class": "OneClassSVM",
}
# LIBSVM's grid.
C_GRID = [2.0**k for k in range(-5, 16, 2)]
GAMMA_GRID = [2.0**k for k in range(-15, 4, 2)]
NU_GRID = [0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7]
# The share of rows that a one-class model flags. LIBSVM's half is seldom what is wanted.
OUTLIER_SHARE = 0.05


def _kernel(name: str, gamma: float | None) -> dict[str, Any]:
    return {"kernel": name} | ({} if gamma is None else {"gamma": gamma})


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    """The flags among `names` that were given, with those that every command shares."""
    flags = vars(options) | {"class_weight": "balanced" if options.balanced else None}
    names += ("solver", "tol", "degree", "max_time", "probability", "class_weight", "quantile")
    return {
        name: flags[name]
        for name in names
        if flags.get(name) is not None and flags[name] is not False
    }


def _gammas(options: Namespace) -> Any:
    with np.errstate(over="ignore"):
        return (
            options.gamma
            if options.sigma is None
            else (0.5 * np.array(options.sigma) ** -2).tolist()
        )


def _defaults(options: Namespace, y: np.ndarray) -> dict[str, float]:
    """LIBSVM's defaults, as they would be if a regression's targets were standardised."""
    if not options.type.endswith("svr"):
        return {"nu": OUTLIER_SHARE} if options.type == "one-class" else {}
    spread = float(np.std(y)) or 1.0
    # A tube would move the prediction off any quantile but the median.
    epsilon = 0.1 * spread if options.quantile in (None, 0.5) else 0.0
    return {"C": spread} | ({"epsilon": epsilon} if options.type == "svr" else {})


def _landmarks(options: Namespace) -> dict[str, Any]:
    return {"n_landmarks": options.landmarks} if options.landmarks else {}


def _in_primal(options: Namespace, y: np.ndarray) -> BaseEstimator:
    """A ranking, or a model on landmarks. Their losses are squared, so C has no unit."""
    kind = {"svc": jaxsvm.NystromSVC, "svr": jaxsvm.NystromSVR, "rank": jaxsvm.RankSVM}[
        options.type
    ]
    arguments: dict[str, Any] = (
        _defaults(options, y) | {"C": 1.0} | _given(options, "C", "epsilon", "coef0")
    )
    del arguments["solver"]
    return kind(
        kernel=options.kernel, random_state=options.seed, **arguments, **_landmarks(options)
    )


def for_fit(options: Namespace, y: np.ndarray) -> BaseEstimator:
    kernel = _kernel(options.kernel, _gammas(options))
    if options.type == "rank" or options.landmarks:
        return _in_primal(options, y).set_params(**kernel)
    arguments = _defaults(options, y) | _given(options, "C", "nu", "epsilon", "coef0") | kernel
    return getattr(jaxsvm, CLASSES[options.type])(**arguments)


def _has_keys(options: Namespace) -> bool:
    return bool(options.group or options.time)


def folds_for(options: Namespace) -> GroupFolds | TimeFolds:
    """The splitter that takes the rows' groups or times."""
    n_folds = getattr(options, "cv", 5)
    if options.time:
        return TimeFolds(n_folds)
    return GroupFolds(n_folds, options.type.endswith("svc"), options.seed)


def for_tune(options: Namespace, y: np.ndarray) -> BaseEstimator:
    arguments = _given(options, "cv", "per_feature", "scoring", "nu") | _landmarks(options)
    if options.type == "one-class":
        arguments = _defaults(options, y) | _given(options, "nu", "cv")
    if options.type == "rank":
        del arguments["solver"]
    elif _has_keys(options):  # the tuners' own folds keep only copies together
        arguments["cv"] = folds_for(options)
    tuned = getattr(jaxsvm, "Tuned" + (CLASSES | {"rank": "RankSVM"})[options.type])
    return tuned(kernel=options.kernel, random_state=options.seed, **arguments)


def largest_nu(y: np.ndarray) -> float:
    """The largest ν that every pair of classes allows, with room for the folds."""
    counts = np.unique(y, return_counts=True)[1]
    return 1.8 * counts.min() / (counts.min() + counts.max())


def axes_of_sweep(options: Namespace, y: np.ndarray) -> tuple[str, list[float], list[Any]]:
    """The name and values of C or ν, and the values of γ."""
    has_gamma = options.kernel in kernels_with("gamma")
    gammas = sorted(_gammas(options) or GAMMA_GRID) if has_gamma else [None]
    if options.type == "nu-svc":
        feasible = largest_nu(y)
        return "nu", options.nu or [nu for nu in NU_GRID if nu < feasible] or [feasible], gammas
    unit = _defaults(options, y).get("C", 1.0)
    return "C", options.C or [unit * C for C in C_GRID], gammas


def for_sweep(options: Namespace, y: np.ndarray) -> BaseEstimator:
    name, values, gammas = axes_of_sweep(options, y)
    shared = {name: values} | ({"nu": options.nu} if options.nu else {})
    kernel_grids = (_kernel(options.kernel, gamma) for gamma in gammas)
    grid = [shared | {key: [value] for key, value in kernel.items()} for kernel in kernel_grids]
    arguments = _defaults(options, y) | _given(options, "epsilon", "coef0")
    # Calibration is for the final model alone.
    arguments.pop("probability", None)
    svm = getattr(jaxsvm, CLASSES[options.type])(**arguments)
    pinball = make_scorer(mean_pinball_loss, alpha=options.quantile, greater_is_better=False)
    scoring = pinball if options.quantile else None
    return jaxsvm.SweepCV(svm, grid, cv=folds_for(options), scoring=scoring)


def fitted(options: Namespace, rows: Rows, keys: np.ndarray) -> BaseEstimator:
    """The command's estimator, fitted on `rows`, whose groups or times are `keys`."""
    estimator = {"fit": for_fit, "tune": for_tune, "sweep": for_sweep}[options.command](
        options, rows[1]
    )
    if options.command == "fit":
        return _fit(options, estimator, rows, keys)
    has_folds = isinstance(getattr(estimator, "cv", None), GroupFolds | TimeFolds)
    estimator.fit(*rows, **({"groups": keys} if has_folds else {}))
    if options.command == "sweep" and options.probability:
        _fit(
            options,
            estimator.best_estimator_.set_params(probability=True, warm_start=True),
            rows,
            keys,
        )
    return estimator


def _fit(options: Namespace, svm: BaseEstimator, rows: Rows, keys: np.ndarray) -> BaseEstimator:
    if not (options.probability and _has_keys(options)):
        return svm.fit(*rows)
    return svm.fit(*rows, cv=folds_for(options).split(rows[0], rows[1], keys))


def best_of(estimator: BaseEstimator) -> BaseEstimator:
    """The SVM that a search chose, or else the estimator itself."""
    return getattr(estimator, "best_estimator_", estimator)


def kernel_of(estimator: BaseEstimator) -> Kernel:
    """The kernel of a fitted SVM or search."""
    return best_of(estimator)._fitted.kernel


def refitted(
    options: Namespace,
    estimator: BaseEstimator,
    rows: Rows,
    keys: np.ndarray,
    params: dict[str, Any],
) -> BaseEstimator:
    """A model of other rows, with a fitted estimator's settings and threshold, and `params`."""
    if hasattr(estimator, "refitted"):
        return estimator.refitted(*rows, groups=keys if _has_keys(options) else None, **params)
    svm = clone(best_of(estimator)).set_params(**params)
    return _fit(options, svm, rows, keys)
