"""A classifier's objectives and KKT residuals, as pure functions of any candidate (α, b).

With w = Σ αᵢyᵢ φ(xᵢ), f(x) = ⟨w, φ(x)⟩ + b and ξᵢ = max(0, 1 − yᵢf(xᵢ)). They use no solver, so
they can check one.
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
    """The largest breach of each condition; all are zero at the solution and nowhere else."""

    stationarity: Array  # |Σ αᵢyᵢ|; stationarity in w holds by w's definition
    primal_feasibility: Array  # of yf ≥ 1, where no slack is allowed
    dual_feasibility: Array  # of 0 ≤ α ≤ C
    complementary_slackness: Array  # of α(yf − 1 + ξ) = 0 and (C − α)ξ = 0


class _Candidate(NamedTuple):
    y: Array
    alpha: Array
    scores: Array  # f − b
    limit: Array
    ridge: Array

    @property
    def half_squared_norm(self) -> Array:
        return 0.5 * (self.y * self.alpha * self.scores).sum()


@compiled("loss")
def _evaluate(
    kernel: Kernel, X: Matrix, y: Array, alpha: Array, C: Array, weights: Array, loss: str
) -> _Candidate:
    every_row = jnp.ones(len(y), bool)
    scores = gram_of(kernel, X).product(y * alpha, every_row, every_row)
    return _Candidate(y, alpha, scores, *slack_prices(C, weights, loss))


def _candidate(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike,
    C: ArrayLike,
    loss: str,
    sample_weight: ArrayLike | None,
) -> _Candidate:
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
    """Σα − ½‖w‖², less Σ α² / 4C for the squared hinge. The solution maximises it."""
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
    """½‖w‖² + C Σ ξ, or C Σ ξ². For C = ∞ it is ½‖w‖², and `kkt_residuals` gives feasibility."""
    point = _candidate(kernel, X, y, alpha, C, loss, sample_weight)
    slack = jnp.maximum(1 - point.y * (point.scores + bias), 0)
    squared = point.ridge > 0
    squared_price = jnp.where(squared, 0.5 / jnp.where(squared, point.ridge, 1), 0)
    price = jnp.where(jnp.isfinite(point.limit), point.limit, 0)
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
    """How far (α, b) is from each KKT condition. The squared hinge has ξ = α / 2C."""
    point = _candidate(kernel, X, y, alpha, C, loss, sample_weight)
    multipliers, boxed = point.alpha, jnp.isfinite(point.limit)
    shortfall = 1 - point.y * (point.scores + bias) - point.ridge * multipliers
    slack = jnp.where(boxed, jnp.maximum(shortfall, 0), 0)
    headroom = jnp.where(boxed, point.limit - multipliers, 0)
    products = jnp.stack([multipliers * (slack - shortfall), headroom * slack])
    return KKTResiduals(
        stationarity=jnp.abs((point.y * multipliers).sum()),
        primal_feasibility=jnp.maximum(shortfall - slack, 0).max(),
        dual_feasibility=jnp.maximum(jnp.maximum(-multipliers, -headroom), 0).max(),
        complementary_slackness=jnp.abs(products).max(),
    )
