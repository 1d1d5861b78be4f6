"""The estimator that a command's flags ask for."""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold, StratifiedKFold

import jaxsvm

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


def _kernel(name: str, gamma: float | None) -> dict[str, Any]:
    return {"kernel": name} | ({} if gamma is None else {"gamma": gamma})


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    """The flags among `names` that were given, with those that every command shares."""
    flags = vars(options) | {"class_weight": "balanced" if options.balanced else None}
    names += ("solver", "tol", "degree", "max_time", "probability", "class_weight")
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


def _in_targets_units(options: Namespace, y: np.ndarray) -> dict[str, float]:
    """LIBSVM's defaults, as if a regression's targets were standardised."""
    if not options.type.endswith("svr"):
        return {}
    spread = float(np.std(y)) or 1.0
    return {"C": spread} | ({"epsilon": 0.1 * spread} if options.type == "svr" else {})


def _landmarks(options: Namespace) -> dict[str, Any]:
    return {"n_landmarks": options.landmarks} if options.landmarks else {}


def _in_primal(options: Namespace, y: np.ndarray) -> BaseEstimator:
    """A ranking, or a model on landmarks. Their losses are squared, so C has no unit."""
    kind = {"svc": jaxsvm.NystromSVC, "svr": jaxsvm.NystromSVR, "rank": jaxsvm.RankSVM}[
        options.type
    ]
    arguments: dict[str, Any] = (
        _in_targets_units(options, y) | {"C": 1.0} | _given(options, "C", "epsilon", "coef0")
    )
    del arguments["solver"]
    return kind(
        kernel=options.kernel, random_state=options.seed, **arguments, **_landmarks(options)
    )


def for_fit(options: Namespace, y: np.ndarray) -> BaseEstimator:
    kernel = _kernel(options.kernel, _gammas(options))
    if options.type == "rank" or options.landmarks:
        return _in_primal(options, y).set_params(**kernel)
    arguments = (
        _in_targets_units(options, y) | _given(options, "C", "nu", "epsilon", "coef0") | kernel
    )
    return getattr(jaxsvm, CLASSES[options.type])(**arguments)


def for_tune(options: Namespace, y: np.ndarray) -> BaseEstimator:
    arguments = _given(options, "cv", "per_feature", "scoring") | _landmarks(options)
    if options.type == "rank":
        del arguments["solver"]
    tuned = {"svc": "TunedSVC", "svr": "TunedSVR", "rank": "TunedRankSVM"}[options.type]
    return getattr(jaxsvm, tuned)(options.kernel, random_state=options.seed, **arguments)


def axes_of_sweep(options: Namespace, y: np.ndarray) -> tuple[str, list[float], list[Any]]:
    """The name and values of C or ν, and the values of γ."""
    gammas = [None] if options.kernel == "linear" else sorted(_gammas(options) or GAMMA_GRID)
    if options.type == "nu-svc":
        counts = np.unique(y, return_counts=True)[1]
        feasible = 1.8 * counts.min() / (counts.min() + counts.max())  # with room for the folds
        return "nu", options.nu or [nu for nu in NU_GRID if nu < feasible] or [feasible], gammas
    unit = _in_targets_units(options, y).get("C", 1.0)
    return "C", options.C or [unit * C for C in C_GRID], gammas


def for_sweep(options: Namespace, y: np.ndarray) -> BaseEstimator:
    name, values, gammas = axes_of_sweep(options, y)
    shared = {name: values} | ({"nu": options.nu} if options.nu else {})
    kernel_grids = (_kernel(options.kernel, gamma) for gamma in gammas)
    grid = [shared | {key: [value] for key, value in kernel.items()} for kernel in kernel_grids]
    arguments = _in_targets_units(options, y) | _given(options, "epsilon", "coef0")
    # Calibration is for the final model alone.
    arguments.pop("probability", None)
    folds = StratifiedKFold if options.type.endswith("svc") else KFold
    cv = folds(options.cv, shuffle=True, random_state=options.seed)
    return jaxsvm.SweepCV(getattr(jaxsvm, CLASSES[options.type])(**arguments), grid, cv=cv)


FOR_COMMAND = {"fit": for_fit, "tune": for_tune, "sweep": for_sweep}
