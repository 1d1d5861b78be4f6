"""scikit-learn's scalers."""

import numpy as np
from sklearn import preprocessing
from sklearn.base import BaseEstimator

from jaxsvm.onnx_graph import Value


def scaled(X: Value, step: BaseEstimator) -> Value:
    """What one of scikit-learn's scalers gives."""
    kind = type(step)
    if kind is preprocessing.MinMaxScaler:
        X = X * step.scale_.astype(float) + step.min_.astype(float)
        return X.Clip(*map(float, step.feature_range)) if step.clip else X
    if kind is preprocessing.Normalizer:
        size = {
            "l1": lambda: X.Abs().sum(1),
            "l2": lambda: (X * X).sum(1).Sqrt(),
            "max": lambda: X.Abs().ReduceMax([1]),
        }[step.norm]()
        return X / (size < 10 * np.finfo(float).eps).Where(1.0, size)
    if kind is preprocessing.StandardScaler:
        centre = step.mean_ if step.with_mean else None
    elif kind in (preprocessing.RobustScaler, preprocessing.MaxAbsScaler):
        centre = getattr(step, "center_", None)
    else:
        raise ValueError(f"The pipeline's {kind.__name__} cannot be exported to ONNX.")
    X = X if centre is None else X - centre.astype(float)
    X = X if step.scale_ is None else X / step.scale_.astype(float)
    return X.Clip(-1.0, 1.0) if getattr(step, "clip", False) else X
