"""What a runner is asked to do, as its schedulers see it."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from jaxsvm.batch.path import Problem
from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.matrices import Gram, stored
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.records import Record, static
from jaxsvm.solvers.settings import Settings

# A function of a problem, its own item, what all problems share, and the settings.
Work = Callable[[Problem, Any, Any, Settings], Any]
# Some problems' numbers, and their results along a first axis.
Part = tuple[np.ndarray, Any]


class Job(Record):
    """`work` on every problem: each of kernels × tasks × splits, numbered in that order."""

    work: Work = static()
    n_solves: int = static()  # the QPs that `work` solves on a problem's matrix
    kernels: list[Kernel]
    X: Matrix
    tasks: Tasks
    items: object  # tasks × splits
    shared: Any
    if_late: object = None  # the results, for problems that time runs out before

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.kernels), len(self.tasks.splits), self.tasks.splits.shape[1]

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def indices(self, numbers: np.ndarray) -> np.ndarray:
        """These problems' kernels, their tasks, and their splits within those."""
        return np.array(np.unravel_index(numbers, self.shape), np.int32)

    @property
    def reuses_gram(self) -> bool:
        return self.shape[2] * self.n_solves > 1

    def problem(self, gram: Any, task: Array, split: Array) -> tuple[Problem, Any]:
        """With its own item."""
        held, item = jax.tree.map(lambda leaf: leaf[task, split].T, (self.tasks.held, self.items))
        return Problem(gram, *self.tasks.problem(task, split), held), item

    def do(self, gram: Gram, task: Array, split: Array, settings: Settings) -> object:
        return self.work(*self.problem(gram, task, split), self.shared, settings)

    def skipped(self, numbers: np.ndarray, settings: Settings) -> Part | None:
        """These problems' results, if it is too late to begin them."""
        if self.if_late is None or settings.deadline.in_time:
            return None
        return numbers, jax.tree.map(lambda leaf: leaf[*self.indices(numbers)], self.if_late)


class Scheduler(Protocol):
    """It cuts a job's problems into groups that share their kernel values, and takes a group."""

    groups: list[np.ndarray]
    n_workers: int  # the groups that may be taken at once

    def take(self, group: np.ndarray) -> list[Part]: ...


class WholeGram:
    """The Gram matrix of all the rows. The last is kept, since a gradient follows its fit."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._last: tuple[Kernel, Gram] | None = None

    def __call__(self, kernel: Kernel, X: Matrix, is_reused: bool) -> Gram:
        last, on_host = self._last, namespace(kernel, X) is np
        if on_host and last and all(map(np.array_equal, *map(jax.tree.leaves, (last[0], kernel)))):
            return last[1]
        self._last = last = None
        gram = self.settings.gram_of(kernel, X)
        gram = for_reuse(gram, self.settings) if is_reused else gram
        self._last = (kernel, gram) if on_host else None
        return gram


def for_reuse(gram: Gram, settings: Settings) -> Gram:
    """Stored if it fits, unless it has features, which solve it sooner."""
    return stored(gram) if settings.stores(gram, reused=True) and gram.features() is None else gram
