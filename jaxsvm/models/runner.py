"""The one runner of many fits: kernels × tasks × splits, each along a path of formulations.

It alone decides which Gram matrices are stored or shared, and how the cells are taken:

- in XLA, together on a GPU or dealt over a mesh;
- in batches, through NumPy and the native solvers, if they are small and on a CPU;
- or else one by one, on threads where their values are known.
"""

import dataclasses
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.kernels import Kernel, Linear
from jaxsvm.models.path import Cell, Fits, follow_path, unstarted
from jaxsvm.models.tasks import Tasks
from jaxsvm.problem.batches import STRIPE_ROWS, CacheFullError, GramBatch, RowCache, Stack
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.gram import Gram, gram_of, part_of, stored
from jaxsvm.rows.matrix import Matrix, shareable
from jaxsvm.runtime import backends, meshes, sizes, threads
from jaxsvm.runtime.control import (
    compiled,
    is_traced,
    library_for,
    map_in_batches,
    map_over,
    steering,
    under_jit,
)
from jaxsvm.solvers.settings import Goal, Settings
from jaxsvm.solvers.watch import Watch

# Cells that a device of a mesh takes, one after another, before all wait for the slowest.
CELLS_PER_DEVICE = 8
# The most rows of a problem in a batch. Larger ones gain more from float32 and from shrinking.
BATCHED_ROWS = 4096
# Up to this many rows, all of a pair's kernel values cost less than choosing some: for narrow rows,
# and for wide ones.
WHOLE_NARROW, WHOLE_WIDE = 1024, 256
# A larger linear problem is solved sooner through its features.
BATCHED_LINEAR_ROWS = 512
# Pairs that load their rows as they go must be so many, to share enough of them.
FEWEST_PARTIAL = 10
# The rows of all a batch's problems, whose vectors should stay near a core's cache.
BATCH_ROWS = 2**17
# The most kernel values of one batch of pairs, whatever `cache_size` is.
MAX_CACHED = 2**28


# A function of a cell, its own item, what all cells share, and the settings and the watch.
Work = Callable[..., Any]


class Runner:
    def __init__(self, X: Matrix, tasks: Tasks, settings: Settings, watch: Watch) -> None:
        self.X, self.tasks, self.settings, self.watch = X, tasks, settings, watch
        self._last: tuple[Kernel, Gram] | None = None

    def fit(
        self,
        kernels: Sequence[Kernel],
        path: Formulation,
        goal: Goal,
        starts: Expansion | None = None,
        keeps_models: bool = True,
    ) -> Fits:
        """`path` is a stack of formulations, and `starts` has the axes tasks × cells."""
        work = _FOLLOW_PATH[self.tasks.of_classes, keeps_models]
        tasks, length, if_late = self.tasks, len(jax.tree.leaves(path)[0]), None
        may_be_late = self.watch.max_time is not None and len(kernels) * len(tasks.splits) > 1
        given = (kernels, self.X, tasks, starts, path, goal)
        if may_be_late and not (under_jit() or is_traced(given)):
            shape = (len(kernels), *tasks.splits.shape, length)
            if_late = unstarted(tasks, shape, starts, keeps_models)
        return self.map(work, kernels, starts, (path, goal), length, if_late)

    def map(
        self,
        work: Work,
        kernels: Sequence[Kernel],
        items: Any,
        shared: Any,
        n_solves: int = 1,
        if_late: Any = None,
    ) -> Any:
        """`work` on each cell for each kernel. It solves `n_solves` QPs on the cell's matrix.

        Once time is up, cells are not begun, and take their results from any `if_late`.
        """
        tasks, settings, watch = self.tasks, self.settings, self.watch
        traced = under_jit() or is_traced((kernels, self.X, tasks, items, shared))
        shape = (len(kernels), *tasks.splits.shape)
        n_cells, reused = int(np.prod(shape)), shape[2] * n_solves > 1
        together = settings.batch_size(tasks.size, self.X.dtype, watch)
        # A mesh deals out whole cells, unless it has only one model to fit or a clock to obey.
        is_dealt = watch.max_time is None and (reused or len(kernels) > 1)
        if is_dealt if settings.mesh else together and n_cells * n_solves > 1:
            results = self._in_xla(work, kernels, items, shared, n_solves, together, traced)
        elif n_cells > 1 and not traced and self._suits_batches(kernels[0]):
            with threads.serial_lapack():
                results = self._in_batches(work, kernels, items, shared, if_late)
        else:
            return self._one_by_one(work, kernels, items, shared, reused, traced, if_late)
        return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), results)

    def _cells(self, n_kernels: int) -> np.ndarray:
        """A row for each cell: the numbers of its kernel, of its task, and within that."""
        return np.indices((n_kernels, *self.tasks.splits.shape), np.int32).reshape(3, -1).T

    def _whole_gram(self, kernel: Kernel, store: bool) -> Gram:
        """Of all the rows. The last is kept, since a gradient follows a fit with its kernel."""
        last, is_known = self._last, not (under_jit() or is_traced((kernel, self.X, self.tasks)))
        if is_known and last and _are_equal(last[0], kernel):
            return last[1]
        self._last = last = None
        gram = gram_of(kernel, self.X, self.settings.mesh)
        gram = _kept(gram, self.settings) if store else gram
        self._last = (kernel, gram) if is_known else None
        return gram

    def _matrices_that_fit(self, striped: bool = True) -> int:
        """A pair's rows are cached against two whole stripes, which may be wider than it is."""
        size = self.tasks.size
        width = size + 2 * STRIPE_ROWS * (striped and self.tasks.pairs is not None)
        return self.settings.room(self.X.dtype) // (size * width)

    def _one_by_one(
        self,
        work: Work,
        kernels: Any,
        items: Any,
        shared: Any,
        reused: bool,
        traced: bool,
        if_late: Any,
    ) -> Any:
        X, settings, watch = self.X, self.settings, self.watch
        tasks = jax.tree.map(jnp.asarray, self.tasks) if traced else self.tasks
        items = jax.tree.map(jnp.asarray, items) if traced else items
        # Solves that share devices must take them in one order.
        most = 1 if settings.mesh else threads.POOL_SIZE
        holding = min(most, (reused and self._matrices_that_fit(striped=False)) or most)

        stack = _stacked(kernels, X.dtype) if traced else None

        def each(function: Callable[[Any], Any], count: int, at_once: int, *within: Any) -> Any:
            if traced and watch.max_time is not None:  # only Python's loop has a clock
                return _stacked([function(number) for number in _numbers(count)], None)

            def unless_late(number: Any) -> Any:
                if if_late is None or watch.in_time:
                    return function(number)
                return jax.tree.map(lambda leaf: leaf[*within, number], if_late)

            return map_over(unless_late, _numbers(count), traced, at_once)

        def of_kernel(k: Any) -> Any:
            kernel, shared_gram = kernels[k] if stack is None else _one_of(stack, k), None
            if tasks.pairs is None:
                shared_gram = self._whole_gram(kernel, store=reused)
            elif X.shape[0] <= backends.current().stored_rows:
                shared_gram = self._whole_gram(kernel, store=True)

            def of_task(task: Array) -> Any:
                if shared_gram is None:
                    gram = tasks.gram(kernel, X, task, settings.mesh)
                    gram = _kept(gram, settings) if reused else gram
                elif tasks.pairs is None:
                    gram = shared_gram
                else:
                    gram = part_of(shared_gram, tasks.rows(task)[0])

                def of_cell(cell: Array) -> Any:
                    return _do(work, gram, tasks, task, cell, items, shared, settings, watch)

                return each(of_cell, tasks.splits.shape[1], most, k, task)

            return each(of_task, len(tasks.splits), holding, k)

        return each(of_kernel, len(kernels), holding)

    def _in_xla(
        self,
        work: Work,
        kernels: Any,
        items: Any,
        shared: Any,
        n_solves: int,
        together: int,
        traced: bool,
    ) -> Any:
        mesh = self.settings.mesh
        everything = (_stacked(kernels, self.X.dtype), self.X, self.tasks, items, shared)
        everything = meshes.replicate(everything, mesh)

        def of_groups(groups: Array) -> Any:
            results = _groups_in_xla(groups, everything, work, self.settings, bool(together))
            if isinstance(results, Fits):
                self.watch.count(results.report.iterations)
            return results

        # A group is some of the cells that share a Gram matrix. The last may repeat a few.
        n_cells, n_devices = self.tasks.splits.shape[1], mesh.size if mesh else 1
        room = max(backends.current().batch_rows // (self.tasks.size * n_solves), 1)
        n_groups = math.ceil(n_cells / room) if together else n_cells
        width = math.ceil(n_cells / n_groups)
        cells = self._cells(len(kernels)).reshape(-1, n_cells, 3)
        groups = cells[:, np.arange(n_groups * width) % n_cells].reshape(-1, width, 3)
        most = min(together, max(room // width, 1)) or CELLS_PER_DEVICE

        def by_cell(leaf: Array) -> Array:
            shape = leaf.shape[2:]
            return leaf.reshape(len(cells), -1, *shape)[:, :n_cells].reshape(-1, *shape)

        return jax.tree.map(by_cell, map_in_batches(of_groups, groups, most, traced, n_devices))

    def _suits_batches(self, kernel: Kernel) -> bool:
        settings, size = self.settings, self.tasks.size
        is_native = backends.current().is_native and not settings.mesh and settings.solver != "osqp"
        is_small = size <= (BATCHED_LINEAR_ROWS if isinstance(kernel, Linear) else BATCHED_ROWS)
        is_few = self._is_partial and len(self.tasks.splits) < FEWEST_PARTIAL
        return is_native and is_small and not is_few and self._matrices_that_fit() > 0

    @property
    def _is_partial(self) -> bool:
        """Whether pairs in a batch compute only the rows that they come to need."""
        (n_rows, width), tasks = self.X.shape, self.tasks
        is_large = tasks.size > (WHOLE_NARROW if width < sizes.WIDE_ROW else WHOLE_WIDE)
        return tasks.pairs is not None and is_large and n_rows > backends.current().stored_rows

    def _in_batches(self, work: Work, kernels: Any, items: Any, shared: Any, if_late: Any) -> Any:
        self.X, self.tasks, items = jax.device_get((self.X, self.tasks, items))
        tasks, cells = self.tasks, self._cells(len(kernels))
        batches = self._batches(cells, len(kernels))
        n_stacked = len(np.unique(cells[batches[0], 0]))
        n_workers = min(threads.n_threads(), len(batches), self._matrices_that_fit() // n_stacked)
        all_values = 1 << (self.X.shape[0] ** 2).bit_length()
        room = min(self.settings.room(self.X.dtype) // n_workers, all_values, MAX_CACHED)
        results: dict[int, Any] = {}
        if if_late is not None:
            results[0] = jax.tree.map(lambda a: a.copy().reshape(-1, *a.shape[3:]), if_late)
        # Each thread keeps its memory, since fresh pages cost more than narrow rows' kernel values.
        memory = threading.local()

        def do(gram: Gram, batch: np.ndarray) -> None:
            _, task, cell = cells[batch].T
            found = _do(work, gram, tasks, task, cell, items, shared, self.settings, self.watch)
            found = jax.tree.map(lambda leaf: np.moveaxis(leaf, -1, 0), found)
            blank = jax.tree.map(lambda a: np.empty((len(cells), *a.shape[1:]), a.dtype), found)
            jax.tree.map(
                lambda to, a: to.__setitem__(batch, a), results.setdefault(0, blank), found
            )

        @steering
        def run(batch: np.ndarray) -> None:
            if if_late is not None and not self.watch.in_time:
                return
            if tasks.pairs is None:
                do(self._stack_for(kernels, cells[batch]), batch)
                return
            if not hasattr(memory, "values"):
                memory.values = shareable((room,), self.X.dtype)
            gram, step = self._whole_gram(kernels[cells[batch[0], 0]], store=False), len(batch)
            # How many rows a batch needs is known only afterwards. One that overflows is halved.
            while len(part := batch[:step]):
                try:
                    do(self._row_cache_for(gram, cells[part, 1], memory.values), part)
                    batch = batch[step:]
                except CacheFullError:
                    if not (step := len(part) // 2):
                        raise

        threads.side_by_side(run, batches, n_workers)
        return results[0]

    def _batches(self, cells: np.ndarray, n_kernels: int) -> list[np.ndarray]:
        """The numbers of the cells in each batch.

        Batches are few and large, since threads with small ones mostly wait for Python's lock.
        """
        tasks, n_threads = self.tasks, threads.n_threads()
        numbers = np.arange(len(cells)).reshape(n_kernels, -1)
        n_rows = numbers.shape[1] * tasks.size
        n_parts = math.ceil(n_rows / BATCH_ROWS)
        if tasks.pairs is None:
            n_stacked = min(max(BATCH_ROWS // n_rows, 1), self._matrices_that_fit())
            sets = np.array_split(numbers, math.ceil(n_kernels / n_stacked))
        else:
            # Pairs that share their stripes of classes go together.
            classes_per_stripe = max(2 * STRIPE_ROWS // tasks.size, 1)
            stripes = np.sort(tasks.pairs.classes)[cells[numbers[0], 1]] // classes_per_stripe
            sets = list(numbers[:, np.lexsort(stripes.T[::-1])])
            if not self._is_partial:
                # Sharing each class's own block leaves about 0.6 of a pair's matrix.
                needed = min(0.6 * len(tasks.splits) * tasks.size**2, self.X.shape[0] ** 2)
                room = self.settings.room(self.X.dtype) / n_threads
                n_parts = max(n_parts, math.ceil(needed / room))
        if n_parts > n_threads:
            n_parts += -n_parts % n_threads
        return [part for own in sets for part in np.array_split(own.ravel(), n_parts) if len(part)]

    def _stack_for(self, kernels: Any, batch: np.ndarray) -> Gram:
        numbers, which = np.unique(batch[:, 0], return_inverse=True)
        matrices = (stored(self._whole_gram(kernels[k], store=True)).matrix for k in numbers)
        if len(numbers) == 1:
            stack = next(matrices)[None]
        else:
            stack = shareable((len(numbers), self.tasks.size, self.tasks.size), self.X.dtype)
            for place, matrix in zip(stack, matrices, strict=True):
                place[...] = matrix
        diagonals: Any = stack.diagonal(axis1=1, axis2=2).copy()[which].T
        return GramBatch(diagonals, which.astype(np.int32), Stack(stack))

    def _row_cache_for(self, gram: Gram, task: np.ndarray, values: np.ndarray) -> Gram:
        assert self.tasks.pairs is not None
        order, starts, counts, classes = self.tasks.pairs
        pairs, rows = classes[task], self.tasks.rows(task)[0]
        members = {label: order[starts[label] :][: counts[label]] for label in np.unique(pairs)}
        cache = RowCache(gram, members, pairs, rows, values, self._is_partial)
        return GramBatch(gram.diagonal[rows], _numbers(len(pairs)), cache)


def runs_at_once(settings: Settings, n_rows: int, n_kernels: int) -> int:
    """How many runners, each with rows of its own, should work side by side."""
    if settings.mesh is not None or n_kernels >= threads.n_threads():
        return 1
    return settings.room(np.float64) // n_rows**2 or threads.POOL_SIZE


def _kept(gram: Gram, settings: Settings) -> Gram:
    """For several solves: stored if it fits, unless it has features, which solve it sooner."""
    is_stored = settings.stores(gram, reused=True) and gram.features() is None
    return stored(gram) if is_stored else gram


def _numbers(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32)


def _stacked(trees: Sequence[Any], dtype: Any) -> Any:
    return jax.tree.map(lambda *leaves: library_for(leaves).asarray(leaves, dtype), *trees)


def _one_of(stack: Kernel, number: Array) -> Kernel:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[number], stack)


def _are_equal(kernel: Kernel, other: Kernel) -> bool:
    return all(map(np.array_equal, jax.tree.leaves(kernel), jax.tree.leaves(other)))


def _do(
    work: Work,
    gram: Gram,
    tasks: Tasks,
    task: Any,
    cell: Any,
    items: Any,
    shared: Any,
    settings: Settings,
    watch: Watch,
) -> Any:
    held, item = jax.tree.map(lambda leaf: leaf[task, cell].T, (tasks.held, items))
    problem = Cell(gram, *tasks.problem(task, cell), held)
    return work(problem, item, shared, settings=settings, watch=watch)


@compiled("work", "settings", "together")
def _groups_in_xla(
    groups: Array, everything: Any, work: Work, settings: Settings, together: bool
) -> Any:
    alone = dataclasses.replace(settings, mesh=None)

    def each(function: Callable[[Array], Any], numbers: Array) -> Any:
        return jax.vmap(function)(numbers) if together else map_over(function, numbers, True)

    def of_group(everything: Any, cells: Array) -> Any:
        (kernels, X, tasks, items, shared), (kernel, task, _) = everything, cells[0]
        gram = _kept(tasks.gram(_one_of(kernels, kernel), X, task), settings)
        return each(
            lambda cell: _do(work, gram, tasks, task, cell, items, shared, alone, Watch()),
            cells[:, 2],
        )

    def on_device(groups: Array, everything: Any) -> Any:
        return each(partial(of_group, everything), groups)

    return meshes.deal(on_device, settings.mesh, jnp.asarray(groups), everything)


# XLA keys its compiled code on the function, so each form is made once.
_FOLLOW_PATH = {
    (of_classes, keeps): partial(follow_path, of_classes=of_classes, keeps_models=keeps)
    for of_classes in (False, True)
    for keeps in (False, True)
}
