"""The pairs of classes in one-vs-one, and where each has its rows and its coefficients."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxsvm.runtime.arrays import Array, namespace

# This many classes make half a million pairs. A target with more is probably one for regression.
MAX_CLASSES = 1000
# Up to this many classes, a dense product sums their pairs sooner than a sparse one.
FEW_CLASSES = 12


@functools.lru_cache(8)
def class_pairs(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's first and second class, in LIBSVM's order: (0, 1), (0, 2), …, (1, 2), …"""
    first, second = np.triu_indices(n_classes, 1)
    return first.astype(np.int32), second.astype(np.int32)


@functools.lru_cache(8)
def pair_numbers(n_classes: int) -> np.ndarray:
    """Return a symmetric table, classes × classes, of the number of each pair."""
    first, second = class_pairs(n_classes)
    table = np.zeros((n_classes, n_classes), np.int32)
    table[first, second] = table[second, first] = np.arange(len(first))
    return table


def pair_of_each(labels: Array, n_classes: int) -> Array:
    """Return the pair that each entry of `dual_coef` belongs to, given the class of each row."""
    # Entry j is against class j below a row's own class, and j + 1 from there on.
    slot, table = np.arange(n_classes - 1, dtype=np.int32)[:, None], pair_numbers(n_classes)
    other = slot + (slot >= labels[None]).astype(np.int32)
    return namespace(labels).asarray(table)[labels[None], other]


def signed_sums(pairwise: Array, n_classes: int) -> Array:
    """Sum rows × pairs into rows × classes, with a minus sign for a pair's second class."""
    if namespace(pairwise) is not np:
        return against_each(pairwise, n_classes, -pairwise).sum(axis=2)
    return (_incidence(n_classes) @ pairwise.T).T


@functools.lru_cache(8)
def _incidence(n_classes: int) -> Any:
    """Return classes × pairs, with +1 for a pair's first class and −1 for its second."""
    from scipy import sparse

    first, second = class_pairs(n_classes)
    where = np.concatenate([first, second]), np.tile(np.arange(len(first)), 2)
    signs = sparse.csr_array((np.repeat([1.0, -1.0], len(first)), where))
    return signs.toarray() if n_classes <= FEW_CLASSES else signs


def against_each(pairwise: Array, n_classes: int, reverse: Array) -> Array:
    """Spread rows × pairs into rows × classes × classes.

    For i < j, entry [i, j] comes from `pairwise` and [j, i] from `reverse`. The diagonal is 0.
    """
    xp, numbers = namespace(pairwise), pair_numbers(n_classes)
    _, row, column = np.indices((1, n_classes, n_classes))
    below = xp.where(row > column, reverse[:, numbers], 0)
    return xp.where(row < column, pairwise[:, numbers], below)


class Pairs(NamedTuple):
    """The rows of each pair of classes: those of its leading class, and then those of the other.

    The class with the earliest row leads, so that renaming the classes changes no pair's problem.

    Attributes
    ----------
    order : array
        The indices of the rows, class by class.
    starts, counts : arrays
        Where each class starts in `order`, and how many rows it has.
    classes : array of shape (n_pairs, 2)
        The classes of each pair, with the leading one first.
    """

    order: Array
    starts: Array
    counts: Array
    classes: Array

    @staticmethod
    def of(labels: Array, included: Array | bool, n_classes: int) -> "Pairs":
        """Find the pairs of the `included` rows, given the class of each row."""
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
        """The number of rows in each pair."""
        return self.counts[self.classes].sum(axis=1)

    def places(self, pairs: Array, size: int) -> tuple[Array, Array]:
        """Return where in `order` the rows of some pairs are, padded to `size` rows for each.

        `pairs` is one number or a vector. The second result marks the rows that are a pair's own.
        The padding repeats its first row.
        """
        _, starts, counts, classes = self
        xp = namespace(starts, pairs)
        leading, other = (classes[pairs, side][..., None] for side in (0, 1))
        position = xp.arange(size, dtype=xp.int32).reshape(*[1] * xp.ndim(pairs), -1)
        beyond = position - counts[leading]
        is_real = beyond < counts[other]
        place = xp.where(beyond < 0, starts[leading] + position, starts[other] + beyond)
        return xp.where(is_real, place, starts[leading]), is_real
