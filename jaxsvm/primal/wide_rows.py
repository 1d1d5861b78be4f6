"""Smaller forms of rows that are fewer than their features, from which a solve takes its start.

Under the L2 penalty, the solution depends only on the rows' inner products. Dense rows therefore
become their Gram matrix, and sparse ones a narrower matrix with the same inner products.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxsvm.gram.host_tiles import HostMatrix
from jaxsvm.gram.matrices import StoredGram
from jaxsvm.kernels import Linear
from jaxsvm.primal.terms import TubeLoss
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import Block
from jaxsvm.rows.matrix import is_scipy_sparse
from jaxsvm.rows.points import Points
from jaxsvm.runtime.deadline import OutOfTimeError
from jaxsvm.solvers import smo, smo_steps
from jaxsvm.solvers.settings import Settings

# With fewer features than this, Newton's system is small already.
LEAST_WIDTH = 64
# Up to so many rows of any width, SMO is quicker than smoothing a loss that has a kink.
FEW_ROWS = 1024
# The KKT violation that SMO aims for. The weights' error is of about that size.
TARGET = 1e-10


class RowProducts(NamedTuple):
    """Dense rows as their Gram matrix, on which SMO solves the dual."""

    matrix: np.ndarray  # Φ Φᵀ, with a last row and column of zeros.

    def solve(self, loss: TubeLoss, most_passes: int, settings: Settings) -> tuple[np.ndarray, int]:
        """Return the dual's β, for which w = Φᵀβ, and the passes taken, of one step for each row.

        A row has a variable for each side of the tube that counts. SMO keeps Σβ = 0, which this
        dual does not ask for, so a last variable that changes no score takes up the sum.
        """
        is_two_sided = bool((loss.lower * loss.upper).any())
        sides = [loss.upper, loss.lower] if is_two_sided else [loss.upper + loss.lower]
        signs = np.pad(sides, ((0, 0), (0, 1))).ravel()
        y, prices = (np.tile(np.append(part, 0), len(sides)) for part in (loss.y, loss.prices))
        # A squared slack gives its variable a ridge in the place of a bound.
        limits = np.where(prices > 0, np.inf, 0) if loss.is_squared else prices
        ridge = np.where((prices > 0) & loss.is_squared, 0.5 / prices, 0)
        lower, upper = np.where(signs < 0, -limits, 0), np.where(signs > 0, limits, 0)
        lower[-1], upper[-1] = -np.inf, np.inf
        block = Block(
            gram=StoredGram(self.matrix.diagonal(), self.matrix),
            ridge=ridge,
            constraints=Constraints(lower, upper, np.ones((1, len(y)), bool), np.zeros(1)),
            beta=np.zeros_like(y),
            residual=y - signs * loss.epsilon,
            engine=settings.backend.host,
        )
        budget = np.array(min(int(smo.whole_budget(len(y))), most_passes * len(loss.y)), np.int32)
        beta, steps = smo_steps.improve(block, loss.unit * TARGET, budget, np.array(True))
        return beta.reshape(len(sides), -1).sum(axis=0)[:-1], math.ceil(steps / len(loss.y))


class MergedColumns(NamedTuple):
    """Sparse rows, in which the columns that only one row has are merged into one for that row.

    Most of a text's columns are of that kind. Weights for `rows` become the original features'
    when they are multiplied by `basis`, whose columns are orthonormal or zero.
    """

    rows: "sparse.csr_array"
    basis: "sparse.csc_array"

    @staticmethod
    def of(X: "sparse.csr_array") -> "MergedColumns":
        """Keep the columns that rows share, and follow them by a merged column for each row."""
        n_rows, width = X.shape
        counts, owners = np.bincount(X.indices), np.repeat(np.arange(n_rows), np.diff(X.indptr))
        is_own, shared = counts[X.indices] == 1, np.flatnonzero(counts > 1)
        values, owners = X.data[is_own], owners[is_own]
        lengths = np.sqrt(np.bincount(owners, values**2, n_rows))
        own = sparse.csr_array((lengths, np.arange(n_rows), np.arange(n_rows + 1)))
        rows = sparse.hstack([sparse.csr_array(X[:, shared]), own], "csr")

        # A shared column stands for itself, and a merged one for its row's own values, normalised.
        entries = np.append(np.ones(len(shared)), values / np.where(lengths, lengths, 1)[owners])
        starts = np.append(np.arange(len(shared)), len(shared) + owners.searchsorted(own.indptr))
        parts = (entries, np.append(shared, X.indices[is_own]), starts)
        return MergedColumns(rows, sparse.csc_array(parts, (width, rows.shape[1])))


@np.errstate(all="ignore")
def reduced_form(
    X: object, constant: float, has_kink: bool, settings: Settings
) -> RowProducts | MergedColumns | None:
    """Return a smaller form of known rows that are wide or few, or None if there is none.

    `constant` is the intercept's feature, and `has_kink` says that the loss is not a squared one.
    """
    if not (is_scipy_sparse(X) or isinstance(X, np.ndarray)):
        return None
    n_rows, width = X.shape
    is_wide, is_few = width >= max(n_rows, LEAST_WIDTH), has_kink and n_rows <= FEW_ROWS
    if is_scipy_sparse(X):
        return MergedColumns.of(X) if is_wide and not has_kink else None
    if not (is_wide or is_few) or settings.compiles_solves or n_rows**2 > settings.room(X.dtype):
        return None
    rows = Points(X, np.empty(n_rows))  # A linear kernel reads no norms.
    products = HostMatrix(Linear(), rows, rows, settings.deadline)
    try:
        matrix = products.square(np.arange(n_rows), n_rows + 1)
    except OutOfTimeError:
        return None
    matrix[:-1, :-1] += constant**2
    return RowProducts(matrix)
