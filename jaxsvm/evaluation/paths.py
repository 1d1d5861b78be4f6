"""Sharing a score's change from one row to another among the columns in which they differ.

There are two ways. `integrate` follows the straight path, and needs the score's gradient. `walk`
changes one column at a time, and needs only the score.
"""

import math
from collections.abc import Callable

import jax
import numpy as np
from scipy import sparse, special

from jaxsvm.gram.prepared import gather, in_precision_of, prepare_whole
from jaxsvm.kernels.base import Kernel, Prepared
from jaxsvm.rows.matrix import Table, centre_of
from jaxsvm.rows.points import may_cancel, unguarded
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import parallel_map

# A path takes the next of these numbers of Gauss points while its parts miss its change by more
# than this share of their sizes. Most paths of a smooth kernel stop at the first.
N_POINTS, TOLERANCE = (4, 12, 36), 0.02
# A narrow table's walks are averaged over as many orders of its columns as fit in these steps.
WALK_STEPS = 24
# Every tile has this many points and vectors, so that one compiled function serves any model.
TILE_POINTS, TILE_VECTORS = 128, 256

Score = Callable[[Table], np.ndarray]


class Gradient:
    """The gradient in x of Σⱼ coef[j] k(vectors[j], x), for dense rows and any kernel.

    The vectors are prepared once, and guarded against cancellation only if they need it. The
    gradient of `kernel_expansion` takes up to twice as long, and a second more to compile.
    """

    def __init__(self, kernel: Kernel, vectors: np.ndarray, coef: np.ndarray) -> None:
        self.kernel, self.centre = in_precision_of(vectors, kernel), centre_of(vectors)
        self.tiles, self.is_guarded = [], False
        for start in range(0, len(coef), TILE_VECTORS):
            tile = np.arange(start, min(start + TILE_VECTORS, len(coef)))
            Z = prepare_whole(self.kernel, gather(vectors, tile, TILE_VECTORS), self.centre)
            self.tiles.append((Z.rows, np.pad(coef[tile], (0, TILE_VECTORS - len(tile)))))
            self.is_guarded |= may_cancel(Z.rows, Z.rows)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the gradient at each row of X."""

        def of_band(start: int) -> np.ndarray:
            band = np.arange(start, min(start + TILE_POINTS, len(X)))
            arguments = self.kernel, gather(X, band, TILE_POINTS), self.centre
            terms = [_tile_gradient(*arguments, *tile, self.is_guarded) for tile in self.tiles]
            return np.sum(list(map(np.asarray, terms)), axis=0)[: len(band)]

        return np.concatenate(parallel_map(of_band, range(0, len(X), TILE_POINTS)))


@compiled("is_guarded", is_tile=True)
def _tile_gradient(
    kernel: Kernel, X: Array, centre: Array, vectors: Prepared, coef: Array, is_guarded: bool
) -> Array:
    def total(X: Array) -> Array:
        sides = kernel.prepare(X, centre), vectors
        return (kernel.between(*(sides if is_guarded else unguarded(sides))) * coef[None]).sum()

    return jax.grad(total)(X)


def integrate(
    gradient: Gradient, starts: np.ndarray, ends: np.ndarray, changes: np.ndarray
) -> np.ndarray:
    """Return the integrated gradients of each path, as paths × features.

    On the path from a to b, feature i has the part (bᵢ − aᵢ) ∫₀¹ ∂ᵢf(a + t (b − a)) dt. What the
    quadrature misses of the known change f(b) − f(a) is shared in proportion to the parts' sizes.
    A path is NaN if its gradient does not account for its change, as with a step function.
    """
    steps, parts = ends - starts, np.full(starts.shape, np.nan)
    pending = np.arange(len(starts))
    for count in N_POINTS:
        found = np.zeros((len(pending), steps.shape[1]))
        for t, weight in zip(*special.roots_sh_legendre(count), strict=True):
            found += weight * gradient(starts[pending] + t * steps[pending])
        found *= steps[pending]
        missed, total = changes[pending] - found.sum(axis=1), np.abs(found).sum(axis=1)
        is_close = np.abs(missed) < TOLERANCE * total
        shares = np.abs(found[is_close]) / total[is_close, None]
        parts[pending[is_close]] = found[is_close] + missed[is_close, None] * shares
        # More points cannot help a gradient that is zero or undefined.
        if not len(pending := pending[~is_close & (total > 0)]):
            break
    return parts


def walk(
    score: Score, owners: np.ndarray, n_columns: int, n_starts: int, starts: Table, ends: Table
) -> sparse.csr_array:
    """Return the mean of a few walks along each path, as paths × columns.

    On a walk the columns take their new values one at a time, and a column's part is the change in
    the score at its step. The mean over all orders of the columns would be the Shapley value.

    `owners` has each feature's column. The paths cycle through `n_starts` baseline rows, and the
    orders depend only on a path's baseline row, so a row's parts do not depend on the other rows.
    """
    n_walks, generator, orders = max(WALK_STEPS // n_columns, 1), np.random.default_rng(0), []
    for _ in range(math.ceil(n_starts * n_walks / 2)):
        # An order is followed by its reverse, which shares the joint effect of two columns equally.
        order = generator.permutation(n_columns)
        orders += [order, n_columns - 1 - order]
    by_start = np.reshape(orders[: n_starts * n_walks], (n_starts, n_walks, n_columns))
    walks = (_one_walk(score, starts, ends, owners, by_start[:, k]) for k in range(n_walks))
    return sum(walks) / n_walks


def _one_walk(
    score: Score, starts: Table, ends: Table, owners: np.ndarray, orders: np.ndarray
) -> sparse.csr_array:
    """Return paths × columns, where column c has the rank `orders[p % len(orders), c]` on path p.

    All the paths take their first step together, then their second, and so on. A column that is
    equal at both ends takes no step, so the work on sparse rows follows their stored values.
    """
    n_paths, n_columns = starts.shape[0], orders.shape[1]
    paths, features = (starts != ends).nonzero()
    keys = paths.astype(np.int64) * n_columns + orders[paths % len(orders), owners[features]]
    # A step is one column's change on one path. Its turn is the number of steps before it there.
    _, firsts, steps = np.unique(keys, return_index=True, return_inverse=True)
    step_paths, parts = paths[firsts], np.empty(len(firsts))
    turns = np.arange(len(firsts)) - np.searchsorted(step_paths, step_paths)
    rows, scores, cell_turns = starts, score(starts), turns[steps]
    for turn in range(turns.max(initial=-1) + 1):
        cells = paths[cell_turns == turn], features[cell_turns == turn]
        mask = sparse.csr_array((np.ones(len(cells[0]), bool), cells), starts.shape)
        if sparse.issparse(rows):
            rows = rows - mask.multiply(rows) + mask.multiply(ends)
        else:
            rows = np.where(mask.toarray(), ends, rows)
        moving = step_paths[turns == turn]
        after = score(rows[moving])
        parts[turns == turn], scores[moving] = after - scores[moving], after
    return sparse.csr_array((parts, (step_paths, owners[features[firsts]])), (n_paths, n_columns))
