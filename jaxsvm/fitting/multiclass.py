"""`fit_multiclass`, which fits an SVM for every pair of classes."""

import math
import numbers
from typing import Unpack

import numpy as np
from jax.typing import ArrayLike

from jaxsvm.fitting.docstrings import with_entries_of
from jaxsvm.fitting.functions import c_svc, expansion_of, fit_svc, for_caller, nu_svc
from jaxsvm.fitting.problems import solve_pairs
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.multiclass import UNOPPOSED, MulticlassModel
from jaxsvm.models.pairs import MAX_CLASSES, class_pairs
from jaxsvm.problem.inputs import Inputs
from jaxsvm.runtime.arrays import Array, in_one_library, is_known, is_traced, namespace
from jaxsvm.solvers.settings import Controls, settings_for


@with_entries_of(fit_svc.__doc__)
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
    """Fit a one-vs-one classifier, by solving the problem of `fit_svc` for each pair of classes.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The class of each row, as one of 0, 1, …, n_classes − 1.
    C : float or None, default=None
        The price of a unit of slack, which is 1 unless it or `nu` is given.
    nu : float or None, default=None
        If it is given, each pair has the problem of `fit_nu_svc`, and `C` and `loss` are refused.
    n_classes : int or None, default=None
        The number of classes, up to 1,000. It is needed if y is traced. If it is given and `nu` is
        not, a class may have no rows, and is then never predicted.

    Returns
    -------
    MulticlassModel
        The fitted model, a pytree. Its `report` is the worst of its `pair_reports`.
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

    rule = settings.stopping_rule(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)
    kernel, X = inputs.kernel, in_one_library(inputs.rows(settings.mesh))
    problem = (formulation, kernel, X, labels, inputs.weights)
    with settings.running("fitting", math.comb(n_classes, 2), is_known((problem, rule))):
        (coef, bias, unit), reports = solve_pairs(
            *problem, n_classes, expansion_of(init), rule, settings
        )
    if may_lack:
        bias = _against_absent_classes(bias, class_weights > 0)
    return for_caller(MulticlassModel(kernel, X, coef, bias, unit, labels, reports), settings)


def _against_absent_classes(bias: Array, is_present: Array) -> Array:
    """Return biases with which a class of no rows loses to every other, by more than any score."""
    first, second = class_pairs(len(is_present))
    lead = is_present[first].astype(bias.dtype) - is_present[second].astype(bias.dtype)
    has_both = is_present[first] & is_present[second]
    return namespace(bias, is_present).where(has_both, bias, lead * UNOPPOSED)


def require_class_count(n_classes: int) -> None:
    """Refuse a number of classes that one-vs-one cannot take."""
    if not isinstance(n_classes, numbers.Integral) or not 2 <= n_classes <= MAX_CLASSES:
        raise ValueError(f"y must have from 2 to {MAX_CLASSES} classes, got {n_classes}.")


def class_labels(inputs: Inputs, y: ArrayLike, n_classes: int | None) -> tuple[Array, int]:
    """Check that y holds the numbers of classes, and return those and the count of classes."""
    labels = inputs.per_row("y", y)
    if n_classes is None:
        if is_traced(labels):
            raise ValueError("n_classes must be given when y is traced.")
        n_classes = int(labels.max()) + 1
    require_class_count(n_classes)
    inputs.require(
        f"y must hold whole numbers from 0 to {n_classes - 1}; jaxsvm.SVC takes any labels.",
        lambda y: ((y % 1 == 0) & (y >= 0) & (y < n_classes)).all(),
        labels,
    )
    return labels.astype(np.int32), int(n_classes)
