"""The Gram matrices of a batch of problems in NumPy, which the native solvers read in place.

A `GramBatch` takes its values from one of three stores: `Stack`, `PairsOfClasses` or `RowCache`.
A store's `layout(which, wanted)` tells the native code where the values of the problems `which`
lie. `wanted` is a mask, rows × problems, of the rows that will be read.
"""

from collections.abc import Sequence

import jax
import numpy as np

from jaxsvm import native
from jaxsvm.gram.host_tiles import XLA_SIDE, Columns
from jaxsvm.gram.matrices import Gram, stored
from jaxsvm.runtime import threads
from jaxsvm.runtime.arrays import Array, T
from jaxsvm.runtime.records import static


class CacheFullError(Exception):
    """The batch needs more kernel values than `cache_size` holds."""


class Stack:
    """A stack of whole matrices. A problem's number is that of its matrix, which it may share."""

    def __init__(self, matrices: Array) -> None:
        self.matrices = matrices

    def layout(self, which: np.ndarray, wanted: Array) -> native.KernelLayout:
        return native.KernelLayout(self.matrices, which)


class PairsOfClasses:
    """One matrix whose rows come class by class. Each pair of classes reads its own blocks.

    `rows` is pairs × variables. `starts` and `counts` are pairs × 2, and locate the two classes.
    """

    def __init__(self, matrix: Array, rows: Array, starts: Array, counts: Array) -> None:
        self.values, self.counts = matrix.ravel(), counts
        self.starts = (len(matrix) * rows[:, None] + starts[:, :, None]).astype(np.int32)

    def layout(self, which: np.ndarray, wanted: Array) -> native.KernelLayout:
        return native.KernelLayout(self.values, self.starts[which], self.counts[which])


class RowCache:
    """Rows of the kernel matrix for pairs of classes, computed when they are first needed.

    The columns are cut into stripes of whole classes, and a row is kept stripe by stripe. So its
    values against a class are computed once, for all the pairs that the class is in. Small classes
    share a stripe as wide as one of XLA's tiles, so that a kernel call has enough to do.

    Parameters
    ----------
    gram : Gram
        The matrix of all the rows.
    members : dict
        The indices of the rows of each class.
    pairs : array of shape (n_problems, 2)
        The two classes of each problem.
    rows : array of shape (n_variables, n_problems)
        The members of each problem's first class, and then those of its second.
    values : array
        The memory for the kernel values. It must be shorter than 2³¹.
    is_partial : bool
        Whether a solver should ask for few rows, rather than for all at once.
    """

    def __init__(
        self,
        gram: Gram,
        members: dict[int, Array],
        pairs: Array,
        rows: Array,
        values: np.ndarray,
        is_partial: bool,
    ) -> None:
        self.gram, self.rows, self.values, self.is_partial = gram, rows.T, values, is_partial
        # Each class has a stripe, a place within that stripe, and a count of rows.
        stripe_of, place, count = np.zeros((3, max(members) + 1), np.int32)
        self.stripes = [np.zeros(0, np.int32)]
        for label, own in members.items():
            if len(self.stripes[-1]) and len(self.stripes[-1]) + len(own) > XLA_SIDE:
                self.stripes.append(own[:0])
            stripe_of[label], place[label] = len(self.stripes) - 1, len(self.stripes[-1])
            count[label], self.stripes[-1] = len(own), np.append(self.stripes[-1], own)
        self.stripe_of, self.place, self.widths = stripe_of[pairs], place[pairs], count[pairs]
        self.columns: dict[int, Columns] = {}

        # The first place in `values` stays unused, so that a start of 0 can mean "missing".
        self.used = 1
        self.start_in_stripe = np.zeros((len(self.stripes), len(gram.diagonal)), np.int32)
        # The native code reads this: problems × 2 classes × variables, with −1 for "missing".
        self.starts = np.full((len(pairs), 2, len(rows)), -1, np.int32)

    def loaded(self, which: np.ndarray) -> np.ndarray:
        """Return the mask, rows × problems, of the rows that these problems can read already."""
        return (self.starts[which, 0] >= 0).T

    def layout(self, which: np.ndarray, wanted: Array) -> native.KernelLayout:
        """Compute any `wanted` rows that are missing, and return where all the values lie."""
        problems, positions = np.nonzero((wanted & ~self.loaded(which)).T)
        if len(problems):
            problems = which[problems]
            stripes, rows = self.stripe_of[problems], self.rows[problems, positions][:, None]
            is_asked = np.zeros(self.start_in_stripe.shape, bool)
            is_asked[stripes, rows] = True
            self._load(is_asked & (self.start_in_stripe == 0))
            starts = self.start_in_stripe[stripes, rows] + self.place[problems]
            self.starts[problems, :, positions] = starts
        return native.KernelLayout(self.values, self.starts[which], self.widths[which])

    def _load(self, is_missing: np.ndarray) -> None:
        """Find room for the values of a mask, stripes × rows, and compute them."""
        jobs = []
        for stripe in np.flatnonzero(is_missing.any(axis=1)).tolist():
            rows = np.flatnonzero(is_missing[stripe])
            start, width = self.used, len(self.stripes[stripe])
            self.used += len(rows) * width
            if self.used > len(self.values):
                raise CacheFullError
            self.start_in_stripe[stripe, rows] = np.arange(start, self.used, width)
            jobs.append((stripe, rows, self.values[start : self.used].reshape(-1, width)))
        # The largest jobs go first, so that the threads finish at about the same time.
        threads.parallel_map(self._compute, sorted(jobs, key=lambda job: -job[2].size))

    def _compute(self, job: tuple[int, np.ndarray, np.ndarray]) -> None:
        """Write the values of some rows against one stripe into their place in the cache."""
        (stripe, rows, out), source = job, self.gram.source
        if source is None:
            out[...] = stored(self.gram).matrix[np.ix_(rows, self.stripes[stripe])]
            return
        if stripe not in self.columns:
            self.columns[stripe] = source.on_host.gathered_columns(self.stripes[stripe])
        source.on_host.write_block(rows, self.columns[stripe], out)


class GramBatch(Gram):
    """The Gram matrices of several problems, whose vectors are all rows × problems.

    `which` has each problem's number in the `store`.
    """

    which: np.ndarray
    store: Stack | PairsOfClasses | RowCache = static()

    def loaded_rows(self) -> Array | None:
        if isinstance(self.store, RowCache) and self.store.is_partial:
            return self.store.loaded(self.which)
        return None

    def tile(self, indices: Array) -> Array:
        raise TypeError("A batch is read in place.")

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        columns = coef != 0 if columns is None else columns
        if not columns.any():
            return coef
        return native.products(self._layout(columns), coef.T).T

    def solve(
        self, method: str, movable: Array, vectors: Sequence[Array], limits: Sequence[Array]
    ) -> tuple[Array, Array]:
        """Run `native.solve` on each problem, and return β and the number of steps."""
        per_problem: list[np.ndarray] = [np.full(self.which.shape, limit) for limit in limits]
        arguments = [*(vector.T for vector in vectors), *per_problem]
        beta, steps = native.solve(method, self._layout(movable), *arguments)
        return beta.T, steps

    def _layout(self, wanted: Array) -> native.KernelLayout:
        """Return the store's layout, with the numbers of problems and of threads."""
        is_large = self.diagonal.size * len(self.diagonal) >= threads.THREADED_NUMBERS
        counts = np.array([len(self.which), threads.n_threads() if is_large else 1], np.int32)
        return self.store.layout(self.which, wanted)._replace(counts=counts)


def select(batch: T, among: Array) -> T:
    """Return some problems of a pytree whose last axis runs over them. They all share a scalar."""
    return jax.tree.map(lambda leaf: leaf.T[among].T if np.ndim(leaf) else leaf, batch)


def with_part(batch: T, among: Array, part: T) -> T:
    """Return a copy of a pytree in which `part` replaces the problems that `select` would take."""

    def replaced(whole: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = whole.copy(order="K")
        whole[..., among] = new
        return whole

    return jax.tree.map(replaced, batch, part)
