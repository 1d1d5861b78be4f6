"""`fit_multiclass`: an SVM for every pair of classes."""

import dataclasses
import numbers
from typing import Unpack

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxsvm.batch.one_vs_one import fit_pairs
from jaxsvm.batch.runner import Runner
from jaxsvm.batch.tasks import Tasks
from jaxsvm.fitting.functions import c_svc, expansion_of, for_caller, nu_svc
from jaxsvm.gram.offsets import bias_shares, is_movable, without_offset
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.model import KernelMachine
from jaxsvm.models.multiclass import UNOPPOSED, MulticlassModel
from jaxsvm.models.pairs import MAX_CLASSES, class_pairs, pair_of_each
from jaxsvm.problem.formulations import Formulation
from jaxsvm.problem.inputs import Inputs
from jaxsvm.rows.matrix import dense
from jaxsvm.runtime.arrays import Array, in_one_library, is_known, is_traced, namespace, sums_at
from jaxsvm.solvers.settings import Controls, Settings, settings_for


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

    y holds the classes 0, 1, …, n_classes − 1. If it is traced, `n_classes` must be given. With
    that and C, a class may have no rows, and is then never predicted.
    """
    inputs, settings = Inputs(kernel, X, sample_weight), settings_for(solver, controls)
    may_lack = n_classes is not None and nu is None
    labels, n_classes = class_labels(inputs, y, n_classes)
    class_weights = inputs.class_weights(labels, n_classes)
    inputs.require(
        f"Each of the {n_classes} classes needs a row of positive weight.",
        lambda weights: (weights > 0).all() | may_lack,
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

    model = solve_pairs(formulation, inputs, labels, n_classes, tol, init, settings)
    return for_caller(_with_absent(model, class_weights > 0) if may_lack else model, settings)


def _with_absent(model: MulticlassModel, is_present: Array) -> MulticlassModel:
    """A class with no rows loses to every other, by more than any score."""
    xp, (first, second) = namespace(model.bias, is_present), class_pairs(model.n_classes)
    lead = is_present[first].astype(model.bias.dtype) - is_present[second]
    bias = xp.where(is_present[first] & is_present[second], model.bias, lead * UNOPPOSED)
    return dataclasses.replace(model, bias=bias)


def solve_pairs(
    formulation: Formulation,
    inputs: Inputs,
    labels: Array,
    n_classes: int,
    tol: float,
    init: KernelMachine | None,
    settings: Settings,
) -> MulticlassModel:
    """`solve_model`, for each pair of classes."""
    rule = settings.stopping_rule(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)
    kernel, X = inputs.kernel, in_one_library(inputs.rows(settings.mesh))
    tasks, previous = Tasks.of(labels, inputs.weights[None], n_classes), expansion_of(init)
    path = jax.tree.map(lambda leaf: leaf[None], formulation)
    with settings.running("fitting", len(tasks.splits), is_known((kernel, X, tasks, path, rule))):
        runner = Runner(without_offset(kernel, X), tasks, settings)
        fits = fit_pairs(runner, [kernel], path, rule, previous)
    (coef, bias, unit), reports = jax.tree.map(lambda leaf: leaf[0, 0, 0], fits)
    if is_movable(kernel, X):
        pairs, shares = pair_of_each(labels, n_classes), bias_shares(coef, dense(X))
        bias = bias - sums_at(pairs.ravel(), shares.ravel(), len(bias))
    return MulticlassModel(kernel, X, coef, bias, unit, labels, reports)


def class_labels(inputs: Inputs, y: ArrayLike, n_classes: int | None) -> tuple[Array, int]:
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
