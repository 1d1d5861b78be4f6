"""`tune`: a descent on the validation loss, and a fit at the point that it finds."""

import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jax.typing import ArrayLike

from jaxsvm.fitting.docstrings import with_entries_of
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
    """The result of `tune`: the best point that it tried.

    Attributes
    ----------
    kernel : Kernel
        The kernel, with its tuned parameters.
    C : array of shape ()
        The tuned C.
    model : fitted model or None
        The fit of all of X at this point, or None with `refit=False`.
    history : History
        The `params` and the `loss` of every point that was tried.
    loss : array of shape ()
        The validation loss. It is infinite if no point's fits converged.
    epsilon : array of shape () or None
        The tuned ε of a regression.
    """

    kernel: Kernel
    C: Array
    model: KernelMachine | None
    history: History
    loss: Array
    epsilon: Array | None


@with_entries_of(cross_validation_of.__doc__, fit_svc.__doc__)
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
    """Tune C and a kernel's parameters by gradient descent on a cross-validated loss.

    The result is the best point that was tried, so its loss is never above the start's. A
    parameter's name is "C", "epsilon" or its path in the kernel, such as "left.sigma". Positive
    parameters move in logarithms.

    Parameters
    ----------
    kernel : Kernel
        The kernel at which to start. Every one of its parameters is tuned.
    C : float, default=1.0
        The C at which to start.
    optimizer : optax.GradientTransformation, optional
        The default is L-BFGS in a trust region, which stops early once it gains nothing.
    epsilon : float, optional
        The ε at which to start. Giving it makes the problem a regression.
    bounds : dict of str to (low, high), optional
        The range of some parameters. A positive one may otherwise move by a factor of 10⁶.
    fixed : sequence of str, default=()
        The parameters to leave as they are.
    starts : sequence of dict, default=()
        Further points to try before the first step, each as changes to the start.
    pooling : float, default=0.0
        The strength of a prior that holds the entries of each vector parameter together.
    max_steps : int, default=20
        The most steps that follow the starts.
    max_time : float, optional
        The seconds that the search may take. The final fit comes on top.
    refit : bool, default=True
        Whether to fit a model on all of X at the best point.
    cache_size : float, default=200.0
        The megabytes of kernel values to keep.
    verbose : bool, optional
        Whether to show a progress bar. By default, only long work on a terminal shows one.

    Returns
    -------
    Tuned
        The best point's `kernel`, `C`, `epsilon`, `loss` and `model`, and the `history`.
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
