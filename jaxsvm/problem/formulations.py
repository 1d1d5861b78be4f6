"""Each kind of SVM as the one QP, and the way from its solution to f(x) = Σ coefᵢ kᵢ(x) + b."""

import abc
import dataclasses
from typing import NamedTuple

from jaxsvm.gram.matrices import Gram
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import QP, dot
from jaxsvm.runtime.arrays import Array, namespace, stop_gradient
from jaxsvm.runtime.records import Record, static

LOSSES = ("hinge", "squared_hinge")

# The share of Σα at its upper bounds above which a warm start is scaled with C.
LEAST_HELD_SHARE = 0.3
# The mean α / C of the free variables above which they are scaled too.
LEAST_REACH = 0.1


class Expansion(NamedTuple):
    coef: Array
    bias: Array
    # The factor that coef is proportional to, so that a warm start can follow a change of C.
    coef_unit: Array


class Formulation(Record, abc.ABC):
    """The hyperparameters of one kind of SVM. By default, β and the QP's bias are the answer."""

    @classmethod
    def parameters(cls) -> list[str]:
        """The names of its numbers, which are also those of the estimator's arguments."""
        fields = dataclasses.fields(cls)
        return [field.name for field in fields if not field.metadata.get("static")]

    @abc.abstractmethod
    def qp(self, gram: Gram, y: Array, weights: Array) -> QP: ...

    def for_targets_times(self, sign: Array) -> "Formulation":
        """The same problem, for a y whose classes may have changed places."""
        return self

    def start(self, qp: QP, previous: Expansion) -> Array:
        """A starting β from an earlier fit's coefficients."""
        xp = namespace(qp.linear)
        lower, upper, _, totals = qp.constraints
        coef = qp.per_variable(previous.coef)
        scaled = xp.clip(coef * (self.coef_unit(qp) / previous.coef_unit), lower, upper)
        # α grows with C only while much of it is at its upper bound.
        sizes = xp.abs(scaled)
        held = sizes >= 0.999 * (upper - lower)
        grows = xp.where(held, sizes, 0).sum(axis=0) >= LEAST_HELD_SHARE * sizes.sum(axis=0)
        free = ~held & (sizes > 0)
        # If the free α are small, those at the bound are mostly equal rows of opposite classes.
        reach = xp.where(free, sizes / (upper - lower), 0).sum(axis=0)
        reach /= free.sum(axis=0).astype(sizes.dtype)
        follows = (grows & (held | ~(reach < LEAST_REACH))) | totals.any(axis=0)
        return xp.where(follows, scaled, xp.clip(coef, lower, upper))

    def coef_unit(self, qp: QP) -> Array:
        return namespace(qp.linear).ones((), qp.linear.dtype)

    def expansion(self, qp: QP, beta: Array, bias: Array, residual: Array) -> Expansion:
        return Expansion(qp.per_row(beta), bias.sum(axis=0) / len(bias), self.coef_unit(qp))

    def margin(self, qp: QP, bias: Array) -> Array:
        """What `expansion` divides β by."""
        return namespace(qp.linear).ones((), bias.dtype)

    def degenerate(self, qp: QP, beta: Array, bias: Array) -> Array:
        """Whether the solution has no margin to scale by."""
        return namespace(qp.linear).array(False)


def _one_group(sign: Array, limit: Array, total: Array | float = 0.0) -> Constraints:
    """β = sign · α with 0 ≤ α ≤ limit, and Σβ = total."""
    xp = namespace(sign)
    lower, upper = xp.where(sign > 0, 0, -limit), xp.where(sign > 0, limit, 0)
    totals = xp.zeros_like(limit[:1]) + total
    return Constraints(lower, upper, xp.ones_like(sign, bool)[None], totals)


def _two_groups(sign: Array, limit: Array, total: Array) -> Constraints:
    """β = sign · α with 0 ≤ α ≤ limit, and Σα = total for each sign."""
    xp = namespace(sign)
    groups, totals = xp.stack([sign > 0, sign <= 0]), xp.stack([total, -total])
    return _one_group(sign, limit)._replace(groups=groups, totals=totals)


def _qp(gram: Gram, linear: Array, constraints: Constraints, unit: Array | float = 1.0) -> QP:
    xp = namespace(linear)
    unit = stop_gradient(xp.asarray(unit, linear.dtype))
    no_ridge = xp.zeros_like(linear)
    return QP(gram, linear, no_ridge, constraints, unit, xp.zeros_like(constraints.totals))


def _twice(values: Array) -> Array:
    return namespace(values).concatenate([values, values])


def slack_prices(C: Array, weights: Array, loss: str) -> tuple[Array, Array]:
    """The upper limit on α, and the ridge, that pricing slack at C · weight gives."""
    xp = namespace(C)
    included, hard = weights > 0, xp.isinf(C)
    # Kept finite where it is not used, or its derivative would be NaN.
    price = xp.where(hard, 1, C) * xp.where(included, weights, 1)
    limit = xp.where(hard | (loss == "squared_hinge"), xp.inf, price)
    ridge = xp.where(hard | (loss == "hinge") | ~included, 0, 0.5 / price)
    # It is 0, but has the slope of adding the row.
    return xp.where(included, limit, xp.where(hard, 0, C) * weights), ridge


class CSVC(Formulation):
    """min ½‖w‖² + C Σ weightᵢ ξᵢ (or ξᵢ²)  subject to  yᵢ f(xᵢ) ≥ 1 − ξᵢ,  with β = yα."""

    C: Array
    loss: str = static(default="hinge")

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        limit, ridge = slack_prices(self.C, self.slack_weights(y, weights), self.loss)
        return _qp(gram, y, _one_group(y, limit))._replace(ridge=ridge)

    def slack_weights(self, y: Array, weights: Array) -> Array:
        return weights

    def coef_unit(self, qp: QP) -> Array:
        xp = namespace(qp.linear)
        return xp.where(xp.isfinite(self.C) & (self.loss == "hinge"), self.C, 1)


class CostSensitiveSVC(CSVC):
    """C-SVC in which slack costs `class_ratio` times as much in class +1 as in class −1."""

    class_ratio: Array = dataclasses.field(kw_only=True)
    sign: Array | None = None

    def for_targets_times(self, sign: Array) -> Formulation:
        return dataclasses.replace(self, sign=sign)

    def slack_weights(self, y: Array, weights: Array) -> Array:
        xp = namespace(y)
        root, original = xp.sqrt(self.class_ratio), y if self.sign is None else self.sign * y
        return weights * xp.where(original > 0, root, 1 / root)


class NuClassification(Formulation):
    """min ½‖w‖² − νρW + Σ weightᵢ ξᵢ  subject to  yᵢ f(xᵢ) ≥ ρ − ξᵢ,  with W the total weight.

    The two classes' biases are b − ρ and b + ρ. Dividing f by ρ puts the margins back at ±1.
    """

    nu: Array

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        xp = namespace(y)
        constraints = _two_groups(y, weights, 0.5 * self.nu * weights.sum(axis=0))
        qp = _qp(gram, xp.zeros_like(y), constraints, unit=0.0)
        return qp._replace(
            unit_per_bias=xp.stack([xp.full_like(y[0], -0.5), xp.full_like(y[0], 0.5)])
        )

    def margin(self, qp: QP, bias: Array) -> Array:
        xp = namespace(qp.linear)
        # ρ can be negative only short of the solution.
        rho = xp.abs(dot(qp.unit_per_bias, bias))
        return xp.where(rho > 0, rho, 1)

    def expansion(self, qp: QP, beta: Array, bias: Array, residual: Array) -> Expansion:
        rho = self.margin(qp, bias)
        unit = namespace(rho).reciprocal(rho)
        return Expansion(beta / rho, bias.mean(axis=0) / rho, unit)

    def degenerate(self, qp: QP, beta: Array, bias: Array) -> Array:
        # Under this, ρ has fewer than two right digits.
        return dot(qp.unit_per_bias, bias) <= 100 * qp.rounding(beta)


class _Regression(Formulation):
    """β is α and then −α*, for the targets above and below the tube."""

    C: Array

    def coef_unit(self, qp: QP) -> Array:
        xp = namespace(qp.linear)
        return xp.where(xp.isfinite(self.C), self.C, 1)

    def _sides(self, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Each variable's sign and limit, and the spread of the targets."""
        xp = namespace(y)
        sign = xp.concatenate([xp.ones_like(y), -xp.ones_like(y)])
        y, share = stop_gradient((y, weights / weights.sum(axis=0)))
        mean = dot(share, y)
        spread = xp.sqrt(dot(share, (y - mean) ** 2))
        is_flat = spread <= 100 * xp.finfo(y.dtype).eps * xp.abs(mean)
        return sign, _twice(slack_prices(self.C, weights, "hinge")[0]), xp.where(is_flat, 1, spread)


class EpsilonSVR(_Regression):
    """min ½‖w‖² + C Σ weightᵢ max(0, |yᵢ − f(xᵢ)| − ε).

    For a `quantile` q, a target above the tube costs 2q times as much, and one below 2(1 − q).
    """

    epsilon: Array
    quantile: Array

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        sign, limit, spread = self._sides(y, weights)
        xp = namespace(y)
        # An infinite limit is left alone, or its derivative would be NaN.
        limit = limit * xp.where(xp.isinf(limit), 1, 1 + sign * (2 * self.quantile - 1))
        return _qp(gram, _twice(y) - sign * self.epsilon, _one_group(sign, limit), spread)


class NuRegression(_Regression):
    """ε-SVR with ε a variable, priced at CνW. The two sides' biases are b + ε and b − ε."""

    nu: Array

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        sign, limit, spread = self._sides(y, weights)
        constraints = _two_groups(sign, limit, 0.5 * self.C * self.nu * weights.sum(axis=0))
        return _qp(gram, _twice(y), constraints, spread)


class OneClass(Formulation):
    """min ½‖w‖² − νρW + Σ weightᵢ ξᵢ  subject to  ⟨w, φ(xᵢ)⟩ ≥ ρ − ξᵢ,  with b = −ρ."""

    nu: Array

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        xp = namespace(y)
        constraints = _one_group(xp.ones_like(weights), weights, self.nu * weights.sum(axis=0))
        # The tolerance scales with ρ. Where ρ is zero, it scales with one row's term in f.
        own_share = (
            self.nu
            * dot(weights, xp.abs(gram.diagonal))
            / (weights > 0).sum(axis=0).astype(y.dtype)
        )
        qp = _qp(gram, xp.zeros_like(weights), constraints, own_share)
        return qp._replace(unit_per_bias=xp.ones_like(y[:1]))

    def expansion(self, qp: QP, beta: Array, bias: Array, residual: Array) -> Expansion:
        xp = namespace(qp.linear)
        # Rows on the boundary straddle it within `tol`. Raise f just enough to keep them inside.
        beta_, bias_, qp_ = stop_gradient((beta, bias[0], qp))
        floors, _ = qp_.constraints.bias_bounds(beta_, residual)
        rounding = qp_.rounding(beta_) + xp.finfo(beta.dtype).eps * xp.abs(bias_)
        lift = xp.maximum(floors[0].max(axis=0) + 64 * rounding - bias_, 0)
        return Expansion(beta, bias[0] + lift, self.coef_unit(qp))
