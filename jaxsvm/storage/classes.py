"""The only classes that loading a model file can build, by the names under which they are stored.

A stored name never changes. If a class moves, only its module here does. A class is imported when
it is first needed, so this list may name layers above this one.
"""

import functools
import importlib
from typing import Any


def _at(module: str, names: str) -> dict[str, str]:
    """Map each of these names, which spaces separate, to the module that has it."""
    return dict.fromkeys(names.split(), module)


# These are built from their arguments and their fitted attributes, which `fields.py` lists.
ESTIMATORS = {
    **_at("jaxsvm", "SVC NuSVC SVR NuSVR OneClassSVM LinearSVC LinearSVR NystromSVC NystromSVR"),
    **_at("jaxsvm", "RankSVM TunedSVC TunedSVR TunedRankSVM SweepCV TableEncoder"),
    **_at("jaxsvm", "TunedOneClassSVM"),
    **_at("sklearn.pipeline", "Pipeline"),
    **_at(
        "sklearn.preprocessing", "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler Normalizer"
    ),
}
# These are what the fitting functions return.
MODELS = {
    **_at("jaxsvm.models.model", "Model Classifier OutlierDetector"),
    **_at("jaxsvm.models.multiclass", "MulticlassModel"),
    **_at("jaxsvm.models.linear", "LinearModel"),
}
# These are built by calling the class with its fields.
RECORDS = {
    **_at("jaxsvm.kernels", "Linear Polynomial RBF Exponential Laplacian Sigmoid Precomputed"),
    **_at("jaxsvm.kernels", "Sum Product Scaled Matern RationalQuadratic Tanimoto"),
    **MODELS,
    **_at("jaxsvm.rows.sparse", "SparseRows Segments"),
    **_at("jaxsvm.solvers.report", "Report Name"),
    **_at("jaxsvm.models.fitted", "FittedSVM MatrixFunction"),
    **_at("jaxsvm.models.votes", "Votes"),
    **_at("jaxsvm.preprocessing.schema", "TableSchema"),
    **_at("jaxsvm.preprocessing.matrix", "MatrixSchema"),
    **_at("jaxsvm.preprocessing.kinds", "Number Date Duration Category Text"),
    **_at("jaxsvm.selection.splitters", "GroupFolds TimeFolds"),
    **_at("jaxsvm.preprocessing.profile", "Profile"),
    **_at("jaxsvm.selection.conformal", "Intervals"),
    **_at("jaxsvm.io.dataset", "FileSchema"),
    **_at("jaxsvm.io.labels", "Label"),
    **_at("jaxsvm.io", "FileModel"),
    **_at("jaxsvm.storage.migration", "Preprocessor Categories Gap Cycle Words"),
    **_at("sklearn.model_selection", "KFold StratifiedKFold GroupKFold StratifiedGroupKFold"),
    **_at("sklearn.model_selection", "ShuffleSplit StratifiedShuffleSplit GroupShuffleSplit"),
    **_at("sklearn.model_selection", "LeaveOneOut LeavePOut LeaveOneGroupOut LeavePGroupsOut"),
    **_at("sklearn.model_selection", "TimeSeriesSplit PredefinedSplit"),
}


@functools.cache
def class_named(name: str) -> Any:
    """Return the class that is stored under this name."""
    return getattr(importlib.import_module((ESTIMATORS | RECORDS)[name]), name)


def is_among(classes: dict[str, str], value: object) -> bool:
    """Return whether the value's class is listed. A subclass or a namesake does not count."""
    name = type(value).__name__
    return name in classes and type(value) is class_named(name)
