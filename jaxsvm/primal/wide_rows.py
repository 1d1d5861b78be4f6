"""A start for fewer rows than features. Under the L2 penalty, only their inner products matter."""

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

# Narrower rows gain nothing.
LEAST_WIDTH = 64
# Up to so many rows of any width, SMO is quicker than smoothing a loss that has a kink.
FEW_ROWS = 1024
# The KKT violation that SMO aims for. The weights' error is of about that size.
TARGET = 1e-10


class RowProducts(NamedTuple):
    """Dense rows as their Gram matrix, on which SMO solves the dual."""

    matrix: np.ndarray  # Φ Φᵀ, with a last row and column of zeros

    def solve(self, loss: TubeLoss, most_passes: int, settings: Settings) -> tuple[np.ndarray, int]:
        """The dual's β, with w = Φᵀβ, and the passes taken. A pass is a step for each row.

        SMO keeps Σβ = 0, which this dual does not ask for. So a last variable, which is free and
        changes no score, takes up the sum.
        """
        is_two_sided = bool((loss.lower * loss.upper).any())
        sides = [loss.upper, loss.lower] if is_two_sided else [loss.upper + loss.lower]
        signs = np.pad(sides, ((0, 0), (0, 1))).ravel()
        y, prices = (np.tile(np.append(part, 0), len(sides)) for part in (loss.y, loss.prices))
        limits = np.where(prices > 0, np.inf, 0) if loss.is_squared else prices
        lower, upper = np.where(signs < 0, -limits, 0), np.where(signs > 0, limits, 0)
        lower[-1], upper[-1] = -np.inf, np.inf
        ridge = np.where((prices > 0) & loss.is_squared, 0.5 / prices, 0)
        constraints = Constraints(lower, upper, np.ones((1, len(y)), bool), np.zeros(1))
        gram, linear = StoredGram(self.matrix.diagonal(), self.matrix), y - signs * loss.epsilon
        block = Block(gram, ridge, constraints, 0 * y, linear, settings.backend.host)
        budget = np.int32(min(int(smo.whole_budget(len(y))), most_passes * len(loss.y)))
        beta, steps = smo_steps.improve(block, loss.unit * TARGET, np.array(budget), np.array(True))
        return beta.reshape(len(sides), -1).sum(axis=0)[:-1], math.ceil(steps / len(loss.y))


class MergedColumns(NamedTuple):
    """Sparse rows, in which the columns that only one row has become one for each row.

    Most of a text's columns are of that kind.
    """

    rows: "sparse.csr_array"
    basis: "sparse.csc_array"  # features × its columns, which are orthonormal or zero

    @staticmethod
    def of(X: "sparse.csr_array") -> "MergedColumns":
        n_rows, width = X.shape
        counts, owners = np.bincount(X.indices), np.repeat(np.arange(n_rows), np.diff(X.indptr))
        is_own, shared = counts[X.indices] == 1, np.flatnonzero(counts > 1)
        values, owners = X.data[is_own], owners[is_own]
        lengths = np.sqrt(np.bincount(owners, values**2, n_rows))
        own = sparse.csr_array((lengths, np.arange(n_rows), np.arange(n_rows + 1)))
        rows = sparse.hstack([sparse.csr_array(X[:, shared]), own], "csr")

        shares = np.append(np.ones(len(shared)), values / np.where(lengths, lengths, 1)[owners])
        starts = np.append(np.arange(len(shared)), len(shared) + owners.searchsorted(own.indptr))
        parts = (shares, np.append(shared, X.indices[is_own]), starts)
        return MergedColumns(rows, sparse.csc_array(parts, (width, rows.shape[1])))


@np.errstate(all="ignore")
def shorter_form(
    X: object, constant: float, has_kink: bool, settings: Settings
) -> RowProducts | MergedColumns | None:
    """None unless X is known, and wide or small. `constant` is the intercept's feature."""
    if not (is_scipy_sparse(X) or isinstance(X, np.ndarray)):
        return None
    n_rows, width = X.shape
    is_wide, is_few = width >= max(n_rows, LEAST_WIDTH), has_kink and n_rows <= FEW_ROWS
    if is_scipy_sparse(X):
        return MergedColumns.of(X) if is_wide and not has_kink else None
    if not (is_wide or is_few):
        return None
    if settings.compiles_solves or n_rows**2 > settings.room(X.dtype):
        return None
    rows = Points(X, np.empty(n_rows))  # a linear kernel reads no norms
    try:
        matrix = HostMatrix(Linear(), rows, rows, settings.deadline).square(
            np.arange(n_rows), n_rows + 1
        )
    except OutOfTimeError:
        return None
    matrix[:-1, :-1] += constant**2
    return RowProducts(matrix)
