"""A classifier's objectives and KKT residuals, as pure functions of any candidate (α, b).

Here w = Σ αᵢyᵢ φ(xᵢ), f(x) = ⟨w, φ(x)⟩ + b, and the slack of a row is ξᵢ = max(0, 1 − yᵢf(xᵢ)).
These functions use no solver, so they can check one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsvm.gram.matrices import gram_of
from jaxsvm.kernels import Kernel
from jaxsvm.problem.formulations import LOSSES, slack_prices
from jaxsvm.problem.inputs import Inputs, one_of
from jaxsvm.rows.matrix import Matrix
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled


class KKTResiduals(NamedTuple):
    """The largest breach of each KKT condition. All are zero at the solution, and nowhere else.

    Attributes
    ----------
    stationarity : scalar
        |Σ αᵢyᵢ|. Stationarity in w holds by the definition of w.
    primal_feasibility : scalar
        The largest breach of y f(x) ≥ 1, among the rows that are allowed no slack.
    dual_feasibility : scalar
        The largest breach of 0 ≤ α ≤ C.
    complementary_slackness : scalar
        The largest breach of α (y f(x) − 1 + ξ) = 0 or of (C − α) ξ = 0.
    """

    stationarity: Array
    primal_feasibility: Array
    dual_feasibility: Array
    complementary_slackness: Array


class _Candidate(NamedTuple):
    """A checked candidate, with what all three functions need of it."""

    y: Array
    alpha: Array
    scores: Array  # f − b on each row
    half_squared_norm: Array  # ½‖w‖²
    limit: Array
    ridge: Array


@compiled("loss")
def _evaluate(
    kernel: Kernel, X: Matrix, y: Array, alpha: Array, C: Array, weights: Array, loss: str
) -> _Candidate:
    every_row = jnp.ones(len(y), bool)
    scores = gram_of(kernel, X).product(y * alpha, every_row, every_row)
    half_squared_norm = 0.5 * (y * alpha * scores).sum()
    return _Candidate(y, alpha, scores, half_squared_norm, *slack_prices(C, weights, loss))


def _candidate(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike,
    C: ArrayLike,
    loss: str,
    sample_weight: ArrayLike | None,
) -> _Candidate:
    """Check a caller's arguments, and score every row."""
    one_of("loss", loss, LOSSES)
    inputs = Inputs(kernel, X, sample_weight)
    y, alpha, C = inputs.signs(y), inputs.per_row("alpha", alpha), inputs.positive("C", C)
    return _evaluate(inputs.kernel, inputs.X, y, alpha, C, inputs.weights, loss)


def dual_objective(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    loss: str = "hinge",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Evaluate the dual objective Σα − ½‖w‖², which the solution maximises.

    The squared hinge also subtracts Σα² / 4C.

    Parameters
    ----------
    kernel : Kernel
        The kernel, such as `kernels.RBF(1.0)`.
    X : array of shape (n_rows, n_features)
        The training rows.
    y : array of shape (n_rows,)
        The labels, as −1 and +1.
    alpha : array of shape (n_rows,)
        The candidate's multipliers, such as a fitted model's `alpha`.
    C : scalar, default=1.0
        The price of slack. Infinity gives the hard margin.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        Whether slack or its square is priced.
    sample_weight : array of shape (n_rows,), optional
        A factor of C for each row.

    Returns
    -------
    scalar
        The objective. For a feasible α it is at most `primal_objective`.
    """
    point = _candidate(kernel, X, y, alpha, C, loss, sample_weight)
    return (point.alpha - 0.5 * point.ridge * point.alpha**2).sum() - point.half_squared_norm


def primal_objective(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike,
    bias: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    loss: str = "hinge",
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Evaluate the primal objective ½‖w‖² + C Σξ, which the solution minimises.

    The squared hinge has C Σξ² in place of C Σξ.

    Parameters
    ----------
    kernel : Kernel
        The kernel, such as `kernels.RBF(1.0)`.
    X : array of shape (n_rows, n_features)
        The training rows.
    y : array of shape (n_rows,)
        The labels, as −1 and +1.
    alpha : array of shape (n_rows,)
        The candidate's multipliers, such as a fitted model's `alpha`.
    bias : scalar
        The candidate's bias.
    C : scalar, default=1.0
        The price of slack. Infinity gives the hard margin.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        Whether slack or its square is priced.
    sample_weight : array of shape (n_rows,), optional
        A factor of C for each row.

    Returns
    -------
    scalar
        The objective. For an infinite C it is ½‖w‖², and `kkt_residuals` says whether the
        candidate is feasible.
    """
    point = _candidate(kernel, X, y, alpha, C, loss, sample_weight)
    slack = jnp.maximum(1 - point.y * (point.scores + bias), 0)
    # The dual holds the price of slack as a limit for the hinge, and as a ridge for its square.
    price = jnp.where(jnp.isfinite(point.limit), point.limit, 0)
    is_squared = point.ridge > 0
    squared_price = jnp.where(is_squared, 0.5 / jnp.where(is_squared, point.ridge, 1), 0)
    return point.half_squared_norm + (price * slack + squared_price * slack**2).sum()


def kkt_residuals(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike,
    bias: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    loss: str = "hinge",
    sample_weight: ArrayLike | None = None,
) -> KKTResiduals:
    """Measure how far the candidate (α, b) is from meeting each KKT condition.

    For the squared hinge, the slack is taken to be ξ = α / 2C.

    Parameters
    ----------
    kernel : Kernel
        The kernel, such as `kernels.RBF(1.0)`.
    X : array of shape (n_rows, n_features)
        The training rows.
    y : array of shape (n_rows,)
        The labels, as −1 and +1.
    alpha : array of shape (n_rows,)
        The candidate's multipliers, such as a fitted model's `alpha`.
    bias : scalar
        The candidate's bias.
    C : scalar, default=1.0
        The price of slack. Infinity gives the hard margin.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        Whether slack or its square is priced.
    sample_weight : array of shape (n_rows,), optional
        A factor of C for each row.

    Returns
    -------
    KKTResiduals
        A named tuple of `stationarity`, `primal_feasibility`, `dual_feasibility` and
        `complementary_slackness`. Each is the largest breach of its condition.
    """
    point = _candidate(kernel, X, y, alpha, C, loss, sample_weight)
    has_limit = jnp.isfinite(point.limit)
    shortfall = 1 - point.y * (point.scores + bias) - point.ridge * point.alpha
    slack = jnp.where(has_limit, jnp.maximum(shortfall, 0), 0)
    headroom = jnp.where(has_limit, point.limit - point.alpha, 0)
    products = jnp.stack([point.alpha * (slack - shortfall), headroom * slack])
    return KKTResiduals(
        stationarity=jnp.abs((point.y * point.alpha).sum()),
        primal_feasibility=jnp.maximum(shortfall - slack, 0).max(),
        dual_feasibility=jnp.maximum(jnp.maximum(-point.alpha, -headroom), 0).max(),
        complementary_slackness=jnp.abs(products).max(),
    )
