"""What `tune` and `sweep` are asked: the rows, how they are split, and how scores are judged."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxsvm.batch.tasks import Tasks
from jaxsvm.fitting.multiclass import class_labels
from jaxsvm.kernels import Kernel, Precomputed
from jaxsvm.kernels.programs import Fingerprinted
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.problem.inputs import Inputs
from jaxsvm.rows.matrix import MatrixLike, as_matrix, is_scipy_sparse
from jaxsvm.rows.sampling import assign_folds
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array, is_traced, namespace, sums_at
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.records import Record, static
from jaxsvm.selection.folds import CV, Splits, splits_of
from jaxsvm.selection.losses import Loss, loss_named


class CrossValidation(Record):
    """The rows themselves are kept apart, so that what uses this is compiled for any width."""

    tasks: Tasks
    # The held-out scores: their places in a flat tasks × splits × held, rows, y and weights.
    places: Array
    rows: Array
    y: Array
    weights: Array
    loss: Loss = static()

    def on_all_rows(self, held: Array) -> Array:
        """From tasks × splits × held to tasks × splits × rows, with zeros for the other rows."""
        tasks, xp = self.tasks, namespace(held)
        numbers = xp.arange(tasks.splits.size, dtype=np.int32).reshape(*tasks.splits.shape, 1)
        places = (numbers * tasks.size + tasks.scored).ravel()
        return sums_at(places, held.ravel(), numbers.size * tasks.size).reshape(*held.shape[:2], -1)

    def judge(self, scores: Array) -> Array:
        """The loss of all the held-out scores together."""
        return _scalar(scores.ravel()[self.places], self.y, self.weights, self.loss)


def _scalar(scores: Array, y: Array, weights: Array, loss: Loss) -> Array:
    value = loss(scores, y, weights)
    if jnp.shape(value) != ():
        raise ValueError(f"loss must return a scalar, got shape {jnp.shape(value)}.")
    return jnp.asarray(value, scores.dtype)


@compiled("loss")
def loss_and_slope(scores: Array, y: Array, weights: Array, loss: Loss) -> tuple[Array, Array]:
    """It knows nothing of kernels or splits, so one compilation serves a whole search."""
    return jax.value_and_grad(_scalar)(scores, y, weights, loss)


def cross_validation_of(
    kernel: Kernel,
    X: MatrixLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    *,
    is_regression: bool,
    n_classes: int | None,
    cv: CV,
    loss: str | Loss | None,
    validation: tuple[ArrayLike, ...] | None = None,
    groups: ArrayLike | None = None,
    seed: int = 0,
) -> tuple[CrossValidation, Inputs]:
    if is_regression and n_classes is not None:
        raise ValueError("epsilon is for regression and n_classes for classes; give one of them.")
    inputs = Inputs(kernel, X, sample_weight)
    n_train = inputs.n_rows
    if validation is not None:
        inputs, y = _with_validation(inputs, X, y, validation)
    if is_regression:
        targets = inputs.targets(y)
    elif n_classes is None:
        targets = inputs.signs(y)
    elif is_traced(targets := class_labels(inputs, y, n_classes)[0]):
        raise ValueError("With n_classes, y must be known, not traced: it sets the pairs' sizes.")

    included = (
        np.ones(inputs.n_rows, bool)
        if is_traced(inputs.weights)
        else np.asarray(inputs.weights) > 0
    )
    known = np.zeros(inputs.n_rows) if is_traced(targets) else np.asarray(targets)

    def assigned(n_folds: int) -> np.ndarray:
        keys = np.random.default_rng(seed).permutation(inputs.n_rows)
        return assign_folds(
            keys, np.zeros_like(known) if is_regression else known, included, n_folds
        )

    if validation is None:
        splits = splits_of(cv, np.zeros((n_train, 1)), known, groups, assigned)
    else:
        splits = Splits.of_folds(np.where(np.arange(inputs.n_rows) < n_train, -1, 0))
    split, row = np.nonzero(splits.held * included)
    if not len(row):
        raise ValueError("Every held-out row has a sample_weight of zero.")
    weights, held_out = inputs.weights, np.isin(np.arange(inputs.n_rows), row)
    train = splits.train.astype(weights.dtype) * weights[None]
    tasks, places, source = Tasks.of(targets, train, n_classes, held_out).holding_out(split, row)

    # Padded with weight zero so that sizes share a compilation, unless a user's loss would see it.
    is_real = np.arange(len(places) if callable(loss) else sizes.bucket(len(places))) < len(places)
    places, source = np.resize(places, len(is_real)), np.resize(source, len(is_real))
    split, row = split[source], row[source]
    y = tasks.y[row]
    if tasks.pairs is not None:
        firsts = tasks.pairs.classes.min(axis=1)[places // tasks.scored[0].size]
        y = np.where(y == firsts, 1, -1).astype(weights.dtype)
    weights = weights[row] * (splits.held[split, row] * is_real).astype(weights.dtype)
    function = loss_named(loss, is_regression)
    if callable(loss):
        function = Fingerprinted.of(function, weights, y, weights)
    return CrossValidation(tasks, places, row, y, weights, function), inputs


def _with_validation(
    inputs: Inputs, X: MatrixLike, y: ArrayLike, validation: tuple[Any, ...]
) -> tuple[Inputs, Array]:
    """The training rows followed by the validation rows."""
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
    X_new, y_new, *given = validation
    X_new = flat_rows(inputs.kernel, X_new)
    n_new, width = np.shape(X_new) if np.ndim(X_new) == 2 else (0, 0)
    if width != inputs.X.shape[1]:
        raise ValueError(f"The validation X must be a matrix of {inputs.X.shape[1]} columns.")
    weights = given[0] if given else np.ones(n_new)
    if np.shape(y_new) != (n_new,) or np.shape(weights) != (n_new,):
        raise ValueError(f"The validation y and weights must have {n_new} entries, as its X has.")

    def joined(*parts: Any) -> Any:
        return namespace(parts).concatenate(parts)

    if isinstance(inputs.kernel, Precomputed):
        # The validation rows are never trained on, so their kernel values together are not used.
        below = joined(X_new.T, np.zeros((n_new, n_new), inputs.X.dtype))
        X = joined(joined(inputs.X, X_new).T, below.T)
    elif is_scipy_sparse(X):
        from scipy import sparse

        X = sparse.vstack([X, sparse.csr_array(X_new)])
    else:
        X = joined(inputs.X, as_matrix(X_new, "The validation X", like=inputs.X))
    y = joined(inputs.per_row("y", y), y_new)
    return Inputs(inputs.kernel, X, joined(inputs.weights, weights)), y
