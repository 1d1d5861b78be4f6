"""The gradient of held-out scores at fits that are already made.

It is `implicit`'s derivative in reverse. One solve for each fit gives the cotangents of its
optimality conditions. The prices and ε enter those plainly, and the kernel through one product.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsvm import implicit
from jaxsvm.models.runner import Cell, Runner
from jaxsvm.models.solve import pose
from jaxsvm.models.tasks import Tasks
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.operator import kernel_slope
from jaxsvm.runtime.control import bookkeeping, sums_at, xp
from jaxsvm.selection.space import Coordinates, Hyperparameters, Space


class _Adjoint(NamedTuple):
    """A cell's slopes, of which the kernel's is that of left · K right."""

    of_prices: Hyperparameters
    left: Array
    right: Array


def pull_back(
    runner: Runner, space: Space, coordinates: Coordinates, fits: Expansion, cotangents: Array
) -> Coordinates:
    """The gradient of Σ cotangents · held-out scores."""
    tasks, point = runner.tasks, space.decode(coordinates)
    items = (fits, on_all_rows(tasks, cotangents))
    slopes, left, right = _in_all(runner.map(_of_cell, [point.kernel], items, point.formulation))
    if set(coordinates) - set(slopes._fields):
        slopes = slopes._replace(
            kernel=kernel_slope(point.kernel, runner.X, _rows(tasks), left, right)
        )
    return space.in_coordinates(point, slopes)


@bookkeeping()
def on_all_rows(tasks: Tasks, held: Array) -> Array:
    cells = xp.arange(tasks.splits.size, dtype=xp.int32).reshape(*tasks.splits.shape, 1)
    places = (cells * tasks.size + tasks.held).ravel()
    return sums_at(places, held.ravel(), cells.size * tasks.size).reshape(*cells.shape[:2], -1)


def slopes_of_prices(by_log_price: Array, y: Array, by_epsilon: Array) -> Hyperparameters:
    """In log C, ε and the log of the class ratio, from those in each row's log price and its ε."""
    by_ratio = (by_log_price * y).sum(axis=0) / 2
    return Hyperparameters(by_log_price.sum(axis=0), by_epsilon.sum(axis=0), None, by_ratio)  # type: ignore[arg-type]


def _of_cell(cell: Cell, item: Any, formulation: Formulation, **_: Any) -> _Adjoint:
    return _adjoint(formulation, cell, *item)


@bookkeeping()
def _adjoint(formulation: Formulation, cell: Cell, fit: Expansion, cotangent: Array) -> _Adjoint:
    qp, beta = pose(formulation, cell.gram, cell.y, cell.weights, fit)
    constraints = qp.constraints
    # The residual matters only if no variable is free to set the bias.
    needed = xp.where(constraints.free(beta).any(axis=0), 0, beta)
    residual = qp.linear - qp.quick_product(needed, constraints.movable)
    active = implicit.active_set(constraints, beta, residual)
    # A held-out score is Kβ + b, so these are the cotangents of β and b.
    of_beta = qp.per_variable(qp.gram.quick_product(cotangent, qp.rows_in(active.sets_bias)))
    of_bias, rungs = cotangent.sum(axis=0)[None], implicit.rungs_for(qp, active.free)
    of_residual, of_totals = implicit.restore(qp, active, of_beta, of_bias, rungs=rungs)

    # The residual is p − Kβ, so Kβ enters both it and the scores.
    left, is_held = cotangent - qp.per_row(of_residual), active.support & ~active.free
    of_held = qp.per_variable(qp.gram.quick_product(left, qp.rows_in(is_held)))
    # A β at its bound grows with its price, and ε moves p towards 0 on either side.
    by_log_price = xp.where(is_held, beta * (of_held - constraints.spread(of_totals)), 0)
    by_epsilon = xp.where(constraints.upper > 0, -of_residual, of_residual)
    slopes = slopes_of_prices(qp.per_row(by_log_price), cell.y, by_epsilon)
    return _Adjoint(slopes, left, qp.per_row(beta))


@bookkeeping()
def _in_all(adjoints: _Adjoint) -> _Adjoint:
    """From arrays that begin with one kernel × tasks × cells."""
    return _Adjoint(jax.tree.map(xp.sum, adjoints.of_prices), adjoints.left[0], adjoints.right[0])


@bookkeeping()
def _rows(tasks: Tasks) -> Array:
    if tasks.pairs is None:
        return xp.arange(tasks.size, dtype=np.int32)[None]
    return tasks.rows(xp.arange(len(tasks.splits), dtype=np.int32))[0].T
