"""The pairs of classes in one-vs-one, and where each has its rows and its coefficients."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxsvm.runtime.arrays import Array, namespace

# Half a million pairs. More is a regression target, or a job for another method.
MAX_CLASSES = 1000
# Up to so many classes, a dense product sums their pairs sooner than a sparse one.
FEW_CLASSES = 12


@functools.lru_cache(8)
def class_pairs(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's first and second class, in LIBSVM's order: (0, 1), (0, 2), …, (1, 2), …"""
    first, second = np.triu_indices(n_classes, 1)
    return first.astype(np.int32), second.astype(np.int32)


@functools.lru_cache(8)
def pair_numbers(n_classes: int) -> np.ndarray:
    """Classes × classes: the number of the pair of any two, in either order."""
    first, second = class_pairs(n_classes)
    table = np.zeros((n_classes, n_classes), np.int32)
    table[first, second] = table[second, first] = np.arange(len(first))
    return table


def pair_of_each(labels: Array, n_classes: int) -> Array:
    """The pair that each entry of `dual_coef` belongs to."""
    # Entry j is against class j below a row's own class, and j + 1 from there on.
    slot, table = np.arange(n_classes - 1, dtype=np.int32)[:, None], pair_numbers(n_classes)
    other = slot + (slot >= labels[None]).astype(np.int32)
    return namespace(labels).asarray(table)[labels[None], other]


def signed_sums(pairwise: Array, n_classes: int) -> Array:
    """Rows × classes: the sum over each class's pairs, negated where it is the second class."""
    if namespace(pairwise) is not np:
        return against_each(pairwise, n_classes, -pairwise).sum(axis=2)
    return (_incidence(n_classes) @ pairwise.T).T


@functools.lru_cache(8)
def _incidence(n_classes: int) -> Any:
    """Classes × pairs, with +1 for a pair's first class and −1 for its second."""
    from scipy import sparse

    first, second = class_pairs(n_classes)
    where = np.concatenate([first, second]), np.tile(np.arange(len(first)), 2)
    signs = sparse.csr_array((np.repeat([1.0, -1.0], len(first)), where))
    return signs.toarray() if n_classes <= FEW_CLASSES else signs


def against_each(pairwise: Array, n_classes: int, reverse: Array) -> Array:
    """Rows × classes × classes, with [i, j] from `pairwise`, [j, i] from `reverse`, 0 at [i, i]."""
    numbers, (row, column) = pair_numbers(n_classes), np.indices((1, n_classes, n_classes))[1:]
    xp = namespace(pairwise)
    below = xp.where(row > column, reverse[:, numbers], 0)
    return xp.where(row < column, pairwise[:, numbers], below)


class Pairs(NamedTuple):
    """A pair has its leading class's rows and then the other's. The earliest row's class leads."""

    order: Array  # the rows, class by class
    starts: Array  # of each class in `order`
    counts: Array
    classes: Array  # pairs × 2, the leading class first

    @staticmethod
    def of(labels: Array, included: Array | bool, n_classes: int) -> "Pairs":
        xp = namespace((labels, included))
        keys = xp.where(included, labels, n_classes)
        order = xp.argsort(keys, stable=True).astype(np.int32)
        ends = xp.searchsorted(keys[order], np.arange(n_classes + 1, dtype=keys.dtype))
        starts, counts = ends[:-1].astype(np.int32), (ends[1:] - ends[:-1]).astype(np.int32)
        earliest = order[xp.minimum(starts, len(order) - 1)]
        both = np.array(class_pairs(n_classes)).T
        is_in_order = earliest[both[:, :1]] <= earliest[both[:, 1:]]
        return Pairs(order, starts, counts, xp.where(is_in_order, both, both[:, ::-1]))

    @property
    def lengths(self) -> Array:
        return self.counts[self.classes].sum(axis=1)

    def places(self, pairs: Array, size: int) -> tuple[Array, Array]:
        """For one pair or a vector of them, the place in `order` of each of `size` rows.

        Also which of those are the pair's own. The others repeat its first row.
        """
        _, starts, counts, classes = self
        xp = namespace(starts, pairs)
        leading, other = (classes[pairs, side][..., None] for side in (0, 1))
        position = xp.arange(size, dtype=xp.int32).reshape(*[1] * xp.ndim(pairs), -1)
        beyond = position - counts[leading]
        is_real = beyond < counts[other]
        place = xp.where(beyond < 0, starts[leading] + position, starts[other] + beyond)
        return xp.where(is_real, place, starts[leading]), is_real
