"""Fast, exact and differentiable support vector machines on JAX.

Names are imported when first used, so that the functional core never waits for scikit-learn, nor
the command line's help for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULE_OF = {
    "fit_svc": "models.fit",
    "fit_primal": "models.fit",
    "fit_nu_svc": "models.fit",
    "fit_svr": "models.fit",
    "fit_nu_svr": "models.fit",
    "fit_one_class": "models.fit",
    "fit_multiclass": "models.multiclass",
    "fit_linear": "models.linear",
    "LinearSVC": "estimators.linear",
    "LinearSVR": "estimators.linear",
    "NystromSVC": "estimators.nystrom",
    "NystromSVR": "estimators.nystrom",
    "RankSVM": "estimators.ranking",
    "Model": "models.model",
    "MulticlassModel": "models.multiclass",
    "Report": "solvers.report",
    "dual_objective": "problem.objectives",
    "primal_objective": "problem.objectives",
    "kkt_residuals": "problem.objectives",
    "tune": "selection.tune",
    "sweep": "selection.sweep",
    "SVC": "estimators.classifiers",
    "NuSVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "NuSVR": "estimators.regressors",
    "OneClassSVM": "estimators.one_class",
    "save": "io.saving",
    "load": "io.saving",
    "TunedSVC": "estimators.tuned",
    "TunedSVR": "estimators.tuned",
    "TableEncoder": "preprocessing.encoder",
    "SweepCV": "estimators.sweep_cv",
}

if TYPE_CHECKING:
    from jaxsvm import kernels
    from jaxsvm.estimators.classifiers import SVC, NuSVC
    from jaxsvm.estimators.linear import LinearSVC, LinearSVR
    from jaxsvm.estimators.nystrom import NystromSVC, NystromSVR
    from jaxsvm.estimators.one_class import OneClassSVM
    from jaxsvm.estimators.ranking import RankSVM
    from jaxsvm.estimators.regressors import SVR, NuSVR
    from jaxsvm.estimators.sweep_cv import SweepCV
    from jaxsvm.estimators.tuned import TunedSVC, TunedSVR
    from jaxsvm.io.saving import load, save
    from jaxsvm.models.fit import (
        fit_nu_svc,
        fit_nu_svr,
        fit_one_class,
        fit_primal,
        fit_svc,
        fit_svr,
    )
    from jaxsvm.models.linear import fit_linear
    from jaxsvm.models.model import Model
    from jaxsvm.models.multiclass import MulticlassModel, fit_multiclass
    from jaxsvm.preprocessing.encoder import TableEncoder
    from jaxsvm.problem.objectives import dual_objective, kkt_residuals, primal_objective
    from jaxsvm.selection.sweep import sweep
    from jaxsvm.selection.tune import tune
    from jaxsvm.solvers.report import Report

__all__ = [
    "SVC",
    "SVR",
    "LinearSVC",
    "LinearSVR",
    "Model",
    "MulticlassModel",
    "NuSVC",
    "NuSVR",
    "NystromSVC",
    "NystromSVR",
    "OneClassSVM",
    "RankSVM",
    "Report",
    "SweepCV",
    "TableEncoder",
    "TunedSVC",
    "TunedSVR",
    "dual_objective",
    "fit_linear",
    "fit_multiclass",
    "fit_nu_svc",
    "fit_nu_svr",
    "fit_one_class",
    "fit_primal",
    "fit_svc",
    "fit_svr",
    "kernels",
    "kkt_residuals",
    "load",
    "primal_objective",
    "save",
    "sweep",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name in ("io", "kernels", "plot"):
        return importlib.import_module(f"jaxsvm.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'jaxsvm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxsvm.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
