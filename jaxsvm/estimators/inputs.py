"""The checks of an estimator's rows, targets, labels and weights.

scikit-learn's own checks take longer than a small prediction, so plain arrays go round them.
"""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from jaxsvm.rows.matrix import Table

# Up to this many whole numbers are surely classes. Checking that costs a tenth of a small fit.
FEW_CLASSES = 10

ClassWeight = str | dict[Any, float] | None


class Labels(NamedTuple):
    """The classes of some rows, numbered from 0."""

    classes: np.ndarray
    class_weights: np.ndarray
    codes: np.ndarray  # each row's index in `classes`; arbitrary where its weight is zero
    weights: np.ndarray  # each row's own weight times its class's


def _is_clean(array: Any, ndim: int) -> bool:
    """Return whether it is a finite float64 array, which scikit-learn would accept unchanged."""
    is_plain = type(array) is np.ndarray and array.ndim == ndim and array.dtype == np.float64
    return is_plain and array.size > 0 and math.isfinite(np.einsum(array, range(ndim), ()))


def training_data(estimator: BaseEstimator, X: Any, y: Any) -> tuple[Table, Any]:
    """Return the checked rows and targets of a fit, and note the columns on the estimator."""
    has_labels = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iub"
    has_targets = (has_labels or _is_clean(y, 1)) and y.shape == getattr(X, "shape", ())[:1]
    needs_none = y is None and not get_tags(estimator).target_tags.required
    if (has_targets or needs_none) and _is_clean(X, 2):
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
        return X, y
    checked = validate_data(estimator, X, y, dtype=np.float64, accept_sparse="csr")
    return (checked, None) if y is None else checked


def new_rows(estimator: BaseEstimator, X: Any) -> Table:
    """Return the checked rows of a prediction, which must have the columns of the fit."""
    fitted = vars(estimator)
    if (
        "feature_names_in_" not in fitted
        and _is_clean(X, 2)
        and X.shape[1] == fitted.get("n_features_in_")
    ):
        return X
    return validate_data(estimator, X, reset=False, dtype=np.float64, accept_sparse="csr")


def encode_labels(y: np.ndarray, weights: np.ndarray, class_weight: ClassWeight) -> Labels:
    """Number the classes and weigh the rows. A class with no weight is left out."""
    is_whole = y.dtype.kind in "iub"
    if not is_whole:
        check_classification_targets(y)
    codes = (classes := np.unique(y)).searchsorted(y)
    if is_whole and len(classes) > FEW_CLASSES:
        check_classification_targets(y)
    if class_weight is None and len(classes) > 1 and weights.all():
        return Labels(classes, np.ones(len(classes)), codes.astype(np.int32), weights)
    totals, factors = np.bincount(codes, weights), np.ones(len(classes))
    present = totals > 0
    if isinstance(class_weight, dict):
        factors = compute_class_weight(class_weight, classes=classes, y=classes)
    elif class_weight == "balanced":
        factors[present] = totals.sum() / (present.sum() * totals[present])
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight}.")
    present &= factors > 0
    if present.sum() < 2:
        raise ValueError(
            f"y has {present.sum()} class among the rows of positive weight, and an SVM needs two."
        )
    renumbered = np.maximum(np.cumsum(present) - 1, 0).astype(np.int32)
    return Labels(classes[present], factors[present], renumbered[codes], weights * factors[codes])


def as_targets(y: ArrayLike) -> np.ndarray:
    """Return y as finite float64 numbers."""
    if isinstance(y, np.ndarray) and _is_clean(y, 1):
        return y
    return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return a weight for each row. No weight is negative, and at least one is positive."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, numbers.Number):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    if (weights < 0).any():
        raise ValueError("Negative values in sample_weight; a weight counts copies of a row.")
    if not weights.any():
        raise ValueError("Every sample weight is zero; at least one must be positive.")
    return weights
