"""The gradient of held-out scores at fits that are already made.

It is `implicit`'s derivative in reverse, taken in two steps so that only the second, which
differentiates the kernel, is compiled.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm import implicit
from jaxsvm.models.runner import Cell, Runner
from jaxsvm.models.solve import pose
from jaxsvm.models.tasks import Tasks
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import threads
from jaxsvm.runtime.control import (
    bookkeeping,
    compiled,
    is_traced,
    map_in_batches,
    map_over,
    sums_at,
    xp,
)
from jaxsvm.selection.space import Coordinates, Space

# The most tasks in one compiled call, after which Ctrl-C is heard.
TASKS_PER_CALL = 32


class _Adjoint(NamedTuple):
    """A cell's solution, and the cotangents of its optimality conditions and of its scores."""

    beta: Array
    active: implicit.ActiveSet
    of_residual: Array
    of_totals: Array
    of_scores: Array


def pull_back(
    runner: Runner, space: Space, coordinates: Coordinates, fits: Expansion, cotangents: Array
) -> Coordinates:
    """Each task's gradient of Σ cotangents · held-out scores."""
    X, tasks, point = runner.X, runner.tasks, space.decode(coordinates)
    cotangents = on_all_rows(tasks, cotangents)
    adjoints = runner.map(_of_cell, [point.kernel], (fits, cotangents), point.formulation)
    items = (np.arange(len(cotangents), dtype=np.int32), jax.tree.map(lambda a: a[0], adjoints))
    most = min(TASKS_PER_CALL, -(-len(cotangents) // threads.n_threads()))

    def of_tasks(items: Any) -> Coordinates:
        return _gradients(space, coordinates, X, tasks, items)

    if is_traced((space, coordinates, X, items)):
        return of_tasks(items)
    return map_in_batches(of_tasks, items, most, traced=False, threads=threads.POOL_SIZE)


@bookkeeping()
def on_all_rows(tasks: Tasks, held: Array) -> Array:
    cells = xp.arange(tasks.splits.size, dtype=xp.int32).reshape(*tasks.splits.shape, 1)
    places = (cells * tasks.size + tasks.held).ravel()
    return sums_at(places, held.ravel(), cells.size * tasks.size).reshape(*cells.shape[:2], -1)


def _of_cell(cell: Cell, item: Any, formulation: Formulation, **_: Any) -> _Adjoint:
    return _adjoint(formulation, cell, *item)


@bookkeeping()
def _adjoint(formulation: Formulation, cell: Cell, fit: Expansion, cotangent: Array) -> _Adjoint:
    qp, beta = pose(formulation, cell.gram, cell.y, cell.weights, fit)
    # The residual matters only if no variable is free to set the bias.
    needed = xp.where(qp.constraints.free(beta).any(axis=0), 0, beta)
    residual = qp.linear - qp.quick_product(needed, qp.constraints.movable)
    active = implicit.active_set(qp.constraints, beta, residual)
    # A held-out score is Kβ + b, so these are the cotangents of β and b.
    of_beta = qp.per_variable(qp.gram.quick_product(cotangent, qp.rows_in(active.sets_bias)))
    of_bias, rungs = cotangent.sum(axis=0)[None], implicit.rungs_for(qp, active.free)
    of_conditions = implicit.restore(qp, active, of_beta, of_bias, rungs=rungs)
    return _Adjoint(beta, active, *of_conditions, cotangent)


@compiled()
def _gradients(
    space: Space, coordinates: Coordinates, X: Matrix, tasks: Tasks, items: tuple[Array, _Adjoint]
) -> Coordinates:
    def lagrangian(coordinates: Coordinates, task: Array, adjoints: _Adjoint) -> Array:
        # A task's cells take the same tiles, so that each kernel value is differentiated once.
        n_cells, n_variables = adjoints.beta.shape
        of_scores = jnp.pad(adjoints.of_scores, ((0, 0), (0, n_variables - tasks.size)))
        rows = (adjoints.active.sets_bias | (of_scores != 0)).any(axis=0)
        support = adjoints.active.support.any(axis=0)
        point = space.decode(coordinates)
        gram = tasks.gram(point.kernel, X, task)

        def of_cell(cell: Array, adjoint: _Adjoint) -> Array:
            beta, active, of_residual, of_totals, of_scores = adjoint
            qp = point.formulation.qp(gram, *tasks.problem(task, cell))
            active = active._replace(support=support)
            _, residual, lacking = implicit.conditions(qp, beta, active, rows)
            # Kβ is p − residual, so one product with the kernel serves the scores too.
            of_kernel = (of_residual - of_scores) @ residual
            return of_kernel + of_scores @ qp.linear + of_totals @ lacking

        cells = lax.iota(jnp.int32, n_cells)
        return jax.vmap(of_cell)(cells, adjoints._replace(of_scores=of_scores)).sum()

    return map_over(lambda item: jax.grad(lagrangian)(coordinates, *item), items, traced=True)
