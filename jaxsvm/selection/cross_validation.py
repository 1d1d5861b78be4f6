"""Held-out scores of every split of every pair of classes, with one Gram matrix among splits."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm import sizes
from jaxsvm.control import compiled, is_traced, map_over, scan_over
from jaxsvm.kernels import Kernel
from jaxsvm.models.multiclass import class_pairs
from jaxsvm.models.path import restore, solve_formulation
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.gram import Gram, gram_of, part_of, stored
from jaxsvm.rows.matrix import Matrix
from jaxsvm.selection.folds import Splits
from jaxsvm.solvers.settings import Goal, Settings

T = TypeVar("T")


class Tasks(NamedTuple):
    """The two-class or regression problems to be split: one for each pair of classes, or just one."""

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
        members = [np.sort(np.r_[by_class[i], by_class[j]]) for i, j in zip(first, second, strict=True)]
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
        zeros = np.zeros(tasks.train.shape, tasks.y.dtype)
        return Fits(Expansion(zeros, zeros[..., 0], zeros[..., 0] + 1), zeros, zeros[..., 0] > 0)


def is_stored(tasks: Tasks, settings: Settings) -> bool:
    return settings.can_store(tasks.y.shape[-1], tasks.y.dtype)


def _gram(source: Gram, task: Tasks, store: bool) -> Gram:
    gram = source if task.rows is None else part_of(source, task.rows)
    return stored(gram) if store and gram.features() is None else gram


def _source(kernel: Kernel, X: Matrix) -> Gram:
    return gram_of(kernel, X, np.ones(X.shape[0], bool))


@compiled()
def _scores(gram: Gram, expansion: Expansion, held: Array) -> Array:
    coef = expansion.coef
    return jnp.where(held > 0, gram.product(coef, held > 0, coef != 0) + expansion.bias, 0)


def fit_splits(
    kernel: Kernel,
    X: Matrix,
    tasks: Tasks,
    path: Formulation,
    start: Expansion,
    goal: Goal,
    settings: Settings,
    keep: Callable[[Fits], T],
) -> T:
    """Fit every split along `path`, a stack of formulations, each from the one before it.

    The result has the axes tasks × splits × path, and only what `keep` takes from a fit.
    """
    source, store = _source(kernel, X), is_stored(tasks, settings)
    traced = is_traced((source, tasks, path, start, goal))

    def of_task(item: tuple[Tasks, Expansion]) -> T:
        task, starts = item
        gram = _gram(source, task, store)

        def of_split(item: tuple[Array, Array, Expansion]) -> T:
            train, held, start = item

            def step(previous: Expansion, formulation: Formulation) -> tuple[Expansion, T]:
                expansion, report = solve_formulation(
                    formulation, gram, task.y, train, previous, goal, settings
                )
                return expansion, keep(Fits(expansion, _scores(gram, expansion, held), report.usable))

            return scan_over(step, start, path, traced)

        return map_over(of_split, (task.train, task.held, starts), traced)

    return map_over(of_task, (tasks, start), traced)


def pull_back(
    build: Callable[[T], tuple[Kernel, Formulation]],
    parameters: T,
    X: Matrix,
    tasks: Tasks,
    fits: Fits,
    cotangents: Array,
    store: bool,
) -> T:
    """The gradient in `parameters` of Σ cotangents · scores, at fits that are already made."""

    def of_task(parameters: T, task: Tasks, expansions: Expansion, cotangent: Array) -> Array:
        kernel, formulation = build(parameters)
        gram = _gram(_source(kernel, X), task, store)

        def scores(split: tuple[Array, Array, Expansion]) -> Array:
            train, held, expansion = split
            return _scores(gram, restore(formulation, gram, task.y, train, expansion), held)

        splits = (task.train, task.held, expansions)
        # Batched, a stored matrix gets one cotangent for all splits; tiles could not be skipped.
        return jnp.vdot(cotangent, jax.vmap(scores)(splits) if store else lax.map(scores, splits))

    items = (tasks, fits.expansion, cotangents)
    gradients = lax.map(lambda item: jax.grad(of_task)(parameters, *item), items)
    return jax.tree.map(lambda leaf: leaf.sum(axis=0), gradients)
