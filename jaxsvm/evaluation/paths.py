"""A score's change from one row to another, shared among the columns in which they differ."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from scipy import sparse

from jaxsvm.gram.prepared import gather, in_precision_of, prepare_whole, unguarded
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import Table, centre_of
from jaxsvm.rows.points import may_cancel
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import side_by_side

# The points of Gauss's rule on a path. A path takes the next number of them while its parts miss
# its change by more than this share of their sizes.
N_POINTS, TOLERANCE = (4, 12, 36), 0.02
# The points and the vectors of a tile.
TILE_POINTS, TILE_VECTORS = 128, 256

Score = Callable[[Table], np.ndarray]


class Gradient:
    """The gradient in x of Σⱼ coef[j] k(vectors[j], x), for dense rows and any kernel."""

    def __init__(self, kernel: Kernel, vectors: np.ndarray, coef: np.ndarray) -> None:
        self.kernel, self.centre = in_precision_of(vectors, kernel), centre_of(vectors)
        self.tiles, self.is_guarded = [], False
        for start in range(0, len(coef), TILE_VECTORS):
            some = np.arange(start, min(start + TILE_VECTORS, len(coef)))
            Z = prepare_whole(self.kernel, gather(vectors, some, TILE_VECTORS), self.centre, True)
            self.tiles.append((Z.rows, np.pad(coef[some], (0, TILE_VECTORS - len(some)))))
            self.is_guarded |= may_cancel(Z.rows, Z.rows)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        def of_band(start: int) -> np.ndarray:
            some = np.arange(start, min(start + TILE_POINTS, len(X)))
            arguments = self.kernel, gather(X, some, TILE_POINTS), self.centre
            slopes = [_tile_gradient(*arguments, *tile, self.is_guarded) for tile in self.tiles]
            return np.sum(list(map(np.asarray, slopes)), axis=0)[: len(some)]

        return np.concatenate(side_by_side(of_band, range(0, len(X), TILE_POINTS)))


@compiled("is_guarded", is_tile=True)
def _tile_gradient(
    kernel: Kernel, X: Array, centre: Array, columns: Prepared, coef: Array, is_guarded: bool
) -> Array:
    def total(X: Array) -> Array:
        sides = kernel.prepare(X, centre), columns
        return (kernel.between(*(sides if is_guarded else unguarded(sides))) * coef[None]).sum()

    return jax.grad(total)(X)


def integrated(
    gradient: Gradient, starts: np.ndarray, ends: np.ndarray, changes: np.ndarray
) -> np.ndarray:
    """Paths × features: the gradient's integral along each straight path (Sundararajan et al.).

    What the quadrature misses of a path's known change is shared in proportion to the parts' sizes.
    A path is NaN if its gradient does not account for its change, as that of a step does not.
    """
    steps, parts = ends - starts, np.full(starts.shape, np.nan)
    left = np.arange(len(starts))
    for count in N_POINTS:
        found = np.zeros((len(left), steps.shape[1]))
        for place, weight in zip(*_gauss_rule(count), strict=True):
            found += weight * gradient(starts[left] + place * steps[left])
        found *= steps[left]
        missed, total = changes[left] - found.sum(axis=1), np.abs(found).sum(axis=1)
        is_close = np.abs(missed) < TOLERANCE * total
        shares = np.abs(found[is_close]) / total[is_close, None]
        parts[left[is_close]] = found[is_close] + missed[is_close, None] * shares
        # More points cannot help a gradient that is zero or undefined.
        if not len(left := left[~is_close & (total > 0)]):
            break
    return parts


@functools.cache
def _gauss_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places and the weights, on the interval from 0 to 1."""
    places, weights = np.polynomial.legendre.leggauss(count)
    return (places + 1) / 2, weights / 2


def walked(
    score: Score, starts: Table, ends: Table, owners: np.ndarray, places: np.ndarray
) -> sparse.csr_array:
    """Paths × columns, along paths on which the columns take their new values one at a time.

    The gradient's integral over such a step is the step's change in the score, so this is exact and
    needs no gradient. `owners` numbers each feature's column, and path p takes the columns in the
    order of `places[p % len(places)]`. The mean over all orders is the Shapley value.
    """
    n_paths, n_columns = starts.shape[0], places.shape[1]
    paths, features = (starts != ends).nonzero()
    keys = paths.astype(np.int64) * n_columns + places[paths % len(places), owners[features]]
    # A step is a path with a column that changes on it. Its turn is its number on that path.
    _, firsts, steps = np.unique(keys, return_index=True, return_inverse=True)
    step_paths, parts = paths[firsts], np.empty(len(firsts))
    turns = np.arange(len(firsts)) - np.searchsorted(step_paths, step_paths)
    rows, scores, entry_turns = starts, score(starts), turns[steps]
    for turn in range(turns.max(initial=-1) + 1):
        cells, own = (paths[entry_turns == turn], features[entry_turns == turn]), turns == turn
        mask = sparse.csr_array((np.ones(len(cells[0]), bool), cells), starts.shape)
        if sparse.issparse(rows):
            rows = rows - mask.multiply(rows) + mask.multiply(ends)
        else:
            rows = np.where(mask.toarray(), ends, rows)
        after = score(rows[moving := step_paths[own]])
        parts[own], scores[moving] = after - scores[moving], after
    return sparse.csr_array((parts, (step_paths, owners[features[firsts]])), (n_paths, n_columns))
