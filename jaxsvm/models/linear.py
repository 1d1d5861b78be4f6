"""Linear SVMs in the primal, with LIBLINEAR's objectives."""

import contextlib
import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsvm.kernels import Linear
from jaxsvm.primal import newton
from jaxsvm.primal.derivative import Solved, differentiable
from jaxsvm.primal.features import ROWS_PER_LANDMARK, Features
from jaxsvm.primal.landmarks import Landmarks
from jaxsvm.primal.sharded import Sharded
from jaxsvm.primal.terms import L1, L2, TubeLoss
from jaxsvm.problem.inputs import Inputs, one_of
from jaxsvm.rows.matrix import as_matrix, is_scipy_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import backends, hosts, meshes
from jaxsvm.runtime.control import (
    as_arrays,
    bookkeeping,
    in_numpy,
    is_traced,
    library_for,
    steering,
    under_jit,
    xp,
)
from jaxsvm.solvers.report import Report, Status
from jaxsvm.solvers.settings import Goal, settings_and_watch
from jaxsvm.solvers.watch import Watch

CLASS_LOSSES = ("squared_hinge", "hinge")
REGRESSION_LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")
# A sample gives the start if the rows are this many times more, and takes so many Newton steps.
LEAST_THINNING, SAMPLE_STEPS = 4, 4


class LinearModel(eqx.Module):
    """f(x) = ⟨weights, x⟩ + bias."""

    weights: Array
    bias: Array
    report: Report
    is_classifier: bool = eqx.field(static=True)

    def decision_function(self, X: ArrayLike) -> Array:
        """f(x) for each row of X."""
        rows: Any = as_matrix(X, "X")
        if self.weights.ndim != 1:
            raise ValueError("This is a batch of models; evaluate it under jax.vmap.")
        if rows.shape[1] != len(self.weights):
            raise ValueError(
                f"X has {rows.shape[1]} columns, but the model has {len(self.weights)}."
            )
        with jax.default_matmul_precision("highest"):
            is_sparse = isinstance(rows, SparseRows)
            return self.bias + (
                rows.times(self.weights) if is_sparse else jnp.dot(rows, self.weights)
            )

    def predict(self, X: ArrayLike) -> Array:
        """A classifier's +1 where f > 0 and −1 elsewhere; f itself for a regression."""
        scores = self.decision_function(X)
        return jnp.where(scores == 0, -1, jnp.sign(scores)) if self.is_classifier else scores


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
    targets = inputs.signs(y) if is_classifier else inputs.per_row("y", y)
    tube = inputs.not_negative("epsilon", epsilon)
    if is_classifier:
        inputs.require("epsilon is for the regression losses.", lambda tube: tube == 0, tube)
    price = inputs.positive_and_finite("C", C)
    constant = inputs.positive("intercept_scaling", intercept_scaling) * bool(fit_intercept)
    controls: Any = {"max_iter": max_iter, "max_time": max_time, "verbose": verbose, "mesh": mesh}
    settings, watch = settings_and_watch("newton", controls)
    goal = settings.goal(inputs.positive("tol", tol), inputs.n_rows, inputs.valid)

    terms = (Features(inputs.X, constant), tube_loss(loss, targets, price * inputs.weights, tube))
    if settings.mesh is not None:
        if isinstance(inputs.X, SparseRows):
            raise ValueError("On a mesh, wide sparse rows need LinearSVC or LinearSVR.")
        hosts.require_same(settings.mesh, (inputs.X, inputs.given))
        terms = meshes.by_rows(terms, settings.mesh)  # the rows that it adds have no price

    def solve(features: Features, loss: TubeLoss, goal: Goal) -> Solved:
        if in_xla := under_jit() or is_traced((features, loss, goal)):
            watch.refuse_budget()
        with watch.open("fitting", 1, in_xla), solving_on(settings.mesh):
            return minimise(features, loss, goal, penalty=penalty, watch=watch)

    w, report = differentiable(solve, *terms, goal)
    spoiled = library_for(report).where(report.status.code >= Status.OVERFLOW.code, np.nan, 1)
    bias = w[-1] * constant * spoiled.astype(w.dtype)
    return LinearModel(*as_arrays((w[:-1], bias, report)), is_classifier)


def tube_loss(name: str, y: Any, prices: Any, epsilon: Any) -> TubeLoss:
    library, is_squared = library_for((y, prices)), name.startswith("squared")
    if name in CLASS_LOSSES:
        sides = (library.minimum(y, 0), library.maximum(y, 0))
        return TubeLoss(y, prices, epsilon, *sides, np.ones((), y.dtype), is_squared)
    # The targets' geometric mean, which a far one hardly moves.
    counts, logs = prices * (y != 0), library.log(library.where(y != 0, abs(y), 1))
    unit = library.exp((counts * logs).sum() / library.where(counts.any(), counts.sum(), 1))
    ones = library.ones_like(y)
    return TubeLoss(y, prices, epsilon, -ones, ones, unit, is_squared)


def solving_on(mesh: Mesh | None) -> contextlib.AbstractContextManager[Any]:
    """NumPy, in which an eager solve on a CPU runs, would gather a mesh's rows."""
    in_xla = mesh and backends.current()._replace(uses_numpy=False)
    return backends.impose(in_xla or backends.imposed())


@steering
def minimise(
    features: Any, loss: newton.Loss, goal: Goal, start: Any = None, *, penalty: str, watch: Watch
) -> Solved:
    """From a `newton.Start`, if one is given. The first result is the penalty's term."""
    one_of("penalty", penalty, ("l2", "l1"))
    if penalty == "l1" and not getattr(loss, "is_squared", False):
        raise ValueError("penalty='l1' is not supported unless the loss is a squared one.")
    features, loss = in_solvers_form(features), _on_device(loss)
    regulariser = _l1(features, loss) if penalty == "l1" else L2()
    problem = newton.Problem(features, loss, regulariser)
    return regulariser, *newton.solve(problem, start or _first(problem, goal, watch), goal, watch)


def _first(problem: newton.Problem, goal: Goal, watch: Watch) -> newton.Start:
    """Zero, or where a pass is costly, some steps from there on a sample of the rows."""
    features, loss, regulariser = problem
    shape = (features.width, *np.shape(getattr(loss, "y", ()))[1:])
    zero = newton.Start(np.zeros(shape, features.dtype))
    if not (in_numpy() and isinstance(features.X, Landmarks) and isinstance(loss, TubeLoss)):
        return zero
    if (step := len(loss.y) // (ROWS_PER_LANDMARK * features.width)) < LEAST_THINNING:
        return zero
    rows: Any = np.arange(0, len(loss.y), step)
    some = jax.tree.map(lambda leaf: leaf[rows] if leaf.ndim else leaf, loss)
    # At the whole problem's total price, a sample would overfit.
    some = dataclasses.replace(some, prices=some.prices * step**0.5)
    sample = newton.Problem(features._replace(X=features.X[rows]), some, regulariser)
    brief = goal._replace(max_iter=np.int32(SAMPLE_STEPS))
    return newton.Start(newton.solve(sample, zero, brief, watch.quiet())[0].w)


@steering
def in_solvers_form(features: Any) -> Any:
    """Sparse rows as NumPy or XLA multiplies them, and on the device. Once is enough."""
    if isinstance(features, Sharded):
        return features
    X = features.X
    if in_numpy():
        return features._replace(X=X.to_scipy() if isinstance(X, SparseRows) else X)
    return _on_device(features._replace(X=as_matrix(X, "X") if is_scipy_sparse(X) else X))


def _on_device(tree: Any) -> Any:
    """Only arrays, since numbers may go with any mesh."""
    return jax.tree.map(lambda a: as_arrays(a) if type(a) is np.ndarray and a.ndim else a, tree)


@bookkeeping()
def _l1(features: Features, loss: Any) -> L1:
    squares = features.gram_diagonal(loss.prices) / loss.prices.sum()
    return L1(loss.unit * xp.where(squares > 0, squares, 1) ** -0.5)
