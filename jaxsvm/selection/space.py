"""Hyperparameters by name, and the coordinates in which they are tuned."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

from jaxsvm.kernels import Kernel
from jaxsvm.kernels.tracing import is_captured
from jaxsvm.problem.formulations import CSVC, CostSensitiveSVC, EpsilonSVR, Formulation
from jaxsvm.runtime.arrays import Array, is_traced, namespace

Coordinates = dict[str, Array]
Bounds = Mapping[str, tuple[ArrayLike | None, ArrayLike | None]]

# How far a positive parameter may move unless it has bounds. Past that, a loss is only flat.
DEFAULT_RANGE = 1e6


class Hyperparameters(NamedTuple):
    C: Any
    epsilon: Any  # None for classes
    kernel: Kernel
    class_ratio: Any = None  # the weight of class +1 over that of −1, if it is tuned
    quantile: Any = None  # of a regression, if it is not the median; it is never tuned

    @property
    def slack_loss(self) -> str:
        return "hinge"

    @property
    def formulation(self) -> Formulation:
        if self.class_ratio is not None:
            return CostSensitiveSVC(self.C, self.slack_loss, class_ratio=self.class_ratio)
        if self.epsilon is None:
            return CSVC(self.C, self.slack_loss)
        quantile = 0 * self.epsilon + 0.5 if self.quantile is None else self.quantile
        return EpsilonSVR(self.C, self.epsilon, quantile)

    def by_name(self) -> dict[str, Array]:
        """Each leaf: "C", "epsilon", and the kernel's by their paths, such as "left.sigma"."""
        own = {"C": self.C} | ({} if self.epsilon is None else {"epsilon": self.epsilon})
        for path, leaf in jax.tree.leaves_with_path(self.kernel):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            own[f"kernel.{name}" if name in own else name] = leaf
        rest = {"class_ratio": self.class_ratio, "quantile": self.quantile}
        return own | {name: value for name, value in rest.items() if value is not None}


class WithSquaredHinge(Hyperparameters):
    """The hyperparameters of a classifier whose slacks are squared."""

    @property
    def slack_loss(self) -> str:
        return "squared_hinge"


class Space(eqx.Module):
    """Positive parameters are tuned in logarithms, and the others as they are."""

    start: Hyperparameters
    lower: Coordinates
    upper: Coordinates
    logarithmic: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        start: Hyperparameters,
        dtype: np.dtype,
        bounds: Bounds,
        fixed: Sequence[str],
    ) -> None:
        self.start = jax.tree.map(lambda leaf: namespace(leaf).asarray(leaf, dtype), start)
        values, flags = self.start.by_name(), start.kernel.positive_leaves()
        flags = jax.tree.leaves(jax.tree.map(lambda _: True, start)._replace(kernel=flags))
        self.logarithmic = tuple(name for name, flag in zip(values, flags, strict=True) if flag)
        _require_known([*bounds, *fixed], list(values))
        # What a user's function reads is data, and no parameter.
        fixed = [*fixed, *(name for name in values if is_captured(name.split(".")))]
        if set(fixed) == set(values):
            raise ValueError("Every parameter is fixed, so there is nothing to tune.")
        lower, upper = {}, {}
        for name in [name for name in values if name not in fixed]:
            ends = self._ends(name, values[name], *bounds.get(name, (None, None)))
            lower[name], upper[name] = (self._coordinate(name, end, values[name]) for end in ends)
        self.lower, self.upper = lower, upper

    def _ends(self, name: str, value: Any, low: Any, high: Any) -> tuple[Any, Any]:
        is_positive = name in self.logarithmic
        if is_positive and not is_traced(value) and not ((value > 0) & (value < np.inf)).all():
            raise ValueError(f"{name} must be positive and finite to be tuned; list it in fixed.")
        if low is None:
            low = value / DEFAULT_RANGE if is_positive else -np.inf
        if high is None:
            high = value * DEFAULT_RANGE if is_positive else np.inf
        if not is_traced((value, low, high)) and not _within(value, low, high):
            raise ValueError(f"{name} starts at {value}, outside its bounds ({low}, {high}).")
        return low, high

    def _coordinate(self, name: str, value: ArrayLike, like: Array) -> Array:
        xp = namespace(value)
        value = xp.broadcast_to(xp.asarray(value, like.dtype), like.shape)
        with np.errstate(divide="ignore"):
            return xp.log(xp.maximum(value, 0)) if name in self.logarithmic else value

    def encode(self, changes: Mapping[str, ArrayLike]) -> Coordinates:
        """The coordinates of the start with some of its tuned parameters changed."""
        _require_known(list(changes), list(self.lower))
        start = self.start.by_name()
        values = {**start, **changes}
        return {name: self._coordinate(name, values[name], start[name]) for name in self.lower}

    def decode(self, coordinates: Coordinates) -> Hyperparameters:
        xp, values = namespace(coordinates), self.start.by_name()
        for name, coordinate in coordinates.items():
            values[name] = xp.exp(coordinate) if name in self.logarithmic else coordinate
        return jax.tree.unflatten(jax.tree.structure(self.start), values.values())

    def in_coordinates(self, point: Hyperparameters, slopes: Hyperparameters) -> Coordinates:
        """A gradient at `point`, from one in log C, the ratio's log, and the other parameters."""
        values = point.by_name()
        # Names depend on which parameters there are, and a classifier has no ε.
        found = slopes._replace(epsilon=None if point.epsilon is None else slopes.epsilon).by_name()
        linear = [name for name in values if name not in self.logarithmic] + ["C", "class_ratio"]
        return {name: found[name] * (1 if name in linear else values[name]) for name in self.lower}

    def clip(self, coordinates: Coordinates) -> Coordinates:
        return jax.tree.map(
            namespace(coordinates, self.lower).clip, coordinates, self.lower, self.upper
        )

    def along_bounds(self, coordinates: Coordinates, gradient: Coordinates) -> Coordinates:
        """The gradient without the parts that a bound stands in the way of."""

        def project(value: Array, slope: Array, low: Array, high: Array) -> Array:
            xp = namespace(slope)
            return xp.where(xp.where(slope > 0, value <= low, value >= high), 0, slope)

        return jax.tree.map(project, coordinates, gradient, self.lower, self.upper)


def _within(value: Array, low: Array, high: Array) -> bool:
    slack = 100 * np.finfo(value.dtype).eps * np.abs(value)  # a tuned value has been through exp
    return bool(np.all((low <= value + slack) & (value - slack <= high)))


def _require_known(names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"There is no parameter {name!r} to tune; there are {', '.join(known)}."
            )
