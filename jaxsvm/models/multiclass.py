"""One-vs-one classification: an SVM for every pair of classes, and a vote among them."""

import numbers
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.models.fit import c_svc, nu_svc, settings_for
from jaxsvm.models.model import Classifier, KernelMachine, rows_for, scoring
from jaxsvm.models.offsets import bias_shares, is_movable, without_offset
from jaxsvm.models.runner import Runner
from jaxsvm.models.tasks import Pairs, Tasks, class_pairs, pair_numbers
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.inputs import Inputs, one_of
from jaxsvm.problem.operator import KernelMatrix
from jaxsvm.rows.matrix import Matrix, dense
from jaxsvm.runtime import backends
from jaxsvm.runtime.control import (
    as_arrays,
    bookkeeping,
    compiled,
    in_numpy,
    is_traced,
    library_for,
    sums_at,
    under_jit,
    xp,
)
from jaxsvm.solvers.report import Name, Report
from jaxsvm.solvers.settings import Controls, Goal

# Half a million pairs. More is a regression target, or a job for another method.
MAX_CLASSES = 1000


def pair_of_each(labels: Any, n_classes: int) -> Any:
    """The pair that each entry of `dual_coef` belongs to."""
    # Entry j is against class j below a row's own class, and j + 1 from there on.
    slot, table = np.arange(n_classes - 1, dtype=np.int32)[:, None], pair_numbers(n_classes)
    other = slot + (slot >= labels[None]).astype(np.int32)
    return library_for(labels).asarray(table)[labels[None], other]


def against_each(pairwise: Array, n_classes: int, reverse: Array) -> Array:
    """Rows × classes × classes, with [i, j] from `pairwise`, [j, i] from `reverse`, 0 at [i, i]."""
    numbers, (row, column) = pair_numbers(n_classes), np.indices((1, n_classes, n_classes))[1:]
    below = jnp.where(row > column, reverse[:, numbers], 0)
    return jnp.where(row < column, pairwise[:, numbers], below)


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
        Votes jump, so differentiate "margin" instead: each class's least score against another.
        """
        one_of("shape", shape, ("ovr", "ovo", "margin"))
        scores = _pairwise_scores(self, rows_for(self, X))
        if shape == "margin":
            return _margins(scores, self.n_classes)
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


@compiled("n_classes")
def _margins(scores: Array, n_classes: int) -> Array:
    is_itself = np.eye(n_classes, dtype=bool)[None]
    return jnp.where(is_itself, jnp.inf, against_each(scores, n_classes, -scores)).min(axis=2)


@scoring
def _pairwise_scores(model: MulticlassModel, X: Matrix) -> Array:
    """Each kernel value is computed once, and used by every pair that its row is in."""
    if model.dual_coef.shape[:-1] == (1,):
        return model._expand(X, model.dual_coef[0], model.support)[:, None] + model.bias[None, :]

    shares = _shares_by_class(model, X)
    first, second = class_pairs(model.n_classes)
    return (shares[first, :, second - 1] + shares[second, :, first]).T + model.bias[None, :]


def _shares_by_class(model: MulticlassModel, X: Matrix) -> Array:
    """Classes × rows × (classes − 1): what each class's support vectors add to its pairs."""
    if model.dual_coef.ndim != 2:
        raise ValueError("This is a batch of models; evaluate it under jax.vmap.")
    dtype = jnp.result_type(X.dtype, model.X.dtype)
    X, Z = (rows if rows.dtype == dtype else rows.astype(dtype) for rows in (X, model.X))
    coef, labels = model.dual_coef.T.astype(dtype), model.labels
    order, _, counts, _ = Pairs.of(labels, model.support, model.n_classes)
    if isinstance(model.kernel, Precomputed):
        return _by_class_of_matrix(dense(X), coef, labels, n_classes=model.n_classes)
    return KernelMatrix.of(model.kernel, X, model._vectors(Z)).times_by_class(coef, order, counts)


def _by_class_of_matrix(K: Array, coef: Array, labels: Array, n_classes: int) -> Array:
    if in_numpy():
        return xp.stack([K[:, labels == c] @ coef[labels == c] for c in range(n_classes)])
    return lax.map(
        lambda c: K @ jnp.where((labels == c)[:, None], coef, 0),
        jnp.arange(n_classes, dtype=labels.dtype),
    )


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

    y holds the classes 0, 1, …, n_classes − 1. If it is traced, `n_classes` must be given.
    """
    inputs, (settings, watch) = Inputs(kernel, X, sample_weight), settings_for(solver, controls)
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
    rows, tasks = inputs.on_device(settings.mesh), Tasks.of(labels, inputs.weights[None], n_classes)
    path = jax.tree.map(lambda leaf: leaf[None], formulation)
    previous = None if init is None else Expansion(init.dual_coef, init.bias, init.coef_unit)
    traced = under_jit() or is_traced((kernel, rows, tasks, path, previous, goal))
    with watch.open("fitting", len(tasks.splits), traced):
        runner = Runner(without_offset(kernel, rows), tasks, settings, watch)
        fits = fit_pairs(runner, [kernel], path, goal, previous)
    expansion, reports = jax.tree.map(lambda leaf: leaf[0, 0, 0], fits)
    if is_movable(kernel, rows):
        expansion = expansion._replace(bias=_biases_in_place(expansion, dense(rows), labels))
    return MulticlassModel(inputs.kernel, rows, *as_arrays((*expansion, labels, reports)))


@bookkeeping()
def _biases_in_place(moved: Expansion, X: Array, labels: Array) -> Array:
    pairs = pair_of_each(labels, len(moved.coef) + 1).ravel()
    return moved.bias - sums_at(pairs, bias_shares(moved.coef, X).ravel(), len(moved.bias))


def fit_pairs(
    runner: Runner,
    kernels: Sequence[Kernel],
    path: Formulation,
    goal: Goal,
    previous: Expansion | None = None,
) -> tuple[Expansion, Report]:
    """The fields and the reports of a model for each of kernels × splits × path."""
    tasks = runner.tasks
    n_classes = 2 if tasks.pairs is None else len(tasks.pairs.counts)
    # Elsewhere each size would be compiled.
    is_eager = not (under_jit() or is_traced((runner.X, tasks, kernels, path, goal, previous)))
    parts: Any = tasks.by_size() if is_eager and backends.current().is_native else [(None, tasks)]
    coef: Any = 0
    per_pair = []
    for numbers_, part in parts:
        places = part.places()
        starts = previous and _starts(previous, places, numbers_)
        own = Runner(runner.X, part, runner.settings, runner.watch)
        expansion, _, reports = own.fit(kernels, path, goal, starts)
        coef += _in_model_layout(places, expansion.coef, shape=(n_classes - 1, len(tasks.y)))
        per_pair.append((expansion.bias, expansion.coef_unit, reports))
    order = np.argsort(np.concatenate([part[0] for part in parts])) if len(parts) > 1 else None

    def joined(*leaves: Any) -> Any:
        whole = leaves[0] if order is None else np.concatenate(leaves, axis=1)[:, order]
        return library_for(whole).moveaxis(whole, 1, -1)

    bias, unit, reports = jax.tree.map(joined, *per_pair)
    return Expansion(coef, bias, unit), reports


@bookkeeping()
def _starts(model: Expansion, places: Array, pairs: Array | None) -> Expansion:
    bias, unit = (leaf if pairs is None else leaf[pairs] for leaf in model[1:])
    return Expansion(model.coef.ravel()[places][:, None], bias[:, None], unit[:, None])


@bookkeeping("shape")
def _in_model_layout(places: Array, coef: Array, shape: tuple[int, int]) -> Array:
    """From kernels × pairs × splits × path × size to kernels × splits × path × `shape`."""
    coef, size = xp.moveaxis(coef, 1, -2), shape[0] * shape[1]
    models = coef.reshape(-1, places.size)
    if len(models) == 1:
        return sums_at(places.ravel(), models[0], size).reshape(*coef.shape[:3], *shape)
    every = xp.arange(len(models))[:, None] * size + places.ravel()[None]
    return sums_at(every.ravel(), models.ravel(), len(models) * size).reshape(
        *coef.shape[:3], *shape
    )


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
