"""The Gram matrices of a batch of problems in NumPy, which the native solvers read in place."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np

from jaxsvm import native
from jaxsvm.gram import host_tiles
from jaxsvm.gram.matrices import CardGram, Gram, KernelGram, stored
from jaxsvm.runtime import threads
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.records import static

# Small classes share a stripe of up to this many rows, so that a kernel call has enough to do.
STRIPE_ROWS = 512
# The kernel values of a batch from which the native solvers repay starting threads.
THREADED_VALUES = 2**18

T = TypeVar("T")


class CacheFullError(Exception):
    """The batch needs more kernel values than `cache_size` holds."""


class Stack:
    """Whole matrices, each of which serves some of the problems."""

    is_partial = False

    def __init__(self, matrices: Array) -> None:
        self.matrices = matrices

    def layout(self, which: np.ndarray, _: Array) -> native.KernelLayout:
        return native.KernelLayout(self.matrices, which)


class PairsOfClasses:
    """The pairs' blocks of one matrix, whose rows come class by class."""

    is_partial = False

    def __init__(self, matrix: Array, rows: Array, starts: Array, counts: Array) -> None:
        """`rows` is pairs × variables. `starts` and `counts` are pairs × 2, for its two classes."""
        self.values, self.counts = matrix.ravel(), counts
        self.starts = (len(matrix) * rows[:, None] + starts[:, :, None]).astype(np.int32)

    def layout(self, which: np.ndarray, _: Array) -> native.KernelLayout:
        return native.KernelLayout(self.values, self.starts[which], self.counts[which])


class RowCache:
    """Rows of the kernel matrix for pairs of classes, computed when they are first needed.

    The columns are cut into stripes of whole classes, and a row is kept stripe by stripe. So its
    values against a class are computed once, for all the pairs that the class is in.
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
        """A problem's `rows` are the `members` of its first class and then those of its second.

        Kernel values are written into `values`, which must be shorter than 2³¹.
        """
        self.gram, self.rows, self.is_partial = gram, rows.T, is_partial
        stripe_of, place, count = np.zeros((3, max(members) + 1), np.int32)
        self.stripes = [np.zeros(0, np.int32)]
        for label, own in members.items():
            if 0 < len(self.stripes[-1]) > STRIPE_ROWS - len(own):
                self.stripes.append(own[:0])
            stripe_of[label], place[label] = len(self.stripes) - 1, len(self.stripes[-1])
            count[label], self.stripes[-1] = len(own), np.append(self.stripes[-1], own)
        self.stripe_of, self.place, self.widths = stripe_of[pairs], place[pairs], count[pairs]
        self.columns: dict[int, host_tiles.Columns] = {}

        self.values = values
        self.used = 1  # so that a start of 0 can mean "missing"
        self.start_in_stripe = np.zeros((len(self.stripes), len(gram.diagonal)), np.int32)
        self.starts = np.full((len(pairs), 2, len(rows)), -1, np.int32)

    def loaded(self, which: np.ndarray) -> np.ndarray:
        return (self.starts[which, 0] >= 0).T

    def layout(self, which: np.ndarray, wanted: Array) -> native.KernelLayout:
        problems, positions = np.nonzero((wanted & ~self.loaded(which)).T)
        if len(problems):
            problems = which[problems]
            stripes, rows = self.stripe_of[problems], self.rows[problems, positions][:, None]
            is_missing = self.start_in_stripe[stripes, rows] == 0
            self._load((stripes.astype(np.int64) << 32 | rows)[is_missing])
            starts = self.start_in_stripe[stripes, rows] + self.place[problems]
            self.starts[problems, :, positions] = starts
        return native.KernelLayout(self.values, self.starts[which], self.widths[which])

    def _load(self, keys: np.ndarray) -> None:
        """A key is a stripe and a row, in 32 bits each."""
        keys = np.sort(keys)
        keys = keys[np.diff(keys, prepend=-1) > 0]
        jobs = []
        for part in np.split(keys, np.flatnonzero(np.diff(keys >> 32)) + 1) if len(keys) else ():
            stripe, rows = int(part[0] >> 32), part.astype(np.int32)
            start, width = self.used, len(self.stripes[stripe])
            self.used += len(rows) * width
            if self.used > len(self.values):
                raise CacheFullError
            self.start_in_stripe[stripe, rows] = np.arange(start, self.used, width)
            jobs.append((stripe, rows, self.values[start : self.used].reshape(-1, width)))
        threads.side_by_side(self._compute, sorted(jobs, key=lambda job: -job[2].size))

    def _compute(self, job: tuple[int, np.ndarray, np.ndarray]) -> None:
        (stripe, rows, out), gram = job, self.gram
        if not isinstance(gram, KernelGram | CardGram):
            out[...] = stored(gram).matrix[np.ix_(rows, self.stripes[stripe])]
            return
        if stripe not in self.columns:
            self.columns[stripe] = gram.on_host.gathered_columns(self.stripes[stripe])
        gram.on_host.write_block(rows, self.columns[stripe], out)


class GramBatch(Gram):
    """`diagonal` is rows × problems, and `which` has each problem's number in the `source`."""

    which: np.ndarray
    source: Stack | PairsOfClasses | RowCache = static()

    @property
    def is_partial(self) -> bool:
        """Whether a solver should ask for few rows, rather than for all at once."""
        return bool(self.source.is_partial)

    @property
    def loaded(self) -> Array:
        assert isinstance(self.source, RowCache)
        return self.source.loaded(self.which)

    def product(self, coef: Array, rows: Array, columns: Array | None = None) -> Array:
        columns = coef != 0 if columns is None else columns
        if not columns.any():
            return coef
        return native.products(self._layout(columns), coef.T).T

    def solve(
        self, method: str, movable: Array, vectors: Sequence[Array], limits: Sequence[Array]
    ) -> tuple[Array, Array]:
        """`native.solve` for each problem."""
        per_problem: list[np.ndarray] = [np.full(self.which.shape, limit) for limit in limits]
        arguments = [*(vector.T for vector in vectors), *per_problem]
        beta, steps = native.solve(method, self._layout(movable), *arguments)
        return beta.T, steps

    def _layout(self, wanted: Array) -> native.KernelLayout:
        is_large = self.diagonal.size * len(self.diagonal) >= THREADED_VALUES
        counts = np.array([len(self.which), threads.n_threads() if is_large else 1], np.int32)
        return self.source.layout(self.which, wanted)._replace(counts=counts)

    def tile(self, indices: Array) -> Array:
        raise TypeError("A batch is read in place.")


def select(batch: T, among: Array) -> T:
    """Some problems' parts of a pytree. A scalar is shared by all."""
    return jax.tree.map(lambda leaf: leaf.T[among].T if np.ndim(leaf) else leaf, batch)


def with_part(batch: T, among: Array, part: T) -> T:
    def replaced(whole: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = whole.copy(order="K")
        whole[..., among] = new
        return whole

    return jax.tree.map(replaced, batch, part)
