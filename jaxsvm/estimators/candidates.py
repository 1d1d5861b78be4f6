"""Which candidates of a grid search can share their work without a change in any score."""

from collections import defaultdict
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from jaxsvm.estimators.classifiers import SVC, NuSVC
from jaxsvm.estimators.linear import LinearSVC, LinearSVR
from jaxsvm.estimators.one_class import OneClassSVM
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.regressors import SVR, NuSVR
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.fitting import kernel_choice
from jaxsvm.kernel_names import kernels_with


class CandidateGroup(NamedTuple):
    """Candidates that differ only in a numeric γ, and along a path of values of C, ν and ε.

    Attributes
    ----------
    estimator
        Any one of the candidates.
    gammas
        The values of γ, where None keeps the estimator's own.
    path
        The values of the formulation's parameters, with the quickest to fit first.
    candidates
        The candidates' numbers in the search, of shape gammas × path.
    """

    estimator: BaseEstimator
    gammas: list[float | None]
    path: list[tuple[float, ...]]
    candidates: np.ndarray

    @property
    def svm(self) -> BaseSVM | Primal:
        return svm_of(self.estimator)

    @property
    def has_steps(self) -> bool:
        """Whether a pipeline transforms the rows before the SVM."""
        return self.estimator is not self.svm and len(self.estimator) > 1

    @property
    def shares_rows(self) -> bool:
        """Whether one kernel matrix serves all the splits."""
        is_scaled = _uses_gamma(self.svm) and str(self.svm.gamma) == "scale"
        return not (self.has_steps or isinstance(self.svm, Primal) or is_scaled)


def svm_of(estimator: BaseEstimator) -> BaseEstimator:
    """Return the last step of a plain pipeline, or else the estimator itself."""
    return estimator.steps[-1][1] if type(estimator) is Pipeline else estimator


def prefix_of(estimator: BaseEstimator) -> str:
    """Return the prefix by which a search names the arguments of `svm_of(estimator)`."""
    return f"{estimator.steps[-1][0]}__" if type(estimator) is Pipeline else ""


def _uses_gamma(svm: BaseEstimator) -> bool:
    return getattr(svm, "kernel", None) in kernels_with("gamma")


def groups_of(estimator: BaseEstimator, candidates: list[dict[str, Any]]) -> list[CandidateGroup]:
    """Group the candidates that can share their work. The others are in no group."""
    # Candidates that differ only in the formulation's parameters make a path.
    paths, prefix = defaultdict(list), prefix_of(estimator)
    for number, candidate in enumerate(candidates):
        try:
            member = clone(estimator).set_params(**clone(candidate, safe=False))
            if not _can_share(member):
                continue
        except (ValueError, TypeError):  # Its own fit will report that.
            continue
        svm = svm_of(member)
        names = ["C"] if isinstance(svm, Primal) else svm._formulation_class.parameters()
        gamma = float(svm.gamma) if _uses_gamma(svm) and isinstance(svm.gamma, Real) else None
        varying = {prefix + name for name in (names if gamma is None else [*names, "gamma"])}
        rest = tuple((key, id(value)) for key, value in candidate.items() if key not in varying)
        point = tuple(float(getattr(svm, name)) for name in names)
        paths[rest, gamma].append((point, number, member))

    # Paths through the same points, which differ only in γ, make a group.
    groups = defaultdict(list)
    for (rest, gamma), path in paths.items():
        # A small C is quick to fit, and is a good start for the next. In ν-SVC, so is a large ν.
        path.sort(key=lambda step: step[:2], reverse=type(svm_of(path[0][2])) is NuSVC)
        points, numbers, members = zip(*path, strict=True)
        groups[rest, gamma is None, points].append((members[0], gamma, numbers))
    found = []
    for (*_, points), lines in groups.items():
        members, gammas, numbers = zip(*lines, strict=True)
        found.append(CandidateGroup(members[0], list(gammas), list(points), np.array(numbers)))
    return found


def _can_share(estimator: BaseEstimator) -> bool:
    """Say whether its fit ends at the one optimum of a problem that is known in advance."""
    svm = svm_of(estimator)
    if type(svm) not in (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR):
        return False
    svm._validate_params()
    takes_matrix = get_tags(estimator).input_tags.pairwise or get_tags(svm).input_tags.pairwise
    if svm.max_time is not None or (takes_matrix and svm is not estimator):
        return False
    if isinstance(svm, Primal):
        # An L1 penalty may have many optima.
        form = (getattr(svm, "penalty", "l2"), getattr(svm, "multi_class", "ovr"))
        return form == ("l2", "ovr") and svm.max_iter >= type(svm)().max_iter and svm._mesh is None
    # OSQP gains nothing from a start, and refuses a large problem only once it is posed.
    runs_to_optimum = svm.max_iter == -1 and svm.solver != "osqp"
    is_plain = not kernel_choice.is_function(svm.kernel) and not hasattr(svm, "predict_proba")
    return runs_to_optimum and is_plain and getattr(svm, "threshold", None) is None
