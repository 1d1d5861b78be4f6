"""Each kind of SVM, written as the one QP.

A formulation holds the hyperparameters. It builds the dual problem, and turns that problem's
solution into the function f(x) = Σ coefᵢ k(xᵢ, x) + b. Each class states its primal problem, in
which sᵢ is the weight of row i and S is the total weight.
"""

import abc
import dataclasses
from typing import NamedTuple

from jaxsvm.gram.matrices import Gram
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import QP, dot
from jaxsvm.runtime.arrays import Array, namespace, stop_gradient
from jaxsvm.runtime.records import Record, static

LOSSES = ("hinge", "squared_hinge")

# A warm start is scaled with C only if this share of Σα is at the upper bounds. With less, the
# margin is nearly hard, and α hardly depends on C.
LEAST_BOUNDED_SHARE = 0.3
# The free variables are scaled too only if their mean α / C is this large. If it is smaller, the
# rows at the bound are mostly equal rows of opposite classes, which cancel each other.
LEAST_FREE_SIZE = 0.1


class Expansion(NamedTuple):
    """The function f(x) = Σ coefᵢ k(xᵢ, x) + bias."""

    coef: Array
    bias: Array
    # The factor that coef is proportional to, so that a warm start can follow a change of C.
    coef_unit: Array


class Formulation(Record, abc.ABC):
    """The hyperparameters of one kind of SVM. A subclass must define only `qp`."""

    @classmethod
    def parameters(cls) -> list[str]:
        """Return the names of its numbers, which are also those of the estimator's arguments."""
        return [field.name for field in dataclasses.fields(cls) if not field.metadata.get("static")]

    @abc.abstractmethod
    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        """Build the dual problem for these targets and row weights."""

    def expansion(self, qp: QP, beta: Array, bias: Array, residual: Array) -> Expansion:
        """Turn the QP's solution, which has a bias for each group, into the function f."""
        return Expansion(qp.per_row(beta), bias.sum(axis=0) / len(bias), self.coef_unit(qp))

    def margin(self, qp: QP, bias: Array) -> Array:
        """Return the number by which `expansion` divides β."""
        return namespace(qp.linear).ones((), bias.dtype)

    def has_no_margin(self, qp: QP, beta: Array, bias: Array) -> Array:
        """Say whether `margin` is too near zero to divide by."""
        return namespace(qp.linear).array(False)

    def for_targets_times(self, sign: Array) -> "Formulation":
        """Return the same problem for the labels sign · y, whose classes may have swapped."""
        return self

    def coef_unit(self, qp: QP) -> Array:
        """Return the factor that the coefficients are proportional to, such as C."""
        return namespace(qp.linear).ones((), qp.linear.dtype)

    def start(self, qp: QP, previous: Expansion) -> Array:
        """Return a starting β from the coefficients of a fit that may have had another C.

        It need not be feasible.
        """
        xp = namespace(qp.linear)
        lower, upper, _, totals = qp.constraints
        coef = qp.per_variable(previous.coef)
        scaled = xp.clip(coef * (self.coef_unit(qp) / previous.coef_unit), lower, upper)

        alpha, limit = xp.abs(scaled), upper - lower
        bounded = alpha >= 0.999 * limit
        free = ~bounded & (alpha > 0)
        grows = xp.where(bounded, alpha, 0).sum(axis=0) >= LEAST_BOUNDED_SHARE * alpha.sum(axis=0)
        n_free = free.sum(axis=0).astype(alpha.dtype)
        free_are_small = xp.where(free, alpha / limit, 0).sum(axis=0) / n_free < LEAST_FREE_SIZE
        # Where a total is not zero, as in the ν formulations, only the scaled point can meet it.
        is_scaled = (grows & (bounded | ~free_are_small)) | totals.any(axis=0)
        return xp.where(is_scaled, scaled, xp.clip(coef, lower, upper))


def _one_group(sign: Array, limit: Array, total: Array | float = 0.0) -> Constraints:
    """Constrain β = sign · α by 0 ≤ α ≤ limit and Σβ = total."""
    xp = namespace(sign)
    return Constraints(
        lower=xp.where(sign > 0, 0, -limit),
        upper=xp.where(sign > 0, limit, 0),
        groups=xp.ones_like(sign, bool)[None],
        totals=xp.zeros_like(limit[:1]) + total,
    )


def _two_groups(sign: Array, limit: Array, total: Array) -> Constraints:
    """Constrain β = sign · α by 0 ≤ α ≤ limit, and by Σα = total for each sign."""
    xp = namespace(sign)
    return _one_group(sign, limit)._replace(
        groups=xp.stack([sign > 0, sign <= 0]), totals=xp.stack([total, -total])
    )


def _qp(gram: Gram, linear: Array, constraints: Constraints, unit: Array | float = 1.0) -> QP:
    """Build a QP with no ridge, whose residuals matter on the scale of `unit`."""
    xp = namespace(linear)
    return QP(
        gram,
        linear,
        ridge=xp.zeros_like(linear),
        constraints=constraints,
        unit=stop_gradient(xp.asarray(unit, linear.dtype)),
        unit_per_bias=xp.zeros_like(constraints.totals),
    )


def _twice(values: Array) -> Array:
    """Give both of a regression's variables the value of their row."""
    return namespace(values).concatenate([values, values])


def slack_prices(C: Array, weights: Array, loss: str) -> tuple[Array, Array]:
    """Return the upper limit of each α, and the ridge, for slack that costs C · sᵢ.

    The hinge gives α ≤ C sᵢ and no ridge. The squared hinge gives no limit, and a ridge of
    1 / (2 C sᵢ). An infinite C is the hard margin, which has neither.
    """
    xp = namespace(C)
    included, is_hard = weights > 0, xp.isinf(C)
    # The price is kept finite and positive where it is not used, or its derivative would be NaN.
    price = xp.where(is_hard, 1, C) * xp.where(included, weights, 1)
    limit = xp.where(is_hard | (loss == "squared_hinge"), xp.inf, price)
    ridge = xp.where(is_hard | (loss == "hinge") | ~included, 0, 0.5 / price)
    # A row of weight 0 has a limit of 0, written as a product so that it has a slope in the weight.
    return xp.where(included, limit, xp.where(is_hard, 0, C) * weights), ridge


class CSVC(Formulation):
    """The soft-margin classifier, with β = yα.

        minimise ½‖w‖² + C Σ sᵢ ξᵢ    subject to    yᵢ f(xᵢ) ≥ 1 − ξᵢ,    ξᵢ ≥ 0

    The squared hinge has ξᵢ² in the objective.
    """

    C: Array
    loss: str = static(default="hinge")

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        limit, ridge = slack_prices(self.C, self.slack_weights(y, weights), self.loss)
        return _qp(gram, y, _one_group(y, limit))._replace(ridge=ridge)

    def slack_weights(self, y: Array, weights: Array) -> Array:
        """Return each row's factor of C."""
        return weights

    def coef_unit(self, qp: QP) -> Array:
        xp = namespace(qp.linear)
        return xp.where(xp.isfinite(self.C) & (self.loss == "hinge"), self.C, 1)


class CostSensitiveSVC(CSVC):
    """C-SVC in which slack costs `class_ratio` times as much in class +1 as in class −1."""

    class_ratio: Array = dataclasses.field(kw_only=True)
    sign: Array | None = None  # what the caller's labels have been multiplied by

    def for_targets_times(self, sign: Array) -> Formulation:
        return dataclasses.replace(self, sign=sign)

    def slack_weights(self, y: Array, weights: Array) -> Array:
        xp = namespace(y)
        root, labels = xp.sqrt(self.class_ratio), y if self.sign is None else self.sign * y
        return weights * xp.where(labels > 0, root, 1 / root)


class NuClassification(Formulation):
    """ν-SVC, in which the margin ρ is a variable.

        minimise ½‖w‖² − νρS + Σ sᵢ ξᵢ    subject to    yᵢ f(xᵢ) ≥ ρ − ξᵢ,    ξᵢ ≥ 0

    Each class is a group, and their biases are b − ρ and b + ρ. Dividing f by ρ puts the margins
    back at ±1.
    """

    nu: Array

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        xp = namespace(y)
        constraints = _two_groups(y, weights, 0.5 * self.nu * weights.sum(axis=0))
        qp = _qp(gram, xp.zeros_like(y), constraints, unit=0.0)
        half = xp.full_like(y[0], 0.5)  # ρ is half of the difference between the biases
        return qp._replace(unit_per_bias=xp.stack([-half, half]))

    def margin(self, qp: QP, bias: Array) -> Array:
        rho = qp.margin(bias)
        return namespace(rho).where(rho > 0, rho, 1)

    def expansion(self, qp: QP, beta: Array, bias: Array, residual: Array) -> Expansion:
        rho = self.margin(qp, bias)
        return Expansion(beta / rho, bias.mean(axis=0) / rho, namespace(rho).reciprocal(rho))

    def has_no_margin(self, qp: QP, beta: Array, bias: Array) -> Array:
        # Under this size, ρ has fewer than two right digits.
        return dot(qp.unit_per_bias, bias) <= 100 * qp.rounding(beta)


class _Regression(Formulation):
    """A regression, whose β holds α for targets above the tube and then −α* for those below."""

    C: Array

    def coef_unit(self, qp: QP) -> Array:
        xp = namespace(qp.linear)
        return xp.where(xp.isfinite(self.C), self.C, 1)

    def _signs_and_limits(self, y: Array, weights: Array) -> tuple[Array, Array]:
        """Return the sign of each variable, and the limit of its size."""
        xp = namespace(y)
        limit, _ = slack_prices(self.C, weights, "hinge")
        return xp.concatenate([xp.ones_like(y), -xp.ones_like(y)]), _twice(limit)


def _spread_of(y: Array, weights: Array) -> Array:
    """Return the weighted standard deviation of the targets, or 1 if they are constant."""
    xp = namespace(y)
    y, shares = stop_gradient((y, weights / weights.sum(axis=0)))
    mean = dot(shares, y)
    spread = xp.sqrt(dot(shares, (y - mean) ** 2))
    return xp.where(spread <= 100 * xp.finfo(y.dtype).eps * xp.abs(mean), 1, spread)


class EpsilonSVR(_Regression):
    """ε-SVR, which ignores errors within a tube of half-width ε.

        minimise ½‖w‖² + C Σ sᵢ max(0, |yᵢ − f(xᵢ)| − ε)

    For a `quantile` q, a target above the tube costs 2q times as much, and one below it 2(1 − q).
    """

    epsilon: Array
    quantile: Array

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        xp = namespace(y)
        sign, limit = self._signs_and_limits(y, weights)
        # An infinite limit is left alone, or its derivative would be NaN.
        limit = limit * xp.where(xp.isinf(limit), 1, 1 + sign * (2 * self.quantile - 1))
        linear = _twice(y) - sign * self.epsilon
        return _qp(gram, linear, _one_group(sign, limit), _spread_of(y, weights))


class NuRegression(_Regression):
    """ν-SVR, in which the tube's half-width ε is a variable.

        minimise ½‖w‖² + CνSε + C Σ sᵢ max(0, |yᵢ − f(xᵢ)| − ε)

    Each side of the tube is a group, and their biases are b + ε and b − ε.
    """

    nu: Array

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        sign, limit = self._signs_and_limits(y, weights)
        constraints = _two_groups(sign, limit, 0.5 * self.C * self.nu * weights.sum(axis=0))
        return _qp(gram, _twice(y), constraints, _spread_of(y, weights))


class OneClass(Formulation):
    """The one-class SVM, which separates the rows from the origin, with b = −ρ.

    minimise ½‖w‖² − νρS + Σ sᵢ ξᵢ    subject to    ⟨w, φ(xᵢ)⟩ ≥ ρ − ξᵢ,    ξᵢ ≥ 0
    """

    nu: Array

    def qp(self, gram: Gram, y: Array, weights: Array) -> QP:
        xp = namespace(y)
        constraints = _one_group(xp.ones_like(weights), weights, self.nu * weights.sum(axis=0))
        # The tolerance scales with ρ, or where ρ is zero, with an average row's own term in f.
        n_rows = (weights > 0).sum(axis=0).astype(y.dtype)
        own_term = self.nu * dot(weights, xp.abs(gram.diagonal)) / n_rows
        qp = _qp(gram, xp.zeros_like(weights), constraints, own_term)
        return qp._replace(unit_per_bias=xp.ones_like(y[:1]))

    def expansion(self, qp: QP, beta: Array, bias: Array, residual: Array) -> Expansion:
        lift = _lift_for_boundary(*stop_gradient((qp, beta, bias[0])), residual)
        return Expansion(beta, bias[0] + lift, self.coef_unit(qp))


def _lift_for_boundary(qp: QP, beta: Array, bias: Array, residual: Array) -> Array:
    """Return what to add to the bias so that the rows on the boundary count as inliers.

    They would otherwise fall on either side of it, by up to `tol`.
    """
    xp = namespace(qp.linear)
    floors, _ = qp.constraints.bias_bounds(beta, residual)
    rounding = qp.rounding(beta) + xp.finfo(beta.dtype).eps * xp.abs(bias)
    return xp.maximum(floors[0].max(axis=0) + 64 * rounding - bias, 0)
