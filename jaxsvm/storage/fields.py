"""What a model file holds of each estimator, besides its constructor's arguments.

The names here are the file's. Renaming an attribute takes a new version, and a migration.
"""

import inspect
from collections.abc import Container, Iterable
from typing import Any

from sklearn.base import BaseEstimator

Fields = dict[str, Any]

_INPUT = "n_features_in_ feature_names_in_"
_SVM = f"{_INPUT} _fitted _gamma"
_CLASSIFIER = f"{_SVM} classes_ class_weight_"
_TUNER = (
    f"{_INPUT} best_estimator_ best_params_ best_loss_ best_score_ history_ candidates_ "
    "feature_importances_"
)
_PRIMAL, _LANDMARKS = f"{_INPUT} intercept_ n_iter_ report_", "landmarks_ landmark_coef_ _kernel"
# The fitted attributes of each of our estimators.
FIELDS = {
    "SVC": _CLASSIFIER,
    "NuSVC": _CLASSIFIER,
    "SVR": _SVM,
    "NuSVR": _SVM,
    "OneClassSVM": _SVM,
    "LinearSVC": f"{_PRIMAL} coef_ classes_",
    "LinearSVR": f"{_PRIMAL} coef_",
    "NystromSVC": f"{_PRIMAL} {_LANDMARKS} classes_",
    "NystromSVR": f"{_PRIMAL} {_LANDMARKS}",
    "RankSVM": f"{_PRIMAL} {_LANDMARKS} coef_",
    "TunedSVC": f"{_TUNER} classes_ threshold_",
    "TunedSVR": f"{_TUNER} _intervals",
    "TunedRankSVM": f"{_INPUT} best_estimator_ best_params_ best_loss_ history_",
    "TunedOneClassSVM": f"{_INPUT} best_estimator_ best_params_ best_score_ best_loss_ history_",
    "TableEncoder": f"{_INPUT} notes_ _schema",
    "SweepCV": "feature_names_in_ cv_results_ best_estimator_ best_params_ best_score_ best_index_ "
    "n_splits_ multimetric_ refit_time_",
}
# The arguments that every file has. Any other is newer than some files, and takes its default.
FIRST_ARGUMENTS = (
    "C break_ties cache_size categorical class_weight coef0 cv day_first decision_function_shape "
    "degree dual epsilon estimator exact_text fit_intercept gamma intercept_scaling kernel loss "
    "max_iter max_steps max_time multi_class n_landmarks nu param_grid penalty per_feature "
    "probability random_state refit scale shrinking solver tol verbose warm_start"
)
# These classes gained one of those arguments later.
LATER_ARGUMENTS = {"SVC": "loss"} | dict.fromkeys(
    ("TunedSVC", "TunedSVR", "TunedRankSVM"), "n_landmarks"
)
# An undamaged file may lack these fields, since not every fit or version has them.
OPTIONAL = {
    *("knots", "ranks"),
    *f"{_INPUT} n_iter_ class_weight_ feature_importances_ best_score_ refit_time_".split(),
    *("candidates_", "threshold_", "importances", "_intervals", "intervals", "tested", "profile"),
}
# scikit-learn keeps the choice of `set_output` here. A pipeline's next step was trained on it.
OUTPUT = "_sklearn_output_config"
# The arguments and the attributes that scikit-learn's own steps need. The rest vary by version.
STEP_FIELDS = {
    "Pipeline": ("steps", ""),
    "StandardScaler": ("with_mean with_std", "mean_ scale_"),
    "MinMaxScaler": ("feature_range clip", "min_ scale_"),
    "MaxAbsScaler": ("", "scale_"),
    "RobustScaler": ("with_centering with_scaling", "center_ scale_"),
    "Normalizer": ("norm", ""),
}


def fields_of(estimator: BaseEstimator) -> Fields:
    """Return the arguments and the fitted attributes that a file holds of an estimator."""
    state, kind = vars(estimator), type(estimator)
    # For scikit-learn's own estimators, those are all the public fitted attributes.
    public = [name for name in state if name.endswith("_") and not name.startswith("_")]
    names = FIELDS[kind.__name__].split() if kind.__name__ in FIELDS else public
    arguments = {name: getattr(estimator, name) for name in _arguments(kind)}
    return arguments | {name: state[name] for name in (*names, OUTPUT) if name in state}


def estimator_from(kind: type[BaseEstimator], fields: Fields) -> BaseEstimator:
    """Build an estimator from what `fields_of` gave, or raise KeyError if a field is missing."""
    require(_needed(kind, fields), fields)
    estimator = kind(**{name: fields[name] for name in _arguments(kind) if name in fields})
    known = [*FIELDS[kind.__name__].split(), OUTPUT] if kind.__name__ in FIELDS else fields
    vars(estimator).update({name: fields[name] for name in known if name in fields})
    if "cv_results_" in fields:  # A search's scorers are code, and so are made again.
        estimator._set_scorers()
    return estimator


def require(names: Iterable[str], present: Container[str]) -> None:
    """Raise KeyError for a missing name, since a default would silently make another model."""
    for name in names:
        if name not in present:
            raise KeyError(name)


def _arguments(kind: type) -> list[str]:
    """Return the arguments that are stored. A device is not, since a file must open anywhere."""
    return [name for name in inspect.signature(kind).parameters if name != "device"]


def _needed(kind: type, fields: Fields) -> list[str]:
    """Return the names that every undamaged file has for an estimator like this one."""
    if (class_name := kind.__name__) in FIELDS:
        first = set(FIRST_ARGUMENTS.split()) - {LATER_ARGUMENTS.get(class_name)}
        arguments = [name for name in _arguments(kind) if name in first]
        fitted = FIELDS[class_name].split()
    else:
        arguments, fitted = (names.split() for names in STEP_FIELDS[class_name])
    # The estimator that a search was given is stored too, and is not fitted.
    if not any(name.endswith("_") or name == "_fitted" for name in fields):
        return arguments
    if class_name == "SweepCV" and not fields.get("refit"):
        fitted = [name for name in fitted if not name.startswith("best_")]
    if class_name == "RankSVM":  # It has either weights or landmarks.
        absent = _LANDMARKS if "coef_" in fields else "coef_"
        fitted = [name for name in fitted if name not in absent.split()]
    return arguments + [name for name in fitted if name not in OPTIONAL]
