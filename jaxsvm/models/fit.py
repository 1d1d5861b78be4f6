"""The functional core: each fit is a pure, differentiable function of its arguments."""

import math
from typing import Any, TypeVar, Unpack

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsvm.kernels import Kernel, Linear
from jaxsvm.models.model import Classifier, Model, OutlierDetector
from jaxsvm.models.offsets import bias_shares, is_movable, without_offset
from jaxsvm.models.solve import solve_formulation
from jaxsvm.problem import formulations
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.gram import gram_of
from jaxsvm.problem.inputs import Inputs, one_of
from jaxsvm.rows.matrix import dense
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.control import as_arrays, bookkeeping, is_traced
from jaxsvm.solvers.settings import SOLVERS, Controls, Settings, settings_and_watch
from jaxsvm.solvers.watch import Watch

M = TypeVar("M", bound=Model)


def fit_svc(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    loss: str = "hinge",
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-3,
    init: Model | None = None,
    **controls: Unpack[Controls],
) -> Classifier:
    """Minimise ½‖w‖² + C Σ weightᵢ ξᵢ subject to yᵢ f(xᵢ) ≥ 1 − ξᵢ, for y in {−1, +1}.

    `loss="squared_hinge"` squares the slacks, and `C=inf` allows none. The solve stops when the
    KKT violation is under `tol`. `init` is an earlier model of the same rows to start from.
    `model.report` says how it ended.
    """
    inputs = Inputs(kernel, X, sample_weight)
    formulation, settings = c_svc(inputs, C, loss), settings_for(solver, controls)
    return _fit(Classifier, formulation, inputs, inputs.signs(y), tol, init, settings)


def fit_primal(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = math.inf,
    *,
    loss: str = "hinge",
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-3,
    init: Model | None = None,
    **controls: Unpack[Controls],
) -> Classifier:
    """The linear `fit_svc`, solved in (w, b, ξ) by OSQP. Its multipliers are `alpha`."""
    inputs = Inputs(Linear(), X, sample_weight)
    if isinstance(inputs.X, SparseRows):
        raise TypeError("fit_primal needs dense data; use fit_svc with kernels.Linear().")
    formulation, settings = c_svc(inputs, C, loss), settings_and_watch("primal", controls)
    return _fit(Classifier, formulation, inputs, inputs.signs(y), tol, init, settings)


def fit_nu_svc(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    nu: ArrayLike = 0.5,
    *,
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-3,
    init: Model | None = None,
    **controls: Unpack[Controls],
) -> Classifier:
    """A classifier with at most a share ν of margin errors, and at least ν of support vectors."""
    inputs = Inputs(kernel, X, sample_weight)
    signs = inputs.signs(y)
    formulation = nu_svc(inputs, nu, inputs.class_weights(signs > 0, 2))
    return _fit(Classifier, formulation, inputs, signs, tol, init, settings_for(solver, controls))


def fit_svr(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    epsilon: ArrayLike = 0.1,
    *,
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-3,
    init: Model | None = None,
    **controls: Unpack[Controls],
) -> Model:
    """Minimise ½‖w‖² + C Σ weightᵢ max(0, |yᵢ − f(xᵢ)| − ε). `C=inf` allows no row outside."""
    inputs = Inputs(kernel, X, sample_weight)
    tube = inputs.not_negative("epsilon", epsilon)
    formulation = formulations.EpsilonSVR(inputs.positive("C", C), tube)
    targets = inputs.per_row("y", y)
    return _fit(Model, formulation, inputs, targets, tol, init, settings_for(solver, controls))


def fit_nu_svr(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    nu: ArrayLike = 0.5,
    *,
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-3,
    init: Model | None = None,
    **controls: Unpack[Controls],
) -> Model:
    """`fit_svr` with the ε that leaves at most a share ν of the rows outside the tube."""
    inputs = Inputs(kernel, X, sample_weight)
    price = inputs.positive_and_finite("C", C)
    formulation = formulations.NuSVR(price, inputs.fraction("nu", nu))
    targets = inputs.per_row("y", y)
    return _fit(Model, formulation, inputs, targets, tol, init, settings_for(solver, controls))


def fit_one_class(
    kernel: Kernel,
    X: ArrayLike,
    nu: ArrayLike = 0.5,
    *,
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-3,
    init: Model | None = None,
    **controls: Unpack[Controls],
) -> OutlierDetector:
    """The region f ≥ 0 that holds all but at most a share ν of the rows."""
    inputs = Inputs(kernel, X, sample_weight)
    formulation, settings = (
        formulations.OneClass(inputs.fraction("nu", nu)),
        settings_for(solver, controls),
    )
    no_labels = inputs.per_row("y", np.ones(inputs.n_rows))
    return _fit(OutlierDetector, formulation, inputs, no_labels, tol, init, settings)


def settings_for(solver: str, controls: Controls) -> tuple[Settings, Watch]:
    one_of("solver", solver, SOLVERS)
    return settings_and_watch(solver, controls)


def c_svc(inputs: Inputs, C: ArrayLike, loss: str) -> Formulation:
    one_of("loss", loss, formulations.LOSSES)
    return formulations.CSVC(inputs.positive("C", C), loss)


def largest_nu(class_weights: Any) -> Any:
    """Each class of a pair must supply half of ν times the pair's weight."""
    return 2 * class_weights.min() / (class_weights.min() + class_weights.max())


def nu_svc(inputs: Inputs, nu: ArrayLike, class_weights: Array) -> Formulation:
    share = inputs.fraction("nu", nu)
    limit = largest_nu(class_weights)
    shown = f"{limit:.6g}" if isinstance(limit, np.floating) else "twice the smaller's share"
    inputs.require(
        f"nu is infeasible: with classes of these sizes and weights it can be at most {shown}.",
        lambda nu, limit: nu <= limit * (1 + 4 * np.finfo(share.dtype).eps),
        share,
        limit,
    )
    return formulations.NuSVC(share)


@bookkeeping()
def _bias_in_place(moved: Expansion, X: Array) -> Array:
    return moved.bias - bias_shares(moved.coef, X).sum()


def _fit(
    model_class: type[M],
    formulation: Formulation,
    inputs: Inputs,
    y: Array,
    tol: float,
    init: Model | None,
    how: tuple[Settings, Watch],
) -> M:
    settings, watch = how
    previous = None
    if init is not None:
        if not isinstance(init, Model) or init.dual_coef.shape != (inputs.n_rows,):
            raise ValueError(f"init must be a model that was fitted on {inputs.n_rows} rows.")
        previous = Expansion(init.dual_coef, init.bias, init.coef_unit)
    goal = settings.goal(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)
    X, weights = inputs.on_device(settings.mesh), inputs.weights
    moves = model_class.IGNORES_OFFSET and is_movable(inputs.kernel, X)
    gram = gram_of(inputs.kernel, without_offset(inputs.kernel, X) if moves else X, settings.mesh)
    with watch.open("fitting", 1, is_traced((formulation, gram, y, weights, init, goal))):
        expansion, report, _ = solve_formulation(
            formulation, gram, y, weights, previous, goal, settings=settings, watch=watch
        )
    if moves:
        expansion = expansion._replace(bias=_bias_in_place(expansion, dense(X)))
    return model_class(inputs.kernel, X, *as_arrays((*expansion, report)))
