"""The functional core: each fit is a pure, differentiable function of its arguments."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeVar, Unpack

import numpy as np
from jax.typing import ArrayLike

from jaxsvm.gram.offsets import bias_shares, is_movable, without_offset
from jaxsvm.kernels import Kernel, Linear
from jaxsvm.models.model import Classifier, KernelMachine, Model, OutlierDetector
from jaxsvm.problem import formulations
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.inputs import Inputs, one_of, own_copy, require_known
from jaxsvm.rows.matrix import MatrixLike, dense
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import meshes
from jaxsvm.runtime.arrays import Array, in_jax, in_numpy, in_one_library, is_known
from jaxsvm.solve import solve_formulation
from jaxsvm.solvers.settings import Controls, Settings, settings_for

M = TypeVar("M", bound=Model)
Machine = TypeVar("Machine", bound=KernelMachine)


def fit_svc(
    kernel: Kernel,
    X: MatrixLike,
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
    X: MatrixLike,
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
    formulation, settings = c_svc(inputs, C, loss), Settings.of("primal", controls)
    return _fit(Classifier, formulation, inputs, inputs.signs(y), tol, init, settings)


def fit_nu_svc(
    kernel: Kernel,
    X: MatrixLike,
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
    X: MatrixLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    epsilon: ArrayLike = 0.1,
    *,
    quantile: ArrayLike = 0.5,
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-3,
    init: Model | None = None,
    **controls: Unpack[Controls],
) -> Model:
    """Minimise ½‖w‖² + C Σ weightᵢ max(0, |yᵢ − f(xᵢ)| − ε). `C=inf` allows no row outside.

    For a `quantile` q, a target above the tube costs 2q times as much, and one below 2(1 − q).
    """
    inputs = Inputs(kernel, X, sample_weight)
    tube = inputs.not_negative("epsilon", epsilon)
    level = inputs.scalar("quantile", quantile, "in (0, 1)", lambda q: (q > 0) & (q < 1))
    formulation = formulations.EpsilonSVR(inputs.positive("C", C), tube, level)
    targets = inputs.targets(y)
    return _fit(Model, formulation, inputs, targets, tol, init, settings_for(solver, controls))


def fit_nu_svr(
    kernel: Kernel,
    X: MatrixLike,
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
    formulation = formulations.NuRegression(price, inputs.fraction("nu", nu))
    targets = inputs.targets(y)
    return _fit(Model, formulation, inputs, targets, tol, init, settings_for(solver, controls))


def fit_one_class(
    kernel: Kernel,
    X: MatrixLike,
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
    formulation = formulations.OneClass(inputs.fraction("nu", nu))
    settings = settings_for(solver, controls)
    no_labels = inputs.per_row("y", np.ones(inputs.n_rows))
    return _fit(OutlierDetector, formulation, inputs, no_labels, tol, init, settings)


def c_svc(inputs: Inputs, C: ArrayLike, loss: str) -> Formulation:
    one_of("loss", loss, formulations.LOSSES)
    return formulations.CSVC(inputs.positive("C", C), loss)


def largest_nu(class_weights: Array) -> Array:
    """Each class of a pair must supply half of ν times the pair's weight."""
    return 2 * class_weights.min() / (class_weights.min() + class_weights.max())


def nu_svc(inputs: Inputs, nu: ArrayLike, class_weights: Array) -> Formulation:
    share = inputs.fraction("nu", nu)
    require_feasible_nu(share, class_weights, inputs.require)
    return formulations.NuClassification(share)


def require_feasible_nu(
    nu: Array, class_weights: Array, require: Callable[..., None] = require_known
) -> None:
    limit = largest_nu(class_weights)
    shown = f"{limit:.6g}" if isinstance(limit, np.floating) else "twice the smaller's share"
    require(
        f"nu is infeasible: with classes of these sizes and weights it can be at most {shown}.",
        lambda nu, limit: nu <= limit * (1 + 4 * np.finfo(nu.dtype).eps),
        nu,
        limit,
    )


def _fit(
    model_class: type[M],
    formulation: Formulation,
    inputs: Inputs,
    y: Array,
    tol: float,
    init: Model | None,
    settings: Settings,
) -> M:
    if init is not None and not (isinstance(init, Model) and init.dual_coef.shape == y.shape):
        raise ValueError(f"init must be a model that was fitted on {inputs.n_rows} rows.")
    model = solve_model(model_class, formulation, inputs, y, tol, init, settings)
    return for_caller(model, settings)


def solve_model(
    model_class: type[M],
    formulation: Formulation,
    inputs: Inputs,
    y: Array,
    tol: float,
    init: KernelMachine | None,
    settings: Settings,
) -> M:
    """Known values give a model in NumPy, which shares its rows with the caller."""
    rule = settings.stopping_rule(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)
    kernel, X = in_one_library((inputs.kernel, inputs.rows(settings.mesh)))
    rest = (y, inputs.weights, expansion_of(init), rule)
    if known := is_known((kernel, X, formulation, rest)):
        rest = in_numpy(rest)
    moves = model_class.IGNORES_OFFSET and is_movable(kernel, X)
    with settings.running("fitting", 1, known):
        gram = settings.gram_of(kernel, without_offset(kernel, X) if moves else X)
        (coef, bias, unit), report, _ = solve_formulation(formulation, gram, *rest, settings)
        if moves:
            bias = bias - bias_shares(coef, dense(X)).sum()
    return model_class(inputs.kernel, X, coef, bias, unit, report)


def expansion_of(model: KernelMachine | None) -> Expansion | None:
    return None if model is None else Expansion(model.dual_coef, model.bias, model.coef_unit)


def for_caller(model: Machine, settings: Settings) -> Machine:
    """In JAX's arrays, with rows of its own. The kernel stays as it was given."""
    X = meshes.replicate(own_copy(model.X), settings.mesh)
    return dataclasses.replace(in_jax(model.without_rows()), X=X, kernel=model.kernel)
