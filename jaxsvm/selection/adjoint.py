"""The fits of a search, and the gradient of their held-out scores by the adjoint method.

This is the derivative of `implicit.py` in reverse, at fits that are already made. One linear solve
for each fit gives the cotangents of its optimality conditions. The slopes in ε and in each row's
price, which is C times its weight, follow directly. That in the kernel takes one more product.
"""

from typing import NamedTuple

import jax

from jaxsvm import implicit
from jaxsvm.batch.path import Fits, Problem
from jaxsvm.batch.runner import Runner
from jaxsvm.batch.tasks import Tasks
from jaxsvm.gram.operator import kernel_slope
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.selection.space import Hyperparameters
from jaxsvm.solve import pose
from jaxsvm.solvers.settings import Settings, StoppingRule


class _Adjoint(NamedTuple):
    """One problem's slopes. Its slope in the kernel is that of the number leftᵀ K right."""

    of_prices: Hyperparameters
    left: Array
    right: Array


class DualFits:
    """The fits of a search and their slopes, with each fit solved as a QP."""

    def __init__(self, X: Matrix, tasks: Tasks, rule: StoppingRule, settings: Settings) -> None:
        self.runner, self.rule = Runner(X, tasks, settings), rule

    def fit(self, point: Hyperparameters, starts: Expansion) -> Fits:
        """Fit at this point from the solutions `starts`, and return tasks × splits of fits."""
        path = jax.tree.map(lambda leaf: leaf[None], point.formulation)
        fits = self.runner.fit([point.kernel], path, self.rule, starts)
        return jax.tree.map(lambda leaf: leaf[0, :, :, 0], fits)

    def slopes(
        self, point: Hyperparameters, fits: Expansion, cotangents: Array, of_kernel: bool
    ) -> Hyperparameters:
        """Return the slopes of Σ cotangents · scores, as `Space.in_coordinates` takes them.

        The kernel's slope is the costly one, and is left as None unless `of_kernel` is true.
        """
        runner = self.runner
        found = runner.run(
            runner.job(_adjoint, [point.kernel], (fits, cotangents), point.formulation)
        )
        slopes = jax.tree.map(lambda leaf: leaf.sum(), found.of_prices)
        if not of_kernel:
            return slopes
        sides = (runner.tasks.all_rows(), found.left[0], found.right[0])
        X = runner.settings.on_device(runner.X)
        return slopes._replace(kernel=kernel_slope(point.kernel, X, *sides))


def slopes_of_prices(by_log_price: Array, y: Array, by_epsilon: Array) -> Hyperparameters:
    """Add up each row's slopes into those in log C, in ε and in the log of the class ratio."""
    by_ratio = (by_log_price * y).sum(axis=0) / 2
    return Hyperparameters(by_log_price.sum(axis=0), by_epsilon.sum(axis=0), None, by_ratio)  # type: ignore[arg-type]


def _adjoint(
    problem: Problem, item: tuple[Expansion, Array], formulation: Formulation, settings: Settings
) -> _Adjoint:
    """Return one problem's slopes. `item` holds its fit, and the cotangent of each row's score."""
    (gram, y, weights, _), (fit, cotangent), xp = problem, item, namespace(item)
    qp, beta = pose(formulation, gram, y, weights, fit, settings.engine(item))
    constraints = qp.constraints
    # The residual matters only if no variable is free to set the bias.
    needed = xp.where(constraints.free(beta).any(axis=0), 0, beta)
    residual = qp.linear - qp.quick_product(needed, constraints.movable)
    active = implicit.active_set(constraints, beta, residual)
    # A held-out score is Kβ + b, so these are the cotangents of β and b.
    of_beta = qp.per_variable(qp.gram.product(cotangent, qp.rows_in(active.sets_bias)))
    of_bias, capacities = cotangent.sum(axis=0)[None], implicit.capacities_for(qp, active.free)
    of_residual, of_totals = implicit.restore(qp, active, of_beta, of_bias, capacities=capacities)

    # The residual is p − Kβ, so Kβ enters both it and the scores.
    left, is_held = cotangent - qp.per_row(of_residual), active.support & ~active.free
    of_held = qp.per_variable(qp.gram.product(left, qp.rows_in(is_held)))
    # A β at its bound grows with its price, and ε moves p towards 0 on either side.
    by_log_price = xp.where(is_held, beta * (of_held - constraints.spread(of_totals)), 0)
    # A squared slack has no bound, but its ridge falls as its price grows.
    by_log_price += of_residual * qp.ridge * beta
    by_epsilon = xp.where(constraints.upper > 0, -of_residual, of_residual)
    slopes = slopes_of_prices(qp.per_row(by_log_price), y, by_epsilon)
    return _Adjoint(slopes, left, qp.per_row(beta))
