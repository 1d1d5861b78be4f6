"""One-vs-one classification: an SVM for every pair of classes, and a vote among them."""

import functools
import numbers
from functools import partial
from typing import Any, ClassVar, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsvm.kernels import Kernel
from jaxsvm.models.fit import c_svc, nu_svc, settings_for
from jaxsvm.models.model import Classifier, KernelMachine, rows_for, scoring
from jaxsvm.models.solve import solve_formulation
from jaxsvm.problem.formulations import Expansion
from jaxsvm.problem.gram import gram_of, part_of, stored
from jaxsvm.problem.inputs import Inputs, one_of
from jaxsvm.problem.tiles import Subset
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime import sizes
from jaxsvm.runtime.control import (
    as_arrays,
    bookkeeping,
    compiled,
    is_traced,
    map_in_batches,
    map_over,
    sums_at,
    under_jit,
    xp,
)
from jaxsvm.solvers.report import Name, Report
from jaxsvm.solvers.settings import Controls, Settings

# Half a million pairs. More is a regression target, or a job for another method.
MAX_CLASSES = 1000

# A pair's rows, the sign that its solution must take, and that solution.
PairFit = tuple[Array, Array, Expansion, Report]


@functools.lru_cache(8)
def class_pairs(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's first and second class, in LIBSVM's order: (0, 1), (0, 2), …, (1, 2), …"""
    first, second = np.triu_indices(n_classes, 1)
    return first.astype(np.int32), second.astype(np.int32)


def pair_numbers(n_classes: int) -> np.ndarray:
    """Classes × classes: the number of the pair of any two, in either order."""
    first, second = class_pairs(n_classes)
    table = np.zeros((n_classes, n_classes), int)
    table[first, second] = table[second, first] = np.arange(len(first))
    return table


def pair_of_each(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """The pair that each entry of `dual_coef` belongs to."""
    # Entry j is against class j below a row's own class, and j + 1 from there on.
    slot = np.arange(n_classes - 1)[:, None]
    return pair_numbers(n_classes)[labels[None], slot + (slot >= labels[None])]


def against_each(pairwise: Array, n_classes: int, reverse: Array) -> Array:
    """Rows × classes × classes, with [i, j] from `pairwise`, [j, i] from `reverse`, 0 at [i, i]."""
    first, second = class_pairs(n_classes)
    table = jnp.zeros((len(pairwise), n_classes, n_classes), pairwise.dtype)
    return table.at[:, first, second].set(pairwise).at[:, second, first].set(reverse)


class MulticlassModel(KernelMachine):
    """A score for each pair of classes, positive for its first class.

    `dual_coef` is LIBSVM's (classes − 1) × rows: for a row of class c, entry j is its coefficient
    against the j-th of the other classes. `bias` and `pair_reports` have an entry for each pair.
    """

    PER_ROW: ClassVar[tuple[str, ...]] = ("dual_coef", "labels")

    labels: Array
    pair_reports: Report

    @property
    def n_classes(self) -> int:
        return self.dual_coef.shape[-2] + 1

    @property
    def support(self) -> Array:
        """A mask of the rows that are a support vector of any pair."""
        return (self.dual_coef != 0).any(axis=-2)

    @property
    def report(self) -> Report:
        """All the pairs' reports in one: their total of iterations, and otherwise the worst."""
        status, solver, iterations, violation, gap = self.pair_reports
        return Report(
            status=Name(status.code.max(axis=-1), status.names),
            solver=Name(solver.code.max(axis=-1), solver.names),
            iterations=iterations.sum(axis=-1),
            kkt_violation=violation.max(axis=-1),
            duality_gap=gap.max(axis=-1),
        )

    @property
    def weights(self) -> Array:
        """Pairs × features: the normals of a linear kernel's hyperplanes."""
        pairs = class_pairs(self.n_classes)
        return lax.map(lambda pair: self._hyperplane(self.pair_coef(*pair)), pairs)

    @property
    def margin(self) -> Array:
        """1 / ‖w‖ for each pair."""

        def of_pair(pair: tuple[Array, Array]) -> Array:
            coef = self.pair_coef(*pair)
            return jnp.maximum(coef @ self._expand(self.X, coef, coef != 0), 0) ** -0.5

        return lax.map(of_pair, class_pairs(self.n_classes))

    def as_binary(self) -> Classifier:
        """A model of two classes as `fit_svc` would give it, with class 1 as +1."""
        if self.n_classes != 2:
            raise ValueError(f"This model has {self.n_classes} classes, not two.")
        coef, bias, unit = -self.dual_coef[0], -self.bias[0], self.coef_unit[0]
        return Classifier(self.kernel, self.X, coef, bias, unit, self.report)

    def pair_coef(self, first: Any, second: Any) -> Array:
        """Every row's coefficient in the pair of classes first < second."""
        coef = xp.asarray(self.dual_coef)
        of_second = xp.where(self.labels == second, coef[first], 0)
        return xp.where(self.labels == first, coef[second - 1], of_second)

    def decision_function(self, X: ArrayLike, shape: str = "ovr") -> Array:
        """Rows × pairs of scores for "ovo". For "ovr", rows × classes of votes.

        To break ties, each class's summed scores are squashed into (−⅓, ⅓) and added to its votes.
        """
        one_of("shape", shape, ("ovr", "ovo"))
        scores = _pairwise_scores(self, rows_for(self, X))
        return scores if shape == "ovo" else tally(scores, self.n_classes, break_ties=True)

    def predict(self, X: ArrayLike, break_ties: bool = True) -> Array:
        """The class with most votes; −1 where a score is NaN.

        Without `break_ties`, a tie goes to the first class, as in LIBSVM.
        """
        return winner(tally(self.decision_function(X, "ovo"), self.n_classes, break_ties))


@compiled()
def winner(scores: Array) -> Array:
    return jnp.where(jnp.isnan(scores).any(axis=1), -1, jnp.argmax(scores, axis=1))


@compiled("n_classes", "break_ties")
def tally(scores: Any, n_classes: int, break_ties: bool) -> Array:
    """Each class's votes from the pairs' scores; NaN where one of them is."""
    wins = jnp.heaviside(lax.stop_gradient(scores), jnp.zeros((), scores.dtype))
    if not break_ties:
        return against_each(wins, n_classes, 1 - wins).sum(axis=2)
    wins = jnp.where(scores == 0, 0.5, wins)  # or the order of the classes would matter
    confidence = against_each(scores, n_classes, -scores).sum(axis=2)
    votes = against_each(wins, n_classes, 1 - wins).sum(axis=2)
    return votes + confidence / (3 * (jnp.abs(confidence) + 1))


@scoring
def _pairwise_scores(model: MulticlassModel, X: Matrix) -> Array:
    """Each kernel value is computed once, and used by every pair that its row is in."""
    if model.dual_coef.shape[:-1] == (1,):
        return model._expand(X, model.dual_coef[0], model.support)[:, None] + model.bias[None, :]

    def of_class(label: Array) -> Array:
        members = model.support & (model.labels == label)
        return model._expand(X, jnp.where(members[:, None], model.dual_coef.T, 0), members)

    shares = lax.map(of_class, jnp.arange(model.n_classes, dtype=jnp.int32))
    first, second = class_pairs(model.n_classes)
    return (shares[first, :, second - 1] + shares[second, :, first]).T + model.bias[None, :]


def fit_multiclass(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike | None = None,
    *,
    nu: ArrayLike | None = None,
    n_classes: int | None = None,
    loss: str = "hinge",
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-3,
    init: MulticlassModel | None = None,
    **controls: Unpack[Controls],
) -> MulticlassModel:
    """`fit_svc` (C is 1 by default) or, given `nu`, `fit_nu_svc`, for each pair of classes.

    y holds the classes 0, 1, …, n_classes − 1. If it is traced, `n_classes` must be given. All
    pairs are padded to one size, so the solver is compiled once.
    """
    inputs, settings = Inputs(kernel, X, sample_weight), settings_for(solver, controls)
    labels, n_classes = class_labels(inputs, y, n_classes)
    class_weights = inputs.class_weights(labels, n_classes)
    inputs.require(
        f"Each of the {n_classes} classes needs a row of positive weight.",
        lambda weights: (weights > 0).all(),
        class_weights,
    )
    if nu is None:
        formulation = c_svc(inputs, 1.0 if C is None else C, loss)
    elif C is None and loss == "hinge":
        formulation = nu_svc(inputs, nu, class_weights)
    else:
        raise ValueError("nu takes the place of C and loss; give one or the other.")
    shape = (n_classes - 1, inputs.n_rows)
    if init is not None and (type(init) is not MulticlassModel or init.dual_coef.shape != shape):
        raise ValueError(f"init must be a model of {n_classes} classes on {inputs.n_rows} rows.")

    goal = settings.goal(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)
    rows, weights = inputs.on_device(settings.mesh), inputs.weights
    gram = gram_of(kernel, rows, weights > 0, settings.mesh)
    # Pairs share a small matrix. Of a large one they need little more than their support vectors.
    if n_classes > 2 and settings.stores(gram) and gram.features() is None:
        gram = stored(gram)
    size = _pair_size(labels, weights, n_classes)

    problem = (formulation, gram, labels, weights, init, goal)
    first, second = class_pairs(n_classes)
    pairs, traced = (np.arange(len(first)), first, second), under_jit() or is_traced(problem)
    together = n_classes > 2 and settings.mesh is None and settings.batch_size(size, rows.dtype)

    def fit_batch(pairs: Any) -> PairFit:
        fits = _fit_pairs(problem, pairs, size)
        settings.watch.count(fits[1])
        return fits

    with settings.watch.open("fitting", len(first), traced):
        if together:
            indices, signs, solved, reports = map_in_batches(fit_batch, pairs, together, traced)
        else:
            # Solves that share devices must take them in one order.
            fit_one, threads = partial(_fit_pair, problem, size, settings), settings.mesh is None
            indices, signs, solved, reports = map_over(fit_one, pairs, traced, threads)
    expansion = assemble(labels, indices, signs, solved, n_classes=n_classes)
    return MulticlassModel(kernel, rows, *as_arrays((*expansion, labels, reports)))


def _fit_pair(problem: Any, size: int, settings: Settings, pair: Any) -> PairFit:
    formulation, gram, labels, weights, init, goal = problem
    indices, sign, y, share, start = _pose_pair(labels, weights, init, pair, size=size)
    part = gram if size == len(labels) else part_of(gram, indices)
    solved = solve_formulation(formulation, part, y, share, start, goal, settings=settings)
    return indices, sign, *solved[:2]


@compiled("size")
def _fit_pairs(problem: Any, pairs: Any, size: int) -> PairFit:
    return jax.vmap(partial(_fit_pair, problem, size, Settings("auto")))(pairs)


def class_labels(inputs: Inputs, y: ArrayLike, n_classes: int | None) -> tuple[Any, int]:
    labels = inputs.per_row("y", y)
    if n_classes is None:
        if is_traced(labels):
            raise ValueError("n_classes must be given when y is traced.")
        n_classes = int(labels.max()) + 1
    if not isinstance(n_classes, numbers.Integral) or not 2 <= n_classes <= MAX_CLASSES:
        raise ValueError(f"y must have from 2 to {MAX_CLASSES} classes, got {n_classes}.")
    inputs.require(
        f"y must hold whole numbers from 0 to {n_classes - 1}; jaxsvm.SVC takes any labels.",
        lambda y: ((y % 1 == 0) & (y >= 0) & (y < n_classes)).all(),
        labels,
    )
    return labels.astype(np.int32), int(n_classes)


def _pair_size(labels: Any, weights: Any, n_classes: int) -> int:
    """Room for the rows of any pair."""
    if is_traced(labels) or n_classes == 2:
        return len(labels)
    counts = np.bincount(labels if is_traced(weights) else labels[weights > 0])
    return min(sizes.bucket(int(np.sort(counts)[-2:].sum())), len(labels))


@bookkeeping("size")
def _pose_pair(
    labels: Array,
    weights: Array,
    init: MulticlassModel | None,
    pair: tuple[Array, Array, Array],
    size: int,
) -> tuple[Array, Array, Array, Array, Expansion | None]:
    """A pair's rows, the sign that its solution must take, and its problem."""
    serial, first, second = pair
    is_member = ((labels == first) | (labels == second)) & (weights > 0)
    members = Subset.where(is_member).indices
    indices = xp.arange(size, dtype=xp.int32) if size == len(labels) else members[:size]
    y = xp.where(labels[indices] == first, 1, -1).astype(weights.dtype)
    # Solving with the earliest row's class as positive makes the classes' names irrelevant.
    sign, previous = xp.where(labels[members[0]] == first, 1, -1).astype(y.dtype), None
    if init is not None:
        coef = sign * init.pair_coef(first, second)[indices]
        previous = Expansion(coef, init.bias[serial], init.coef_unit[serial])
    return indices, sign, sign * y, xp.where(is_member, weights, 0)[indices], previous


@bookkeeping("n_classes")
def assemble(
    labels: Array, indices: Array, signs: Array, pairs: Expansion, n_classes: int
) -> Expansion:
    """The pairs' solutions in the model's layout."""
    first, second = (classes[:, None] for classes in class_pairs(n_classes))
    places = xp.where(labels[indices] == first, second - 1, first) * len(labels) + indices
    values, shape = signs[:, None] * pairs.coef, (n_classes - 1, len(labels))
    coef = sums_at(places.ravel(), values.ravel(), shape[0] * shape[1]).reshape(shape)
    return Expansion(coef, signs * pairs.bias, pairs.coef_unit)
