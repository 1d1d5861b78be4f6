"""Whether float32 can hold the data. It rounds all the timestamps of a minute to one number."""

from typing import Any

import numpy as np

from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.kernels.standard import DistanceKernel
from jaxsvm.rows.matrix import is_scipy_sparse
from jaxsvm.runtime.arrays import is_traced

# Rounding spoils a column once it is this share of the differences that matter there.
TOLERATED = 0.01
# Without a kernel's width to go by, differences under this are taken not to matter.
LEAST_UNIT = 1e-4
# Rows that are looked at first, so that ordinary data costs no pass over all of it.
SAMPLE = 32

REMEDY = (
    "Subtract its mean in NumPy first, or turn float64 on with "
    "jax.config.update('jax_enable_x64', True)."
)


class PrecisionError(ValueError, AttributeError):
    """It is also raised by fitted attributes, which `hasattr` then takes to be absent."""


def refuse_rounding(name: str, X: Any, kernel: Kernel | None = None) -> None:
    """Raise if the known matrix X, or a vector, would lose a column in float32."""
    if isinstance(kernel, Precomputed) or X.dtype.itemsize < 4 or X.dtype == np.float32:
        return
    table = X.tocsr() if is_scipy_sparse(X) else X.reshape(len(X), -1)
    widths = _widths(kernel, table.shape[1])
    for column in _suspects(table, widths):
        values = table[:, [column]]
        values = values.toarray() if is_scipy_sparse(values) else values
        if _is_spoiled(values.ravel().astype(float), None if widths is None else widths[column]):
            where = f"column {column} of {name}" if X.ndim > 1 else name
            raise PrecisionError(
                f"Float32, in which JAX is working, would erase the differences in {where}: its "
                f"values are too far from 0 for their spread. {REMEDY}"
            )


def _widths(kernel: Kernel | None, n_columns: int) -> np.ndarray | None:
    """For each column, the distance over which a kernel of distance changes."""
    if not isinstance(kernel, DistanceKernel) or is_traced(kernel):
        return None
    width = (
        kernel.sigma if hasattr(kernel, "sigma") else 1 / np.asarray(getattr(kernel, "gamma", 1))
    )
    return np.broadcast_to(width, n_columns) if np.shape(width) in ((), (n_columns,)) else None


def _suspects(table: Any, widths: np.ndarray | None) -> np.ndarray:
    """The columns in which rounding is large enough to matter."""
    sample = table[:: -(-table.shape[0] // SAMPLE)]
    if is_scipy_sparse(sample):
        columns, errors = sample.indices, abs(_errors(sample.data))
    else:
        columns, errors = np.arange(sample.shape[1]), abs(_errors(sample)).max(axis=0)
    units = LEAST_UNIT if widths is None else widths[columns]
    return np.unique(columns[errors > TOLERATED * units])


@np.errstate(over="ignore", invalid="ignore")  # values that are not finite are refused elsewhere
def _errors(values: np.ndarray) -> np.ndarray:
    return values - values.astype(np.float32).astype(float)


@np.errstate(invalid="ignore")
def _is_spoiled(values: np.ndarray, width: float | None) -> bool:
    """Rounding does no harm to rows that are far from all others, whatever the kernel's width."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        return False
    unit = max(_spread(distinct), LEAST_UNIT) if width is None else width
    return bool(_spread(_errors(distinct)) > TOLERATED * max(unit, np.median(np.diff(distinct))))


def _spread(values: np.ndarray) -> float:
    """The interquartile range, which a few far values do not move."""
    low, high = np.quantile(values, [0.25, 0.75])
    return float(high - low)
