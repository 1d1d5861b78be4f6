"""A check that float32 can hold the caller's data.

Float32 keeps about seven digits, so it rounds all the timestamps of one minute to a single number.
A fit of such a column would look sound and be wrong, so it is refused.
"""

from typing import Any

import numpy as np

from jaxsvm.kernels import Kernel
from jaxsvm.kernels.standard import DistanceKernel
from jaxsvm.rows.matrix import is_scipy_sparse, spaced_rows
from jaxsvm.runtime.arrays import is_traced

# Rounding spoils a column once it is this share of the differences that matter there.
TOLERATED = 0.01
# Where the kernel has no width to go by, differences under this are taken not to matter.
LEAST_UNIT = 1e-4


class PrecisionError(ValueError, AttributeError):
    """Float32 cannot hold the data.

    Fitted attributes raise it too. It is an `AttributeError` so that `hasattr` then gives False.
    """


@np.errstate(over="ignore", invalid="ignore")  # values that are not finite are refused elsewhere
def refuse_rounding(name: str, X: Any, kernel: Kernel | None = None) -> None:
    """Raise `PrecisionError` if float32 would spoil a column of the known matrix or vector X."""
    is_kernel_matrix = kernel is not None and kernel.is_precomputed
    if is_kernel_matrix or X.dtype.itemsize < 4 or X.dtype == np.float32:
        return
    table = X.tocsr() if is_scipy_sparse(X) else X.reshape(len(X), -1)
    widths = _widths(kernel, table.shape[1])
    for column in _suspect_columns(table, widths):
        values = table[:, [column]].toarray() if is_scipy_sparse(table) else table[:, column]
        if _is_spoiled(values.astype(float), None if widths is None else widths[column]):
            where = f"column {column} of {name}" if X.ndim > 1 else name
            raise PrecisionError(
                f"Float32, in which JAX is working, would erase the differences in {where}: its "
                "values are too far from 0 for their spread. Subtract its mean in NumPy first, or "
                "turn float64 on with jax.config.update('jax_enable_x64', True)."
            )


def _widths(kernel: Kernel | None, n_columns: int) -> np.ndarray | None:
    """Return the distance over which the kernel changes in each column, if that is known."""
    if not isinstance(kernel, DistanceKernel) or is_traced(kernel):
        return None
    gamma = np.asarray(getattr(kernel, "gamma", 1))
    width = kernel.sigma if hasattr(kernel, "sigma") else 1 / gamma
    return np.broadcast_to(width, n_columns) if np.shape(width) in ((), (n_columns,)) else None


def _suspect_columns(table: Any, widths: np.ndarray | None) -> np.ndarray:
    """Return the columns in which a sample of the rows is rounded by enough to matter."""
    sample = spaced_rows(table)  # so that ordinary data costs no pass over all of it
    if is_scipy_sparse(sample):
        columns, errors = sample.indices, abs(_rounding_errors(sample.data))
    else:
        columns, errors = np.arange(sample.shape[1]), abs(_rounding_errors(sample)).max(axis=0)
    units = LEAST_UNIT if widths is None else widths[columns]
    return np.unique(columns[errors > TOLERATED * units])


def _rounding_errors(values: np.ndarray) -> np.ndarray:
    return values - values.astype(np.float32).astype(float)


def _is_spoiled(values: np.ndarray, width: float | None) -> bool:
    """Say whether rounding is large beside the differences that matter in this column.

    Rounding does no harm to values that are far from all others, whatever the kernel's width.
    """
    distinct = np.unique(values)
    if len(distinct) < 2:
        return False
    unit = max(_interquartile_range(distinct), LEAST_UNIT) if width is None else width
    unit = max(unit, np.median(np.diff(distinct)))
    return bool(_interquartile_range(_rounding_errors(distinct)) > TOLERATED * unit)


def _interquartile_range(values: np.ndarray) -> float:
    low, high = np.quantile(values, [0.25, 0.75])
    return float(high - low)
