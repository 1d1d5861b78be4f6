"""Sizes and limits that hold on every device. `engines` and `backends` have those that do not."""

import math
import operator

import numpy as np

# The sizes that a dense system may have. They are few, since in JAX each costs a compilation.
DENSE_BLOCKS = (160, 320, 512, 768, 1280, 2048, 4096)

# This many numbers in float64, or 1 MiB, stay in a core's L2 cache.
CACHE_NUMBERS = 2**17
# A dense array that only saves time may hold up to this many numbers, which is 128 MiB.
SCRATCH_NUMBERS = 2**24
# The most rows in one compiled call. They repay its set-up, and Ctrl-C is still heard soon.
CALL_ROWS = 16_384
# This many evenly spaced rows are enough to judge the rest.
SAMPLE_ROWS = 128

# Rows of this many numbers count as wide. A kernel value then costs more to compute than to store.
WIDE_ROW = 256

# OSQP factorises the whole problem, which at this many variables takes 2 GB and several minutes.
OSQP_LIMIT = 6000

# A linear kernel up to this wide is solved through its d × d normal equations.
LOW_RANK_LIMIT = 512
# Up to so many rows, the native solvers are quicker on its matrix than NumPy is on its features.
FEW_LINEAR_ROWS = 512

# The landmarks' kernel matrix is factorised, which at this size takes minutes and some gigabytes.
MAX_LANDMARKS = 10_000

# Estimators predict in tiles of at most this many bytes. Up to so many rows take one compiled call.
PREDICTION_BYTES, FEWEST_PREDICTED = 2**27, 16
# Besides its inner product, a kernel value costs about as much as this many more features.
VALUE_COST = 20


def extent_of(X: object) -> tuple[int, int, int]:
    """Return the numbers of rows, of features and of stored values. X need not be valid yet."""
    shape = getattr(X, "shape", None) or [operator.length_hint(X)]
    n_rows, n_features = shape[0], math.prod(shape[1:])
    # The class is asked, since a frame would answer with a column of that name.
    return n_rows, n_features, X.nnz if hasattr(type(X), "nnz") else n_rows * n_features  # type: ignore[attr-defined]


def work_of(X: object, n_others: int | None = None) -> float:
    """Count the multiplications for the kernel between X and so many other rows, or X itself."""
    n_rows, _, n_numbers = extent_of(X)
    return float(n_numbers + VALUE_COST * n_rows) * (n_rows if n_others is None else n_others)


def even_size(total: int, most: int, n_workers: int = 1) -> int:
    """Return the size, at most `most`, of nearly equal parts of which each worker gets as many."""
    n_parts = n_workers * math.ceil(total / (most * n_workers))
    return math.ceil(total / n_parts)


def rounded_up(size: int) -> int:
    """Round a size up by at most an eighth. This is a finer `bucket`, for costly padding."""
    step = max(1 << max(size.bit_length() - 4, 0), 8)
    return -(-max(size, 1) // step) * step


def bucket(size: int, smallest: int = 128) -> int:
    """Round a size up to one of 128, 192, 256, 384, …, so that nearby sizes share a compilation."""
    if size <= 128:
        return smallest if size <= smallest else 128
    power = 1 << (size - 1).bit_length()
    return 3 * power // 4 if size <= 3 * power // 4 else power


def padded(rows: np.ndarray, smallest: int = 128) -> np.ndarray:
    """Repeat row indices up to the next bucket. A row of zeros may be outside a kernel's domain."""
    return np.resize(rows, bucket(len(rows), smallest))
