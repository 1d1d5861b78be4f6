"""The caller's rows, as the core takes them."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_random_state

from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.rows.matrix import canonical_csr, gathered
from jaxsvm.runtime import sizes

E = TypeVar("E")


class Training(NamedTuple):
    """The rows of positive weight, then rows of weight zero that bring them to a common size."""

    kernel: Kernel
    X: Any
    y: Any
    weights: Any
    rows: np.ndarray  # the caller's index of each row that is not padding

    @staticmethod
    def of(kernel: Kernel, X: Any, y: np.ndarray, weights: np.ndarray) -> "Training":
        rows = np.flatnonzero(weights > 0)
        is_matrix = isinstance(kernel, Precomputed)
        # Padding a large kernel matrix would cost more memory than a compilation is worth.
        padded = rows if is_matrix and len(rows) > sizes.DENSE_BLOCKS[-1] else sizes.padded(rows)
        if not np.array_equal(padded, np.arange(len(y))):
            X = X[np.ix_(padded, padded)] if is_matrix else gathered(X, padded)
        is_real = np.arange(len(padded)) < len(rows)
        return Training(kernel, X, y[padded], np.where(is_real, weights[padded], 0), rows)


def tidy(X: Any, dense: bool) -> Any:
    """A validated matrix, with a sparse one made canonical or, if asked, dense."""
    if not sparse.issparse(X):
        return X
    return X.toarray() if dense else canonical_csr(X)


def widened(X: Any, width: int) -> Any:
    """With columns of zeros added."""
    if sparse.issparse(X):
        return type(X)((X.data, X.indices, X.indptr), (X.shape[0], width))
    return np.pad(X, ((0, 0), (0, width - X.shape[1])))


def as_targets(y: Any) -> np.ndarray:
    return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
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


def seed_of(random_state: Any) -> int:
    """None is a fixed seed, so that a fit repeats unless it is asked not to."""
    return 0 if random_state is None else int(check_random_state(random_state).randint(2**31 - 1))


def keep_arguments(estimator: Any, arguments: dict[str, Any]) -> None:
    """Store a constructor's `locals()` as they are, as scikit-learn requires."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})


@contextlib.contextmanager
def all_or_nothing(estimator: E) -> Iterator[E]:
    """A draft to fit in float64. It replaces the estimator's state only if the fit succeeds."""
    draft = object.__new__(type(estimator))
    vars(draft).update(vars(estimator))
    with jax.enable_x64(True):
        yield draft
    estimator.__dict__ = draft.__dict__
