"""The problems that some rows pose: a task for each pair of classes, or just one, in splits."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.problem.gram import Gram, gram_of, part_of
from jaxsvm.rows.matrix import Matrix, take
from jaxsvm.runtime import sizes
from jaxsvm.runtime.control import Record, bookkeeping, is_traced, library_for, static, xp


@functools.lru_cache(8)
def class_pairs(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's first and second class, in LIBSVM's order: (0, 1), (0, 2), …, (1, 2), …"""
    first, second = np.triu_indices(n_classes, 1)
    return first.astype(np.int32), second.astype(np.int32)


def pair_numbers(n_classes: int) -> np.ndarray:
    """Classes × classes: the number of the pair of any two, in either order."""
    first, second = class_pairs(n_classes)
    table = np.zeros((n_classes, n_classes), np.int32)
    table[first, second] = table[second, first] = np.arange(len(first))
    return table


class Pairs(NamedTuple):
    """A pair has its leading class's rows and then the other's. The earliest row's class leads."""

    order: Any  # the rows, class by class
    starts: Any  # of each class in `order`
    counts: Any
    classes: Any  # pairs × 2, the leading class first

    @staticmethod
    def of(labels: Any, included: Any, n_classes: int) -> "Pairs":
        library = library_for((labels, included))
        keys = library.where(included, labels, n_classes)
        order = library.argsort(keys, stable=True).astype(np.int32)
        ends = library.searchsorted(keys[order], np.arange(n_classes + 1, dtype=keys.dtype))
        starts, counts = ends[:-1].astype(np.int32), library.diff(ends).astype(np.int32)
        earliest = order[library.minimum(starts, len(order) - 1)]
        both = np.stack(class_pairs(n_classes), axis=1)
        is_in_order = earliest[both[:, :1]] <= earliest[both[:, 1:]]
        return Pairs(order, starts, counts, library.where(is_in_order, both, both[:, ::-1]))

    @property
    def lengths(self) -> Any:
        return self.counts[self.classes].sum(axis=1)


class Tasks(Record):
    """A cell is a task and one of its splits. Nothing here grows as tasks × splits × rows.

    The methods take the numbers of one cell, or vectors of them; then a batch's axis is the last.
    """

    y: Any  # each row's target, or its class if there are `pairs`
    weights: Any  # splits × rows, for training
    splits: Any  # tasks × cells: the number of each cell's split
    held: Any  # tasks × cells × some: the positions in a task to be scored, if any
    pairs: Pairs | None
    size: int = static()  # of every task, with its padding
    of_classes: bool = static()

    @staticmethod
    def of(y: Any, weights: Any, n_classes: int | None, held_out: Any = False) -> "Tasks":
        """Every split of every task, with a pair's first class as +1.

        `held_out` is a mask of the rows that tasks must have even if no split trains on them.
        """
        included, pairs, size = (weights > 0).any(axis=0), None, len(y)
        if n_classes == 2:
            y = (1 - 2 * y).astype(weights.dtype)
        elif n_classes is not None:
            # Known classes set the pairs' sizes, even if the weights are traced.
            is_unknown = is_traced(included) and not is_traced(y)
            pairs = Pairs.of(y, is_unknown or included | held_out, n_classes)
            if not is_traced(pairs):
                size = min(sizes.rounded_up(int(pairs.lengths.max())), size)
        shape = (1 if pairs is None else len(pairs.classes), len(weights))
        splits = np.broadcast_to(np.arange(len(weights), dtype=np.int32), shape)
        return Tasks(y, weights, splits, None, pairs, size, n_classes is not None)

    def by_size(self) -> list[tuple[Any, "Tasks"]]:
        """Known pairs, with their numbers, in sets that one large class does not pad needlessly."""
        if self.pairs is None:
            return [(np.arange(1), self)]
        lengths, parts = self.pairs.lengths, []
        halvings = np.log2(self.size / np.maximum(lengths, 1)).astype(int)
        for level in np.unique(halvings // 2):
            numbers = np.flatnonzero(halvings // 2 == level)
            pairs = self.pairs._replace(classes=self.pairs.classes[numbers])
            size = min(sizes.rounded_up(int(lengths[numbers].max())), self.size)
            part = dataclasses.replace(self, pairs=pairs, splits=self.splits[numbers], size=size)
            parts.append((numbers, part))
        return parts

    @bookkeeping()
    def rows(self, task: Any) -> tuple[Array, Array]:
        """A pair's rows, and which of them are not padding."""
        assert self.pairs is not None
        order, starts, counts, classes = self.pairs
        leading, other = (classes[task, side][..., None] for side in (0, 1))
        position = xp.arange(self.size, dtype=xp.int32).reshape(*[1] * xp.ndim(task), -1)
        beyond = position - counts[leading]
        is_real = beyond < counts[other]
        place = xp.where((beyond >= 0) & is_real, starts[other] + beyond, starts[leading])
        place = xp.where(beyond < 0, place + position, place)
        return order[xp.minimum(place, len(order) - 1)].T, is_real.T

    @bookkeeping()
    def problem(self, task: Any, cell: Any) -> tuple[Array, Array]:
        """The y and the weights of a cell."""
        split = self.splits[task, cell]
        if self.pairs is None:
            weights = self.weights[split]
            return (self.y.reshape(*[1] * xp.ndim(split), -1) + 0 * weights).T, weights.T
        rows, is_real = self.rows(task)
        weights = xp.where(is_real, self.weights[split, rows], 0)
        is_first = self.y[rows] == self.pairs.classes[task].min(axis=-1)
        return (2 * is_first.astype(weights.dtype) - 1), weights

    def gram(self, kernel: Kernel, X: Matrix, task: Any, mesh: Any = None) -> Gram:
        """Of one task."""
        if self.pairs is None:
            return gram_of(kernel, X, mesh)
        rows = self.rows(task)[0]
        if isinstance(kernel, Precomputed):
            return part_of(gram_of(kernel, X), rows)
        return gram_of(kernel, _take(X, rows), mesh)

    @bookkeeping()
    def places(self) -> Array:
        """Tasks × size: where each coefficient is in a flat (classes − 1) × rows `dual_coef`."""
        if self.pairs is None:
            return xp.arange(self.size, dtype=xp.int32)[None]
        classes = self.pairs.classes
        rows = self.rows(xp.arange(len(classes), dtype=xp.int32))[0].T
        own = self.y[rows]
        other = classes.sum(axis=1, keepdims=True, dtype=own.dtype) - own
        other = xp.clip(other - (other > own).astype(own.dtype), 0, len(self.pairs.counts) - 2)
        is_short = len(self.pairs.counts) * len(self.y) < 2**31
        return other.astype(xp.int32 if is_short else xp.int64) * len(self.y) + rows

    def holding_out(self, split: np.ndarray, row: np.ndarray) -> tuple["Tasks", Any, Any]:
        """With only the cells that hold out any of these rows of these splits.

        Also each held-out score's place in a flat tasks × cells × held, and its index in `row`.
        """
        task, position, source = np.zeros_like(row), row, np.arange(len(row))
        size, n_splits = self.size, len(self.weights)
        if self.pairs is not None:
            order, starts, counts, classes = self.pairs
            source, other = np.nonzero(self.y[row][:, None] != np.arange(len(counts)))
            own = self.y[row[source]]
            task = pair_numbers(len(counts))[own, other].astype(int)
            position = np.argsort(order)[row[source]] - starts[own]
            position += counts[other] * (classes[task, 0] == other)
            # Fewer sizes, since a gradient is compiled for each.
            size = min(sizes.bucket(size) if size > 128 else size + -size % 32, len(self.y))
        keys = task * n_splits + split[source]
        ordered = np.lexsort((position, keys))
        task, position, source, keys = (a[ordered] for a in (task, position, source, keys))
        keys, index = np.unique(keys, return_inverse=True)
        cell, rank = _ranks(keys // n_splits)[index], _ranks(index)

        # A task with fewer cells than the rest repeats its first.
        splits = np.zeros((len(self.splits), cell.max() + 1), np.int32)
        splits[task[cell == 0]] = split[source][cell == 0, None]
        splits[task, cell] = split[source]
        width = min(sizes.bucket(int(rank.max()) + 1, smallest=8), size)
        held = np.zeros((*splits.shape, width), np.int32)
        held[task, cell, rank] = position
        tasks = dataclasses.replace(self, splits=splits, held=held, size=size)
        return tasks, np.ravel_multi_index((task, cell, rank), held.shape), source


_take = bookkeeping()(take)


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Each entry's rank in its group, for sorted groups."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
