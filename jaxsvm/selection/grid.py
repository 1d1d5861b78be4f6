"""Every split's fits for a stack of kernels: on threads, in batches, or over a mesh."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxsvm.kernels import Kernel
from jaxsvm.models.solve import solve_formulation
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.gram import Gram
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import meshes
from jaxsvm.runtime.control import (
    compiled,
    is_traced,
    map_in_batches,
    map_over,
    scan_over,
    steering,
    under_jit,
)
from jaxsvm.runtime.threads import n_threads
from jaxsvm.selection.cross_validation import Fits, Tasks, held_scores, is_stored, task_gram
from jaxsvm.solvers.settings import Goal, Settings

# Paths that a device follows, one after another, before all wait for the slowest.
PATHS_PER_DEVICE = 8


def fit_grid(
    kernels: Kernel,
    X: Matrix,
    tasks: Tasks,
    path: Formulation,
    start: Expansion,
    goal: Goal,
    settings: Settings,
    n_kernels: int,
    keeps_models: bool = True,
    known: Gram | None = None,
) -> Fits:
    """Fit each split of each task along `path`, a stack of formulations, for each of `kernels`.

    The result has the axes kernels × tasks × splits × path. With one kernel and one task, their
    Gram matrix may be `known`.
    """
    traced = under_jit() or is_traced((kernels, X, tasks, path, start, goal))
    store, size = is_stored(tasks, settings), tasks.y.shape[-1]
    together = settings.batch_size(size, tasks.y.dtype)
    if together or settings.mesh is not None:
        shape = (n_kernels, *tasks.train.shape[:2])
        cells = np.indices(shape, np.int32).reshape(3, -1).T
        n_devices = settings.mesh.size if settings.mesh else 1
        problem = meshes.replicate((kernels, X, tasks, path, start, goal), settings.mesh)
        how = (settings.solver, settings.cache_size, settings.mesh, bool(together), keeps_models)

        def of_cells(cells: Array) -> Fits:
            fits = _fit_cells(cells, problem, *how)
            settings.watch.count(fits.converged)
            return fits

        most = together or PATHS_PER_DEVICE
        fits = map_in_batches(of_cells, cells, most, traced, n_devices)
        return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), fits)

    def of_kernel(item: tuple[Kernel, Array]) -> Fits:
        def of_task(task_and_starts: tuple[Tasks, Expansion]) -> Fits:
            task, starts = task_and_starts
            gram = known or task_gram(item[0], X, task.rows, store)
            how: Any = {"settings": settings, "traced": traced, "keeps_models": keeps_models}
            of_split = partial(_follow_path, gram, task.y, path, goal, **how)
            return map_over(of_split, (task.train, task.held, starts), traced)

        return map_over(of_task, (tasks, start), traced)

    # Each thread holds a Gram matrix of its own.
    room = settings.can_store(int(size * n_threads() ** 0.5), tasks.y.dtype)
    return map_over(of_kernel, (kernels, np.arange(n_kernels)), traced, threads=room)


@steering
def _follow_path(
    gram: Gram,
    y: Array,
    path: Formulation,
    goal: Goal,
    split: tuple[Array, Array, Expansion],
    *,
    settings: Settings,
    traced: bool,
    keeps_models: bool,
    together: bool = False,
) -> Fits:
    """One split's fits, each from the one before it unless they are made `together`."""
    train, held, start = split

    def step(previous: Expansion, formulation: Formulation) -> tuple[Expansion, Fits]:
        expansion, report, product = solve_formulation(
            formulation, gram, y, train, previous, goal, settings=settings
        )
        scores = held_scores(gram, expansion, product, held, quick=not traced)
        kept: Any = expansion if keeps_models else None
        return expansion, Fits(kept, scores, report.usable)

    if together:
        return jax.vmap(partial(step, start))(path)[1]
    return scan_over(step, start, path, traced)


@compiled("solver", "cache_size", "mesh", "together", "keeps_models")
def _fit_cells(
    cells: Array,
    problem: Any,
    solver: str,
    cache_size: float,
    mesh: Mesh | None,
    together: bool,
    keeps_models: bool,
) -> Fits:
    """A cell is the indices of a kernel, a task and a split."""
    settings = Settings(solver, cache_size=cache_size)

    def of_cell(problem: Any, cell: Array) -> Fits:
        kernels, X, tasks, path, start, goal = problem
        kernel = jax.tree.map(lambda leaf: leaf[cell[0]], kernels)
        task, starts = jax.tree.map(lambda leaf: leaf[cell[1]], (tasks, start))
        split = jax.tree.map(lambda leaf: leaf[cell[2]], (task.train, task.held, starts))
        gram = task_gram(kernel, X, task.rows, together or is_stored(tasks, settings))
        how: Any = {"settings": settings, "keeps_models": keeps_models, "together": together}
        return _follow_path(gram, task.y, path, goal, split, traced=True, **how)

    def on_device(cells: Array, problem: Any) -> Fits:
        fit = partial(of_cell, problem)
        return jax.vmap(fit)(cells) if together else lax.map(fit, cells)

    return meshes.deal(on_device, mesh, jnp.asarray(cells), problem)
