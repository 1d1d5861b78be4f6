"""`tune`: a descent on the validation loss, and a fit at the point that it finds."""

import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jax.typing import ArrayLike

from jaxsvm.fitting.functions import fit_svc, fit_svr
from jaxsvm.fitting.multiclass import fit_multiclass
from jaxsvm.kernels import Kernel
from jaxsvm.models.model import KernelMachine
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.runtime.arrays import Array, in_jax, is_traced
from jaxsvm.selection.descent import History, descend
from jaxsvm.selection.folds import CV
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.objective import Objective
from jaxsvm.selection.space import Bounds, Hyperparameters, Space
from jaxsvm.selection.validation import cross_validation_of
from jaxsvm.solvers.settings import Controls, settings_for

if TYPE_CHECKING:
    import optax


class Tuned(NamedTuple):
    """The best point found, with its validation loss and the model refitted there."""

    kernel: Kernel
    C: Array
    model: KernelMachine | None
    history: History
    loss: Array
    epsilon: Array | None


def tune(
    kernel: Kernel,
    X: MatrixLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    cv: CV = 5,
    validation: tuple[ArrayLike, ...] | None = None,
    loss: str | Loss | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    epsilon: ArrayLike | None = None,
    n_classes: int | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    bounds: Bounds | None = None,
    fixed: Sequence[str] = (),
    starts: Sequence[Mapping[str, ArrayLike]] = (),
    pooling: float = 0.0,
    max_steps: int = 20,
    max_time: float | None = None,
    seed: int = 0,
    refit: bool = True,
    solver: str = "auto",
    tol: float = 1e-3,
    cache_size: float = 200.0,
    verbose: bool | None = None,
) -> Tuned:
    """Descend on C and the kernel's leaves from the given values, and refit at the best point.

    y is in {−1, +1}; or in 0 … `n_classes` − 1; or, given a starting `epsilon`, any numbers.
    `cv` is a number of folds, a scikit-learn splitter or pairs of indices, and `validation`, which
    is (X, y), takes its place. `bounds`, `fixed` and `starts` name parameters as `history` does.
    """
    if not isinstance(max_steps, numbers.Integral) or max_steps < 0:
        raise ValueError(f"max_steps must be a whole number, got {max_steps!r}.")
    controls = Controls(cache_size=cache_size, verbose=verbose)
    settings = settings_for(solver, controls | {"max_time": max_time})
    cross_validation, inputs = cross_validation_of(
        kernel,
        X,
        y,
        sample_weight,
        is_regression=epsilon is not None,
        n_classes=n_classes,
        cv=cv,
        validation=validation,
        groups=groups,
        seed=seed,
        loss=loss,
    )
    if epsilon is not None:
        epsilon = inputs.not_negative("epsilon", epsilon)
    start = Hyperparameters(inputs.positive("C", C), epsilon, inputs.kernel)
    space = Space(start, inputs.X.dtype, bounds or {}, [fixed] if isinstance(fixed, str) else fixed)
    strength = inputs.not_negative("pooling", pooling)
    rule = settings.stopping_rule(
        inputs.positive("tol", tol), inputs.n_rows, inputs.valid, one_of_many=True
    )
    objective = Objective(cross_validation, space, rule, strength)
    # The search has no derivative; the refitted model has its own, at the point found.
    found = descend(objective, inputs.rows(), starts, int(max_steps), settings, optimizer)
    best, history, least = in_jax(found.point), found.history, in_jax(found.loss)
    if not is_traced(least) and math.isinf(least):
        warnings.warn(
            "No point's fits converged with a finite loss, so tune returns its start. "
            "Allow more max_time, or start from a smaller C.",
            stacklevel=2,
        )
    model: KernelMachine | None = None
    if refit:
        options: Any = {"sample_weight": sample_weight, "solver": solver, "tol": tol, **controls}
        if epsilon is not None:
            model = fit_svr(best.kernel, X, y, best.C, best.epsilon, **options)
        elif n_classes is not None:
            model = fit_multiclass(best.kernel, X, y, best.C, n_classes=n_classes, **options)
        else:
            model = fit_svc(best.kernel, X, y, best.C, **options)
    return Tuned(best.kernel, best.C, model, history, least, best.epsilon)
