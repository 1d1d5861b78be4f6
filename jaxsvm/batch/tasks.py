"""The problems that some rows pose.

A task is a pair of classes, or all the rows if there are not more than two classes. A problem is a
task in one split of the rows into training and held-out ones.
"""

import dataclasses

import numpy as np

from jaxsvm.models.pairs import Pairs, pair_numbers
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array, is_traced, namespace
from jaxsvm.runtime.records import Record, static


class Tasks(Record):
    """All the tasks and their splits, in memory that does not grow as tasks × splits × rows.

    The methods take the numbers of one problem, or vectors of them for a batch.
    """

    y: Array  # each row's target, or its class if there are `pairs`
    weights: Array  # splits × rows, for training
    splits: Array  # tasks × splits: the numbers of each task's own splits, in `weights`
    held: Array | None  # tasks × splits × some: the positions in a task to be scored, if any
    pairs: Pairs | None
    size: int = static()  # the rows of every task, with its padding
    of_classes: bool = static()  # false for a regression, and for one class

    @staticmethod
    def of(
        y: Array, weights: Array, n_classes: int | None, held_out: Array | bool = False
    ) -> "Tasks":
        """Return every task with every split, and with a pair's first class as +1.

        `held_out` is a mask of the rows that tasks must have even if no split trains on them.
        """
        included, pairs, size = (weights > 0).any(axis=0), None, len(y)
        if n_classes == 2:
            y = namespace(y).where(y == 0, 1, -1).astype(weights.dtype)
        elif n_classes is not None:
            # Traced weights include every row. The pairs' sizes then follow from known classes,
            # and a weight of 0 keeps its slope.
            pairs = Pairs.of(y, is_traced(weights) or included | held_out, n_classes)
            if not is_traced(pairs):
                size = min(sizes.rounded_up(int(pairs.lengths.max())), size)
        shape = (1 if pairs is None else len(pairs.classes), len(weights))
        splits = np.broadcast_to(np.arange(len(weights), dtype=np.int32), shape)
        return Tasks(y, weights, splits, None, pairs, size, n_classes is not None)

    @property
    def scored(self) -> Array:
        """`held`, for tasks that are known to hold rows out."""
        assert self.held is not None
        return self.held

    def by_size(self, is_compiled: bool) -> list[tuple[np.ndarray, "Tasks"]]:
        """Split known pairs into sets of similar size, so that one large class does not pad all.

        Each set comes with the numbers of its pairs.
        """
        if self.pairs is None:
            return [(np.arange(1), self)]
        lengths, parts = self.pairs.lengths, []
        # Sizes within a factor of four go together.
        levels = np.log2(self.size / np.maximum(lengths, 1)).astype(int) // 2
        for level in np.unique(levels):
            numbers = np.flatnonzero(levels == level)
            pairs = self.pairs._replace(classes=self.pairs.classes[numbers])
            size = min(sizes.rounded_up(int(lengths[numbers].max())), self.size)
            size = self._compiled_size(size) if is_compiled else size
            part = dataclasses.replace(self, pairs=pairs, splits=self.splits[numbers], size=size)
            parts.append((numbers, part))
        return parts

    def _compiled_size(self, size: int) -> int:
        """Round a size up to one of a few, since each is compiled."""
        return min(sizes.bucket(size) if size > 128 else size + -size % 32, len(self.y))

    def rows(self, task: Array) -> tuple[Array, Array]:
        """Return a pair's rows, and the mask of those that are not padding."""
        assert self.pairs is not None
        order, (place, is_real) = self.pairs.order, self.pairs.places(task, self.size)
        return order[namespace(place).minimum(place, len(order) - 1)].T, is_real.T

    def problem(self, task: Array, own_split: Array) -> tuple[Array, Array]:
        """Return a problem's y and weights. `own_split` counts among the task's own splits."""
        xp, split = namespace(self.weights, task), self.splits[task, own_split]
        if self.pairs is None:
            weights = self.weights[split]
            return (xp.broadcast_to(self.y, weights.shape) + 0 * weights).T, weights.T
        rows, is_real = self.rows(task)
        weights = xp.where(is_real, self.weights[split, rows], 0)
        is_first = self.y[rows] == self.pairs.classes[task].min(axis=-1)
        return (2 * is_first.astype(weights.dtype) - 1), weights

    def rows_of(self, task: Array) -> Array | None:
        """Return the rows of a task's Gram matrix, or None if it has them all."""
        return None if self.pairs is None else self.rows(task)[0]

    def all_rows(self) -> Array:
        """Return the rows of every task, as tasks × size."""
        xp = namespace(self)
        if self.pairs is None:
            return xp.arange(self.size, dtype=xp.int32)[None]
        return self.rows(xp.arange(len(self.splits), dtype=xp.int32))[0].T

    def places(self) -> Array:
        """Return the `coefficient_places` of every task, as tasks × size."""
        rows = self.all_rows()
        return rows if self.pairs is None else coefficient_places(self.pairs, self.y, rows)

    def holding_out(self, split: np.ndarray, row: np.ndarray) -> tuple["Tasks", Array, Array]:
        """Return the tasks that score `row[i]` in the split `split[i]`, for each i.

        They have only the problems that hold out some row. A row gets a score from each pair that
        its class is in. The other two results give each score's place in a flat array of tasks ×
        splits × held, and its i.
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
            size = self._compiled_size(size)  # The gradient is compiled.
        # Sort the scores by their problem, and number them within it.
        keys = task * n_splits + split[source]
        ordered = np.lexsort((position, keys))
        task, position, source, keys = (a[ordered] for a in (task, position, source, keys))
        keys, index = np.unique(keys, return_inverse=True)
        own_split, rank = _ranks(keys // n_splits)[index], _ranks(index)

        # A task with fewer splits than the rest repeats its first.
        splits = np.zeros((len(self.splits), own_split.max() + 1), np.int32)
        splits[task[own_split == 0]] = split[source][own_split == 0, None]
        splits[task, own_split] = split[source]
        width = min(sizes.bucket(int(rank.max()) + 1, smallest=8), size)
        held = np.zeros((*splits.shape, width), np.int32)
        held[task, own_split, rank] = position
        tasks = dataclasses.replace(self, splits=splits, held=held, size=size)
        return tasks, np.ravel_multi_index((task, own_split, rank), held.shape), source


def coefficient_places(pairs: Pairs, labels: Array, rows: Array) -> Array:
    """Return where the coefficient of each of pairs × `rows` is in a flattened `dual_coef`.

    In LIBSVM's layout, `dual_coef[j, i]` is row i's coefficient against the j-th of the classes
    other than its own.
    """
    xp, own, n_classes = namespace(pairs, labels, rows), labels[rows], len(pairs.counts)
    other = pairs.classes.sum(axis=1, keepdims=True, dtype=own.dtype) - own
    # The padding of a pair with no rows may belong to any class.
    slot = xp.minimum(xp.maximum(other - (other > own).astype(own.dtype), 0), n_classes - 2)
    return (
        slot.astype(xp.int32 if n_classes * len(labels) < 2**31 else xp.int64) * len(labels) + rows
    )


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Return each entry's rank in its group, for sorted groups."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
