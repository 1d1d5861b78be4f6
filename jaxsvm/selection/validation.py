"""The cross-validation that `tune`, `sweep` and the tuners share: its fits, and its loss."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxsvm.batch.tasks import Tasks
from jaxsvm.fitting.multiclass import class_labels
from jaxsvm.kernels import Kernel
from jaxsvm.kernels.programs import Fingerprinted
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.problem.inputs import Inputs
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.rows.sampling import assign_folds
from jaxsvm.runtime import sizes
from jaxsvm.runtime.arrays import Array, is_traced, namespace, sums_at
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.records import Record, static
from jaxsvm.selection.folds import CV, Splits, splits_of
from jaxsvm.selection.losses import Loss, loss_named


class CrossValidation(Record):
    """The problems to fit, and how to judge their held-out scores.

    A row has a held-out score for each split that holds it out, and with many classes one for each
    pair of its own class. The four vectors have an entry for each such score, and then padding of
    weight zero. X is kept apart, so that code which takes this record serves any width.
    """

    tasks: Tasks
    places: Array  # These index the fits' flattened scores, of tasks × splits × held-out rows.
    rows: Array
    y: Array
    weights: Array
    loss: Loss = static()

    def on_all_rows(self, held: Array) -> Array:
        """Spread a value for each held-out score over tasks × splits × rows, among zeros."""
        tasks = self.tasks
        problems = self.places // tasks.scored.shape[-1]
        places = problems * tasks.size + tasks.scored.ravel()[self.places]
        spread = sums_at(places, held, tasks.splits.size * tasks.size)
        return spread.reshape(*tasks.splits.shape, tasks.size)


def pooled_loss(scores: Array, y: Array, weights: Array, loss: Loss) -> Array:
    """Return the loss of all the held-out scores together, in their own precision."""
    value = loss(scores, y, weights)
    if jnp.shape(value) != ():
        raise ValueError(f"loss must return a scalar, got shape {jnp.shape(value)}.")
    return jnp.asarray(value, scores.dtype)


@compiled("loss")
def loss_and_slope(scores: Array, y: Array, weights: Array, loss: Loss) -> tuple[Array, Array]:
    """Return `pooled_loss` and its slope in the scores. One compilation serves a whole search."""
    return jax.value_and_grad(pooled_loss)(scores, y, weights, loss)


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
    """Check the data of `tune` or `sweep`, and return the cross-validation with its rows.

    The rows of a `validation` set follow the training rows, and are held out by a single split.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        The rows.
    y : array of shape (n_rows,)
        Labels of −1 and +1, classes from 0 to `n_classes` − 1, or the targets of a regression.
    cv : int, splitter or iterable of index pairs, default=5
        The number of folds, a scikit-learn splitter, or pairs of training and held-out indices.
    validation : tuple, optional
        A validation set (X, y) or (X, y, sample_weight), which takes the place of `cv`.
    loss : str or callable, optional
        For classes "brier" (the default), "log_loss" or "smooth_error". For regression
        "squared_error" (the default) or "absolute_error". A JAX function of the held-out
        (scores, y, weights) must return a scalar.
    n_classes : int, optional
        The number of classes, if y numbers them from 0.
    sample_weight : array of shape (n_rows,), optional
        The weight of each row, in the fits and in the loss.
    groups : array of shape (n_rows,), optional
        The group of each row, for a splitter that uses them.
    seed : int, default=0
        The seed of the folds, if `cv` is a number.
    """
    if is_regression and n_classes is not None:
        raise ValueError("epsilon is for regression and n_classes for classes; give one of them.")
    inputs = Inputs(kernel, X, sample_weight)
    if validation is not None:
        n_train = inputs.n_rows
        inputs, y = _with_validation(inputs, X, y, validation)
        cv = [(np.arange(n_train), np.arange(n_train, inputs.n_rows))]
    if is_regression:
        targets = inputs.targets(y)
    elif n_classes is None:
        targets = inputs.signs(y)
    elif is_traced(targets := class_labels(inputs, y, n_classes)[0]):
        raise ValueError("With n_classes, y must be known, not traced: it sets the pairs' sizes.")

    # The splits are made on the host, so traced targets and weights cannot shape them.
    zeros = np.zeros(inputs.n_rows)
    known = zeros if is_traced(targets) else np.asarray(targets)
    included = zeros == 0 if is_traced(inputs.weights) else np.asarray(inputs.weights) > 0
    keys = np.random.default_rng(seed).permutation(inputs.n_rows)
    folds = partial(assign_folds, keys, zeros if is_regression else known, included)
    splits = splits_of(cv, zeros[:, None], known, groups, folds)
    splits = splits._replace(held=splits.held * included)
    if not splits.held.any():
        raise ValueError("Every held-out row has a sample_weight of zero.")
    return _posed(splits, targets, inputs.weights, n_classes, loss, is_regression), inputs


def _posed(
    splits: Splits,
    targets: Array,
    weights: Array,
    n_classes: int | None,
    loss: str | Loss | None,
    is_regression: bool,
) -> CrossValidation:
    """Pose the splits' problems, and list their held-out scores."""
    split, row = np.nonzero(splits.held)
    train = splits.train.astype(weights.dtype) * weights[None]
    tasks = Tasks.of(targets, train, n_classes, splits.held.any(axis=0))
    tasks, places, source = tasks.holding_out(split, row)

    # Padding lets nearby sizes share the loss's compilation, but a user's loss might count it.
    size = len(places) if callable(loss) else sizes.bucket(len(places))
    is_real = np.arange(size) < len(places)
    places, split, row = (np.resize(part, size) for part in (places, split[source], row[source]))
    y = tasks.y[row]
    if tasks.pairs is not None:
        first_classes = tasks.pairs.classes.min(axis=1)[places // tasks.scored[0].size]
        y = np.where(y == first_classes, 1, -1).astype(weights.dtype)
    weights = weights[row] * (splits.held[split, row] * is_real).astype(weights.dtype)
    function = (
        Fingerprinted.of(loss, weights, y, weights)
        if callable(loss)
        else loss_named(loss, is_regression)
    )
    return CrossValidation(tasks, places, row, y, weights, function)


def _with_validation(
    inputs: Inputs, X: Any, y: ArrayLike, validation: tuple[Any, ...]
) -> tuple[Inputs, Array]:
    """Return the inputs and the y of the training rows followed by the validation rows."""
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
    X_new, y_new = flat_rows(inputs.kernel, validation[0]), validation[1]
    if np.shape(X_new)[1:] != (inputs.X.shape[1],):
        raise ValueError(f"The validation X must be a matrix of {inputs.X.shape[1]} columns.")
    n_new = np.shape(X_new)[0]
    weights = validation[2] if len(validation) == 3 else np.ones(n_new)
    if np.shape(y_new) != (n_new,) or np.shape(weights) != (n_new,):
        raise ValueError(f"The validation y and weights must have {n_new} entries, as its X has.")
    X = inputs.kernel.with_held_out(flat_rows(inputs.kernel, X), X_new)
    xp = namespace(y, y_new, inputs.weights, weights)
    y = xp.concatenate([inputs.per_row("y", y), xp.asarray(y_new)])
    return Inputs(inputs.kernel, X, xp.concatenate([inputs.weights, xp.asarray(weights)])), y
