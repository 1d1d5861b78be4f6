"""The fitting functions. Each is a pure, differentiable function of its arguments."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeVar, Unpack

import numpy as np
from jax.typing import ArrayLike

from jaxsvm.fitting.docstrings import with_entries_of
from jaxsvm.fitting.problems import solve_single
from jaxsvm.kernels import Kernel, Linear
from jaxsvm.models.model import Classifier, KernelMachine, Model, OutlierDetector
from jaxsvm.problem import formulations
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.problem.inputs import Inputs, one_of, own_copy, require_known
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import meshes
from jaxsvm.runtime.arrays import Array, in_jax, in_numpy, in_one_library, is_known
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
    """Fit a support vector classifier of two classes.

    It minimises ½‖w‖² + C Σ weightᵢ ξᵢ subject to yᵢ f(xᵢ) ≥ 1 − ξᵢ and ξᵢ ≥ 0, where
    f(x) = ⟨w, φ(x)⟩ + b.

    Like every fitting function, it works under `jit`, `vmap`, `grad` and `jvp`, and computes in
    float32 unless JAX has float64 turned on. A bad argument raises ValueError. If its value is
    traced, the status is "invalid input" instead, and the scores are NaN.

    Parameters
    ----------
    kernel : Kernel
        A kernel from `jaxsvm.kernels`, or one of your own.
    X : array or SciPy sparse matrix of shape (n_rows, n_features)
        The training rows. For a precomputed kernel, it is their Gram matrix.
    y : array of shape (n_rows,)
        The class of each row, as −1 or +1.
    C : float, default=1.0
        The price of a unit of slack. Infinity gives the hard margin.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        Whether a slack costs ξᵢ or ξᵢ².
    sample_weight : array of shape (n_rows,) or None, default=None
        A weight of k counts a row k times, and a weight of 0 leaves it out.
    solver : {"auto", "smo", "newton", "osqp"}, default="auto"
        The algorithm. "auto" starts with SMO, and turns to Newton's method if that is slow.
    tol : float, default=1e-3
        The violation of the KKT conditions at which the solve stops, as in LIBSVM.
    init : model or None, default=None
        An earlier model of the same rows, to start from.
    **controls
        max_iter : int or None, default=None
            The most steps for each QP. By default it is 10 million, or 100 a row if that is more.
        max_time : float or None, default=None
            A budget in seconds. It is refused under `jit` and `vmap`, which have no clock.
        shrinking : bool, default=True
            Whether SMO may set aside rows that are far from the margin.
        cache_size : float, default=200
            The megabytes of kernel values to keep.
        mesh : jax.sharding.Mesh or None, default=None
            Devices to share the work over.
        verbose : bool or None, default=None
            Whether to show a progress bar. By default, long work on a terminal does.

    Returns
    -------
    Classifier
        The fitted model, a pytree. Its `report` says how the solve ended.
    """
    inputs = Inputs(kernel, X, sample_weight)
    formulation, settings = c_svc(inputs, C, loss), settings_for(solver, controls)
    return _fit(Classifier, formulation, inputs, inputs.signs(y), tol, init, settings)


@with_entries_of(fit_svc.__doc__)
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
    """Fit a linear classifier of two classes, by solving the primal QP in (w, b, ξ) with OSQP.

    The problem is that of `fit_svc` with a linear kernel. This is the textbook's route, for up to
    a few thousand rows. `fit_linear` is the one for large data.

    Parameters
    ----------
    X : array of shape (n_rows, n_features)
        The training rows, which must be dense.
    C : float, default=inf
        The price of a unit of slack. Infinity gives the hard margin.

    Returns
    -------
    Classifier
        The fitted model. Its `weights` are w, and its `alpha` are the Lagrange multipliers.
    """
    inputs = Inputs(Linear(), X, sample_weight)
    if isinstance(inputs.X, SparseRows):
        raise TypeError("fit_primal needs dense data; use fit_svc with kernels.Linear().")
    formulation, settings = c_svc(inputs, C, loss), Settings.of("primal", controls)
    return _fit(Classifier, formulation, inputs, inputs.signs(y), tol, init, settings)


@with_entries_of(fit_svc.__doc__)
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
    """Fit a ν-support vector classifier of two classes.

    It minimises ½‖w‖² − νρW + Σ weightᵢ ξᵢ subject to yᵢ f(xᵢ) ≥ ρ − ξᵢ and ξᵢ ≥ 0, where W is the
    total weight. The result is divided by ρ, which puts the margins at ±1.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of margin errors, and a lower bound on that of support vectors.
        It must be positive, and at most twice the smaller class's share of the weight.

    Returns
    -------
    Classifier
        The fitted model, a pytree. Its `report` says how the solve ended.
    """
    inputs = Inputs(kernel, X, sample_weight)
    signs = inputs.signs(y)
    formulation = nu_svc(inputs, nu, inputs.class_weights(signs > 0, 2))
    return _fit(Classifier, formulation, inputs, signs, tol, init, settings_for(solver, controls))


@with_entries_of(fit_svc.__doc__)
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
    """Fit an ε-support vector regression.

    It minimises ½‖w‖² + C Σ weightᵢ max(0, |yᵢ − f(xᵢ)| − ε).

    Parameters
    ----------
    y : array of shape (n_rows,)
        The target of each row.
    C : float, default=1.0
        The price of a unit of error outside the tube. Infinity allows no row outside it.
    epsilon : float, default=0.1
        The half-width of the tube, within which an error costs nothing.
    quantile : float, default=0.5
        The quantile q of the target to predict. A target above the tube costs 2q times as much,
        and one below it 2(1 − q) times.

    Returns
    -------
    Model
        The fitted model, a pytree. Its `report` says how the solve ended.
    """
    inputs = Inputs(kernel, X, sample_weight)
    tube = inputs.not_negative("epsilon", epsilon)
    level = inputs.scalar("quantile", quantile, "in (0, 1)", lambda q: (q > 0) & (q < 1))
    formulation = formulations.EpsilonSVR(inputs.positive("C", C), tube, level)
    targets = inputs.targets(y)
    return _fit(Model, formulation, inputs, targets, tol, init, settings_for(solver, controls))


@with_entries_of(fit_svr.__doc__)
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
    """Fit a ν-support vector regression, which finds the width of its own tube.

    It minimises ½‖w‖² + C (νWε + Σ weightᵢ max(0, |yᵢ − f(xᵢ)| − ε)) over ε too, where W is the
    total weight.

    Parameters
    ----------
    C : float, default=1.0
        The price of a unit of error outside the tube. It must be finite.
    nu : float, default=0.5
        An upper bound on the share of rows outside the tube, and a lower bound on that of support
        vectors. It must be in (0, 1].

    Returns
    -------
    Model
        The fitted model, a pytree. Its `report` says how the solve ended.
    """
    inputs = Inputs(kernel, X, sample_weight)
    price = inputs.positive_and_finite("C", C)
    formulation = formulations.NuRegression(price, inputs.fraction("nu", nu))
    targets = inputs.targets(y)
    return _fit(Model, formulation, inputs, targets, tol, init, settings_for(solver, controls))


@with_entries_of(fit_svc.__doc__)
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
    """Fit a one-class SVM, whose region f(x) = ⟨w, φ(x)⟩ − ρ ≥ 0 holds most of the rows.

    It minimises ½‖w‖² − νρW + Σ weightᵢ ξᵢ subject to f(xᵢ) ≥ −ξᵢ and ξᵢ ≥ 0, where W is the total
    weight.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of rows outside the region, and a lower bound on that of
        support vectors. It must be in (0, 1].

    Returns
    -------
    OutlierDetector
        The fitted model, a pytree. Its `report` says how the solve ended.
    """
    inputs = Inputs(kernel, X, sample_weight)
    formulation = formulations.OneClass(inputs.fraction("nu", nu))
    settings = settings_for(solver, controls)
    no_labels = inputs.per_row("y", np.ones(inputs.n_rows))
    return _fit(OutlierDetector, formulation, inputs, no_labels, tol, init, settings)


def c_svc(inputs: Inputs, C: ArrayLike, loss: str) -> Formulation:
    """Check the arguments of C-SVC, and return its formulation."""
    one_of("loss", loss, formulations.LOSSES)
    return formulations.CSVC(inputs.positive("C", C), loss)


def nu_svc(inputs: Inputs, nu: ArrayLike, class_weights: Array) -> Formulation:
    """Check ν for classes of these total weights, and return the formulation of ν-SVC."""
    share = inputs.fraction("nu", nu)
    require_feasible_nu(share, class_weights, inputs.require)
    return formulations.NuClassification(share)


def largest_nu(class_weights: Array) -> Array:
    """Return the largest feasible ν. Each class must supply ν / 2 of its pair's total weight."""
    return 2 * class_weights.min() / (class_weights.min() + class_weights.max())


def require_feasible_nu(
    nu: Array, class_weights: Array, require: Callable[..., None] = require_known
) -> None:
    """Refuse a ν over `largest_nu`. For traced values, `require` must be that of an `Inputs`."""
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
    """Solve a formulation of checked inputs, in NumPy if all of them are known."""
    if init is not None and not (isinstance(init, Model) and init.dual_coef.shape == y.shape):
        raise ValueError(f"init must be a model that was fitted on {inputs.n_rows} rows.")
    rule = settings.stopping_rule(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)
    kernel, X = in_one_library((inputs.kernel, inputs.rows(settings.mesh)))
    rest = (y, inputs.weights, expansion_of(init), rule)
    if known := is_known((kernel, X, formulation, rest)):
        rest = in_numpy(rest)
    with settings.running("fitting", 1, known):
        found, report = solve_single(formulation, kernel, X, *rest, settings)
    return for_caller(model_class(inputs.kernel, X, *found, report), settings)


def expansion_of(model: KernelMachine | None) -> Expansion | None:
    """Return the part of a model that a fit can start from."""
    return None if model is None else Expansion(model.dual_coef, model.bias, model.coef_unit)


def for_caller(model: Machine, settings: Settings) -> Machine:
    """Return the model in JAX's arrays, with its own copy of the rows and the kernel as given."""
    X = meshes.replicate(own_copy(model.X), settings.mesh)
    return dataclasses.replace(in_jax(model.without_rows()), X=X, kernel=model.kernel)
