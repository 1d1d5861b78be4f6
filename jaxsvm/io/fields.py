"""What a model file holds of each estimator, besides its constructor's arguments.

The names here are the file's, and never change. If an attribute is renamed, only its entry in
`PRIVATE` does.
"""

import inspect
from collections.abc import Container, Iterable
from typing import Any

from jaxsvm.estimators.classifiers import SVC, NuSVC
from jaxsvm.estimators.linear import LinearSVC, LinearSVR
from jaxsvm.estimators.nystrom import NystromSVC, NystromSVR
from jaxsvm.estimators.one_class import OneClassSVM
from jaxsvm.estimators.ranking import RankSVM
from jaxsvm.estimators.regressors import SVR, NuSVR
from jaxsvm.estimators.sweep_cv import SweepCV
from jaxsvm.estimators.tuned import TunedSVC, TunedSVR
from jaxsvm.preprocessing.encoder import TableEncoder

# The attribute behind each field that is not a public one.
PRIVATE = {
    "_kernel": "_kernel",
    "_gamma": "_gamma",
    "_coef_unit": "_coef_unit",
    "_function": "_function",
    "_function_rows": "_function_rows",
    "_pair_reports": "_pair_reports",
    "_vote_order": "_vote_order",
    "_costs": "_costs",
    "_schema": "_schema",
}

_INPUT = "n_features_in_ feature_names_in_"
_SVM = (
    f"{_INPUT} shape_fit_ support_ support_vectors_ n_support_ dual_coef_ intercept_ n_iter_ "
    "fit_status_ report_ _kernel _gamma _coef_unit _function _function_rows"
)
_CLASSIFIER = f"{_SVM} classes_ class_weight_ probA_ probB_ _pair_reports _vote_order _costs"
_TUNER = (
    f"{_INPUT} best_estimator_ best_params_ best_loss_ best_score_ history_ candidates_ "
    "feature_importances_"
)
_PRIMAL, _LANDMARKS = f"{_INPUT} intercept_ n_iter_ report_", "landmarks_ landmark_coef_ _kernel"
FIELDS = {
    SVC: _CLASSIFIER,
    NuSVC: _CLASSIFIER,
    SVR: _SVM,
    NuSVR: _SVM,
    OneClassSVM: f"{_SVM} offset_",
    LinearSVC: f"{_PRIMAL} coef_ classes_",
    LinearSVR: f"{_PRIMAL} coef_",
    NystromSVC: f"{_PRIMAL} {_LANDMARKS} classes_",
    NystromSVR: f"{_PRIMAL} {_LANDMARKS}",
    RankSVM: f"{_PRIMAL} {_LANDMARKS} coef_",
    TunedSVC: f"{_TUNER} classes_ threshold_",
    TunedSVR: _TUNER,
    TableEncoder: f"{_INPUT} notes_ _schema",
    SweepCV: "feature_names_in_ cv_results_ best_estimator_ best_params_ best_score_ best_index_ "
    "n_splits_ multimetric_ refit_time_",
}
# These arguments describe a machine, and a file must open on any.
LOCAL = ("device",)
# The arguments that every file has. Any other is newer than some files, and takes its default.
FIRST_ARGUMENTS = (
    "C break_ties cache_size categorical class_weight coef0 cv day_first decision_function_shape "
    "degree dual epsilon estimator exact_text fit_intercept gamma intercept_scaling kernel loss "
    "max_iter max_steps max_time multi_class n_landmarks nu param_grid penalty per_feature "
    "probability random_state refit scale shrinking solver tol verbose warm_start"
)
# The fields that a whole file may lack, since not every fit has them.
OPTIONAL = {
    *f"{_INPUT} n_iter_ class_weight_ feature_importances_ best_score_ refit_time_".split(),
    *("candidates_", "threshold_", "importances"),
}
# Where scikit-learn keeps what `set_output` chose. The next step was trained on that.
OUTPUT = "_sklearn_output_config"
# What scikit-learn's own steps need, of arguments and of fitted attributes. Others vary by version.
STEP_FIELDS = {
    "Pipeline": ("steps", ""),
    "StandardScaler": ("with_mean with_std", "mean_ scale_"),
    "MinMaxScaler": ("feature_range clip", "min_ scale_"),
    "MaxAbsScaler": ("", "scale_"),
    "RobustScaler": ("with_centering with_scaling", "center_ scale_"),
    "Normalizer": ("norm", ""),
}


def fields_of(estimator: Any) -> dict[str, Any]:
    """Those that it has. Of scikit-learn's own estimators, they are the public attributes."""
    state, kind = vars(estimator), type(estimator)
    fitted = [name for name in state if name.endswith("_") and not name.startswith("_")]
    names = [*(FIELDS[kind].split() if kind in FIELDS else fitted), OUTPUT]
    arguments = {name: getattr(estimator, name) for name in _arguments(kind)}
    return arguments | {
        name: state[key] for name in names if (key := PRIVATE.get(name, name)) in state
    }


def estimator_from(kind: Any, fields: dict[str, Any]) -> Any:
    require(_needed(kind, fields), fields)
    estimator = kind(**{name: fields[name] for name in _arguments(kind) if name in fields})
    known = [*FIELDS[kind].split(), OUTPUT] if kind in FIELDS else fields
    vars(estimator).update({PRIVATE.get(n, n): fields[n] for n in known if n in fields})
    return estimator


def require(names: Iterable[str], present: Container[str]) -> None:
    """A default in a missing one's place would silently make another model."""
    for name in names:
        if name not in present:
            raise KeyError(name)


def _arguments(kind: Any) -> list[str]:
    return [name for name in inspect.signature(kind).parameters if name not in LOCAL]


def _needed(kind: Any, fields: dict[str, Any]) -> list[str]:
    if kind in FIELDS:
        arguments = [name for name in _arguments(kind) if name in FIRST_ARGUMENTS.split()]
        fitted = FIELDS[kind].split()
    else:
        arguments, fitted = (names.split() for names in STEP_FIELDS[kind.__name__])
    if kind is SweepCV and not fields.get("refit"):
        fitted = [name for name in fitted if not name.startswith("best_")]
    if kind is RankSVM:
        absent = _LANDMARKS if "coef_" in fields else "coef_"
        fitted = [name for name in fitted if name not in absent.split()]
    is_fitted = any(name.endswith("_") for name in fields)  # a search's own estimator is not
    return [name for name in arguments + fitted * is_fitted if name not in OPTIONAL]
