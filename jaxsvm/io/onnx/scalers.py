"""Express scikit-learn's scalers as nodes of an ONNX graph."""

import numpy as np
from sklearn import preprocessing
from sklearn.base import BaseEstimator

from jaxsvm.onnx_graph import Value


def scaled(X: Value, step: BaseEstimator) -> Value:
    """Return `step.transform(X)` for a fitted scaler. Any other step is refused."""
    kind = type(step)
    if kind is preprocessing.MinMaxScaler:
        X = X * step.scale_.astype(float) + step.min_.astype(float)
        return X.Clip(*map(float, step.feature_range)) if step.clip else X
    if kind is preprocessing.Normalizer:
        norms = _row_norms(X, step.norm)
        # As in scikit-learn, a row of zeros is left as it is.
        return X / (norms < 10 * np.finfo(float).eps).Where(1.0, norms)
    if kind is preprocessing.StandardScaler:
        centre = step.mean_ if step.with_mean else None
    elif kind in (preprocessing.RobustScaler, preprocessing.MaxAbsScaler):
        centre = getattr(step, "center_", None)
    else:
        raise ValueError(f"The pipeline's {kind.__name__} cannot be exported to ONNX.")
    X = X if centre is None else X - centre.astype(float)
    X = X if step.scale_ is None else X / step.scale_.astype(float)
    return X.Clip(-1.0, 1.0) if getattr(step, "clip", False) else X


def _row_norms(X: Value, norm: str) -> Value:
    """Return a column of each row's "l1", "l2" or "max" norm."""
    if norm == "l2":
        return (X * X).sum(1).Sqrt()
    return X.Abs().sum(1) if norm == "l1" else X.Abs().ReduceMax([1])
