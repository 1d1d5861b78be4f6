"""`fit_linear`, which fits a linear SVM in the primal, with LIBLINEAR's objectives."""

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsvm.kernels import Linear
from jaxsvm.models.linear import LinearModel
from jaxsvm.primal.derivative import Solved, differentiable
from jaxsvm.primal.features import Features
from jaxsvm.primal.linear import CLASS_LOSSES, REGRESSION_LOSSES, solve_primal, tube_loss
from jaxsvm.primal.terms import TubeLoss
from jaxsvm.problem.inputs import Inputs, one_of
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import hosts, meshes
from jaxsvm.runtime.arrays import Array, in_jax, in_numpy, is_known, namespace
from jaxsvm.solvers.report import Status
from jaxsvm.solvers.settings import Controls, Settings, StoppingRule


def fit_linear(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    loss: str = "squared_hinge",
    penalty: str = "l2",
    epsilon: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    intercept_scaling: ArrayLike = 1.0,
    tol: float = 1e-4,
    max_iter: int = 1000,
    max_time: float | None = None,
    verbose: bool | None = None,
    mesh: Mesh | None = None,
) -> LinearModel:
    """Fit a linear classifier or regression to many rows or many features.

    It minimises ½‖w‖² + C Σ weightᵢ loss(yᵢ, f(xᵢ)), where f(x) = ⟨w, x⟩ + b, by Newton's method in
    the primal. It works under `jit`, `vmap` and `grad`, and is differentiable in C, ε, the sample
    weights, a dense X and a regression's y.

    Parameters
    ----------
    X : array or SciPy sparse matrix of shape (n_rows, n_features)
        The training rows.
    y : array of shape (n_rows,)
        Each row's class as −1 or +1 for the two hinge losses, and its target for the others.
    C : float, default=1.0
        The weight of the loss against the penalty. It must be finite.
    loss : str, default="squared_hinge"
        "hinge" is max(0, 1 − y f(x)), and "epsilon_insensitive" is max(0, |y − f(x)| − ε).
        "squared_hinge" and "squared_epsilon_insensitive" are their squares.
    penalty : {"l1", "l2"}, default="l2"
        "l1" puts ‖w‖₁ in the place of ½‖w‖², which sets many weights to exactly zero.
    epsilon : float, default=0.0
        For a regression, the half-width of the tube within which an error costs nothing.
    sample_weight : array of shape (n_rows,) or None, default=None
        A weight of k counts a row k times, and a weight of 0 leaves it out.
    fit_intercept : bool, default=True
        Whether the model has the bias b.
    intercept_scaling : float, default=1.0
        The bias is the weight of a feature that always has this value, and is penalised with the
        other weights. A larger value penalises it less.
    tol : float, default=1e-4
        The relative duality gap at which the solve stops.
    max_iter : int, default=1000
        The most Newton steps.
    max_time : float or None, default=None
        A budget in seconds. It is refused under `jit` and `vmap`, which have no clock.
    verbose : bool or None, default=None
        Whether to show a progress bar. By default, long work on a terminal does.
    mesh : jax.sharding.Mesh or None, default=None
        Devices to share the rows over.

    Returns
    -------
    LinearModel
        The fitted model, a pytree with `weights`, `bias` and `report`.
    """
    one_of("loss", loss, CLASS_LOSSES + REGRESSION_LOSSES)
    inputs, is_classifier = Inputs(Linear(), X, sample_weight), loss in CLASS_LOSSES
    targets = inputs.signs(y) if is_classifier else inputs.targets(y)
    tube = inputs.not_negative("epsilon", epsilon)
    if is_classifier:
        inputs.require("epsilon is for the regression losses.", lambda tube: tube == 0, tube)
    price = inputs.positive_and_finite("C", C)
    constant = inputs.positive("intercept_scaling", intercept_scaling) * float(bool(fit_intercept))
    controls = Controls(max_iter=max_iter, max_time=max_time, verbose=verbose, mesh=mesh)
    settings = Settings.of("newton", controls)
    rule = settings.stopping_rule(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)

    terms = (Features(inputs.X, constant), tube_loss(loss, targets, price * inputs.weights, tube))
    if settings.mesh is not None:
        if isinstance(inputs.X, SparseRows):
            raise ValueError("On a mesh, wide sparse rows need LinearSVC or LinearSVR.")
        hosts.require_same(settings.mesh, (inputs.X, inputs.given))
        terms = meshes.by_rows(terms, settings.mesh)  # The rows that it adds have no price.

    def solve(features: Features, loss: TubeLoss, rule: StoppingRule) -> Solved:
        if not (known := is_known((features, loss, rule))):
            settings.deadline.refuse_budget()
        # NumPy would gather a mesh's rows, and leave a GPU idle.
        if known and settings.mesh is None and settings.backend.is_cpu:
            features, loss, rule = in_numpy((features, loss, rule))
            if isinstance(features.X, SparseRows):
                features = features._replace(X=features.X.to_scipy())
        else:
            # Only arrays are moved, since numbers may go with any mesh.
            features, loss = jax.tree.map(_on_device, (features, loss))
        with settings.running("fitting", 1, known):
            return solve_primal(features, loss, penalty, rule, settings)

    w, report = differentiable(solve, *terms, rule)
    # A fit that has no usable solution must give NaN scores.
    spoiled = namespace(report).where(report.status.code >= Status.OVERFLOW.code, np.nan, 1)
    bias = w[-1] * constant * spoiled.astype(w.dtype)
    return LinearModel(*in_jax((w[:-1], bias, report)), is_classifier)


def _on_device(leaf: Array) -> Array:
    return in_jax(leaf) if type(leaf) is np.ndarray and leaf.ndim else leaf
