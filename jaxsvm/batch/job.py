"""The description of many related problems, and what the ways of running them share."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsvm.batch.path import Problem
from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.matrices import Gram, stored
from jaxsvm.kernels.base import Kernel
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import threads
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.records import Record, static
from jaxsvm.solvers.settings import Settings

# A function of a problem, its own item, what all the problems share, and the settings.
Work = Callable[[Problem, Any, Any, Settings], Any]
# The numbers of some problems, and their results along a first axis.
Part = tuple[np.ndarray, Any]


class Job(Record):
    """A function `work`, to be applied to each of kernels × tasks × splits of problems.

    The problems are numbered in that order, with the split changing fastest.
    """

    work: Work = static()
    n_solves: int = static()  # how many QPs `work` solves on each problem's matrix
    kernels: list[Kernel]
    X: Matrix
    tasks: Tasks
    items: object  # each problem's own argument, with the leading axes tasks × splits
    shared: Any  # the argument that is the same for every problem
    if_late: object = None  # the results of the problems that there is no time to begin

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of kernels, tasks and splits."""
        n_tasks, n_splits = self.tasks.splits.shape
        return len(self.kernels), n_tasks, n_splits

    @property
    def numbers(self) -> np.ndarray:
        """The number of each problem, as kernels × tasks × splits."""
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    @property
    def reuses_gram(self) -> bool:
        """Whether more than one solve reads each Gram matrix."""
        return self.shape[2] * self.n_solves > 1

    def indices(self, numbers: np.ndarray) -> np.ndarray:
        """Return the kernel, the task and the split of these problems, along a first axis."""
        return np.array(np.unravel_index(numbers, self.shape), np.int32)

    def problem(self, gram: Any, task: Array, split: Array) -> tuple[Problem, Any]:
        """Return a problem and its item. Vectors of tasks and splits give a batch."""
        held, item = jax.tree.map(lambda leaf: leaf[task, split].T, (self.tasks.held, self.items))
        return Problem(gram, *self.tasks.problem(task, split), held), item

    def do(self, gram: Gram, task: Array, split: Array, settings: Settings) -> object:
        """Return the result of `work` for one problem, or for a batch."""
        return self.work(*self.problem(gram, task, split), self.shared, settings)

    def skipped(self, numbers: np.ndarray, settings: Settings) -> list[Part]:
        """Return these problems' results if it is too late to begin them, and else nothing."""
        if self.if_late is None or settings.deadline.in_time:
            return []
        return [(numbers, jax.tree.map(lambda leaf: leaf[*self.indices(numbers)], self.if_late))]


def run_groups(
    job: Job,
    settings: Settings,
    solve: Callable[[np.ndarray], list[Part]],
    groups: Sequence[np.ndarray],
    n_workers: int,
) -> Any:
    """Call `solve` on each group of problems, on threads, and return the results in job order."""
    by_group = threads.parallel_map(
        lambda group: job.skipped(group, settings) or solve(group), groups, n_workers
    )
    numbers, results = zip(*itertools.chain(*by_group), strict=True)
    # Batches take their problems out of order.
    order = np.argsort(np.concatenate(numbers)).reshape(job.shape)
    return jax.tree.map(lambda *parts: namespace(parts).concatenate(parts)[order], *results)


class GramCache:
    """A source of Gram matrices that remembers the last one of all the rows.

    A gradient follows its fit with the same kernel, and so finds the matrix already computed.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._last: tuple[list[Array], Gram] | None = None  # the kernel's parameters, and K

    def gram_of(
        self, kernel: Kernel, X: Matrix, is_reused: bool, rows: Array | None = None
    ) -> Gram:
        """Return the Gram matrix of X, or of some of its `rows`."""
        if rows is not None or namespace(kernel, X) is not np:
            return new_gram(kernel, X, rows, is_reused, self.settings)
        last = self._last
        if last is None or not all(map(np.array_equal, jax.tree.leaves(kernel), last[0])):
            # The old matrix is freed before the new one is made.
            self._last = last = None
            gram = new_gram(kernel, X, None, is_reused, self.settings)
            self._last = last = (jax.tree.leaves(kernel), gram)
        return last[1]


def new_gram(
    kernel: Kernel, X: Matrix, rows: Array | None, is_reused: bool, settings: Settings
) -> Gram:
    """Return the Gram matrix of X, or of some of its `rows`.

    One that `is_reused` is stored if it fits, unless it has features, which solve it sooner.
    """
    gram = settings.gram_of(kernel, X, rows)
    is_stored = is_reused and settings.stores(gram, reused=True) and gram.features() is None
    return stored(gram) if is_stored else gram
