"""`fit_linear`: a linear SVM in the primal, with LIBLINEAR's objectives."""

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
    """Minimise ½‖w‖², or ‖w‖₁, + C Σ weightᵢ loss(yᵢ, f(xᵢ)), until the duality gap is under `tol`.

    The bias is the weight of a feature that is always `intercept_scaling`, and is penalised too.
    The hinge losses take y in {−1, +1}.
    """
    one_of("loss", loss, CLASS_LOSSES + REGRESSION_LOSSES)
    inputs, is_classifier = Inputs(Linear(), X, sample_weight), loss in CLASS_LOSSES
    targets = inputs.signs(y) if is_classifier else inputs.targets(y)
    tube = inputs.not_negative("epsilon", epsilon)
    if is_classifier:
        inputs.require("epsilon is for the regression losses.", lambda tube: tube == 0, tube)
    price = inputs.positive_and_finite("C", C)
    constant = inputs.positive("intercept_scaling", intercept_scaling) * bool(fit_intercept)
    controls = Controls(max_iter=max_iter, max_time=max_time, verbose=verbose, mesh=mesh)
    settings = Settings.of("newton", controls)
    rule = settings.stopping_rule(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)

    terms = (Features(inputs.X, constant), tube_loss(loss, targets, price * inputs.weights, tube))
    if settings.mesh is not None:
        if isinstance(inputs.X, SparseRows):
            raise ValueError("On a mesh, wide sparse rows need LinearSVC or LinearSVR.")
        hosts.require_same(settings.mesh, (inputs.X, inputs.given))
        terms = meshes.by_rows(terms, settings.mesh)  # the rows that it adds have no price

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
    spoiled = namespace(report).where(report.status.code >= Status.OVERFLOW.code, np.nan, 1)
    bias = w[-1] * constant * spoiled.astype(w.dtype)
    return LinearModel(*in_jax((w[:-1], bias, report)), is_classifier)


def _on_device(leaf: Array) -> Array:
    return in_jax(leaf) if type(leaf) is np.ndarray and leaf.ndim else leaf
