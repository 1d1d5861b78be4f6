"""Held-out scores of every split of every pair of classes, with one Gram matrix among splits."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm import sizes
from jaxsvm.control import compiled, is_traced, map_over
from jaxsvm.kernels import Kernel
from jaxsvm.models.multiclass import class_pairs
from jaxsvm.models.path import restore
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.gram import Gram, StoredGram, gram_of, part_of, stored
from jaxsvm.rows.matrix import Matrix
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


@compiled("quick")
def held_scores(gram: Gram, expansion: Expansion, held: Array, quick: bool = False) -> Array:
    coef, product = expansion.coef, gram.quick_product if quick else gram.product
    return jnp.where(held > 0, product(coef, held > 0, coef != 0) + expansion.bias, 0)


def pull_back(
    space: Space,
    coordinates: Coordinates,
    X: Matrix,
    tasks: Tasks,
    fits: Fits,
    cotangents: Array,
    store: bool,
) -> Coordinates:
    """Each task's gradient of Σ cotangents · scores, at fits that are already made.

    The chain rule is taken in two compiled parts, so that the costly one serves every kernel.
    """

    def of_task(item: tuple[Tasks, Expansion, Array]) -> Coordinates:
        task, expansions, cotangent = item
        problem = _problem(space, coordinates, X, task.rows, store)
        sensitivity = _sensitivity(problem, task, expansions, cotangent)
        return _through_problem(space, coordinates, X, task.rows, store, sensitivity)

    items = (tasks, fits.expansion, cotangents)
    return map_over(of_task, items, is_traced((space, coordinates, X, items)))


@compiled("store")
def _problem(
    space: Space, coordinates: Coordinates, X: Matrix, rows: Array | None, store: bool
) -> tuple[Gram, Formulation]:
    point = space.decode(coordinates)
    gram = task_gram(point.kernel, X, rows, store=False)
    return stored(gram) if store else gram, point.formulation


@compiled()
def _sensitivity(
    problem: tuple[Gram, Formulation], task: Tasks, expansions: Expansion, cotangent: Array
) -> tuple[Gram, Formulation]:
    def weighted_scores(problem: tuple[Gram, Formulation]) -> Array:
        gram, formulation = problem

        def scores(split: tuple[Array, Array, Expansion]) -> Array:
            train, held, expansion = split
            return held_scores(gram, restore(formulation, gram, task.y, train, expansion), held)

        splits = (task.train, task.held, expansions)
        # Batched, a stored matrix gets one cotangent for all splits; tiles could not be skipped.
        is_whole = isinstance(gram, StoredGram)
        return jnp.vdot(
            cotangent, jax.vmap(scores)(splits) if is_whole else lax.map(scores, splits)
        )

    return eqx.filter_grad(weighted_scores)(problem)


@compiled("store")
def _through_problem(
    space: Space,
    coordinates: Coordinates,
    X: Matrix,
    rows: Array | None,
    store: bool,
    sensitivity: Any,
) -> Coordinates:
    def floats(coordinates: Coordinates) -> Any:
        return eqx.filter(_problem(space, coordinates, X, rows, store), eqx.is_inexact_array)

    return jax.vjp(floats, coordinates)[1](sensitivity)[0]
