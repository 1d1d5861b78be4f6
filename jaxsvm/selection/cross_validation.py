"""Held-out scores of every split of every pair of classes, with one Gram matrix among splits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm import implicit
from jaxsvm.kernels import Kernel
from jaxsvm.models.multiclass import class_pairs
from jaxsvm.models.solve import pose
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.gram import Gram, StoredGram, gram_of, part_of, stored
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import sizes
from jaxsvm.runtime.control import bookkeeping, compiled, is_traced, map_over, xp
from jaxsvm.selection.folds import Splits
from jaxsvm.selection.space import Coordinates, Space
from jaxsvm.solvers.settings import Settings


class Tasks(NamedTuple):
    """The problems to be split: one for each pair of classes, or just one."""

    rows: Any  # tasks × size indices; None for a single task on all rows
    y: Any  # tasks × size
    train: Any  # tasks × splits × size weights
    held: Any

    @staticmethod
    def single(y: Any, splits: Splits) -> "Tasks":
        return Tasks(None, y[None], splits.train[None], splits.held[None])

    @staticmethod
    def of_pairs(labels: np.ndarray, n_classes: int, splits: Splits) -> "Tasks":
        """In LIBSVM's order, with each pair's first class as +1."""
        used = (splits.train + splits.held).any(axis=0)
        first, second = class_pairs(n_classes)
        by_class = [np.flatnonzero(used & (labels == label)) for label in range(n_classes)]
        members = [
            np.sort(np.r_[by_class[i], by_class[j]]) for i, j in zip(first, second, strict=True)
        ]
        counts = np.array([len(rows) for rows in members])
        size = min(sizes.bucket(int(counts.max())), len(labels))
        rows = np.stack([np.resize(rows, size) for rows in members]).astype(np.int32)
        is_real = (np.arange(size) < counts[:, None])[:, None]
        train, held = (is_real * part[:, rows].swapaxes(0, 1) for part in splits)
        return Tasks(rows, np.where(labels[rows] == first[:, None], 1.0, -1.0), train, held)

    def weighted(self, weights: Any) -> "Tasks":
        """With the rows' weights, and in their precision."""
        factors = weights[None, None] if self.rows is None else weights[self.rows][:, None]
        y, train, held = (part.astype(weights.dtype) for part in self[1:])
        return Tasks(self.rows, y, train * factors, held * factors)


class Fits(NamedTuple):
    """Every array begins with the axes tasks × splits."""

    expansion: Expansion
    scores: Any
    converged: Any

    @staticmethod
    def blank(tasks: Tasks) -> "Fits":
        zeros: Any = np.zeros(tasks.train.shape, tasks.y.dtype)
        return Fits(Expansion(zeros, zeros[..., 0], zeros[..., 0] + 1), zeros, zeros[..., 0] > 0)


def is_stored(tasks: Tasks, settings: Settings) -> bool:
    return settings.can_store(tasks.y.shape[-1], tasks.y.dtype)


def task_gram(kernel: Kernel, X: Matrix, rows: Array | None, store: bool) -> Gram:
    gram = gram_of(kernel, X, np.ones(X.shape[0], bool))
    gram = gram if rows is None else part_of(gram, rows)
    return stored(gram) if store and gram.features() is None else gram


@bookkeeping("quick")
def held_scores(
    gram: Gram, expansion: Expansion, product: Array, held: Array, quick: bool
) -> Array:
    """`product` is the solve's own Kβ, which for a stored matrix covers the held-out rows too."""
    coef, rows = expansion.coef, held > 0
    if not quick:
        sums = gram.product(coef, rows, coef != 0)
    elif isinstance(gram, StoredGram):
        sums = product[: len(coef)]
    else:
        sums = gram.quick_product(coef, rows)
    return xp.where(rows, sums + expansion.bias, 0)


class _Adjoint(NamedTuple):
    """A split's solution, and what each of its optimality conditions is worth to the loss."""

    beta: Array
    active: implicit.ActiveSet
    of_gradient: Array
    of_totals: Array


def pull_back(
    space: Space,
    coordinates: Coordinates,
    X: Matrix,
    tasks: Tasks,
    fits: Fits,
    cotangents: Array,
    store: bool,
    known: Gram | None,
) -> Coordinates:
    """Each task's gradient of Σ cotangents · scores, at fits that are already made.

    It is `implicit`'s derivative in reverse, taken in two steps so that only the second, which
    differentiates the kernel, is compiled. A single task's Gram matrix may be `known`.
    """
    items = (tasks, fits.expansion, cotangents)
    traced, point = is_traced((space, coordinates, X, items)), space.decode(coordinates)

    def of_task(item: tuple[Tasks, Expansion, Array]) -> Coordinates:
        task, expansions, cotangent = item
        gram = known or task_gram(point.kernel, X, task.rows, store)
        adjoints = map_over(
            lambda split: _adjoint(point.formulation, gram, task.y, *split),
            (task.train, expansions, cotangent),
            traced,
        )
        return _gradient(space, coordinates, X, task, adjoints, cotangent)

    return map_over(of_task, items, traced)


@bookkeeping()
def _adjoint(
    formulation: Formulation, gram: Gram, y: Array, train: Array, fit: Expansion, cotangent: Array
) -> _Adjoint:
    qp, beta = pose(formulation, gram, y, train, fit)
    # The gradient matters only if no variable is free to set the bias.
    needed = xp.where(qp.constraints.free(beta).any(), 0, beta)
    gradient = qp.linear - qp.quick_product(needed, qp.constraints.movable)
    active = implicit.active_set(qp.constraints, beta, gradient)
    # A held-out score is Kβ + b, so these are the cotangents of β and b.
    of_beta = qp.per_variable(gram.quick_product(cotangent, qp.rows_in(active.sets_bias)))
    of_bias, rungs = cotangent.sum()[None], implicit.rungs_for(qp, active.free)
    return _Adjoint(beta, active, *implicit.restore(qp, active, of_beta, of_bias, rungs=rungs))


@compiled()
def _gradient(
    space: Space,
    coordinates: Coordinates,
    X: Matrix,
    task: Tasks,
    adjoints: _Adjoint,
    cotangents: Array,
) -> Coordinates:
    # All splits take the same tiles, so that each kernel value is differentiated once.
    n_variables = adjoints.beta.shape[1]
    of_scores = jnp.pad(cotangents, ((0, 0), (0, n_variables - len(task.y))))
    rows = (adjoints.active.sets_bias | (of_scores != 0)).any(axis=0)
    support = adjoints.active.support.any(axis=0)

    def lagrangian(coordinates: Coordinates) -> Array:
        point = space.decode(coordinates)
        gram = task_gram(point.kernel, X, task.rows, store=False)

        def of_split(train: Array, adjoint: _Adjoint, of_scores: Array) -> Array:
            beta, active, of_gradient, of_totals = adjoint
            qp, active = point.formulation.qp(gram, task.y, train), active._replace(support=support)
            _, gradient, lacking = implicit.conditions(qp, beta, active, rows)
            # Kβ is p − gradient, so one product with the kernel serves the scores too.
            return (
                (of_gradient - of_scores) @ gradient + of_scores @ qp.linear + of_totals @ lacking
            )

        return jax.vmap(of_split)(task.train, adjoints, of_scores).sum()

    return jax.grad(lagrangian)(coordinates)
