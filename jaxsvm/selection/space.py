"""The hyperparameters of an SVM, and the coordinates in which a descent moves them."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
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

# A positive parameter with no bounds may move by this factor. Further out, a loss is flat.
DEFAULT_RANGE = 1e6


class Hyperparameters(NamedTuple):
    """One point of a search. A parameter that the problem does not have is None."""

    C: Any
    epsilon: Any
    kernel: Kernel
    class_ratio: Any = None  # It is the weight of class +1 over that of class −1.
    quantile: Any = None  # Only a regression off the median has one, and it is never tuned.

    @property
    def slack_loss(self) -> str:
        """A classifier's `loss`. It is no field, since a pytree's leaves must be numbers."""
        return "hinge"

    @property
    def formulation(self) -> Formulation:
        """The problem that these values pose."""
        if self.class_ratio is not None:
            return CostSensitiveSVC(self.C, self.slack_loss, class_ratio=self.class_ratio)
        if self.epsilon is None:
            return CSVC(self.C, self.slack_loss)
        # The median takes ε's shape, since a sweep has a vector of each parameter.
        quantile = 0 * self.epsilon + 0.5 if self.quantile is None else self.quantile
        return EpsilonSVR(self.C, self.epsilon, quantile)

    def by_name(self) -> dict[str, Array]:
        """Return the leaves in order. A kernel's are named by path, such as "left.sigma"."""
        named = {"C": self.C} if self.epsilon is None else {"C": self.C, "epsilon": self.epsilon}
        for path, leaf in jax.tree.leaves_with_path(self.kernel):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            named[f"kernel.{name}" if name in named else name] = leaf
        optional = {"class_ratio": self.class_ratio, "quantile": self.quantile}
        return named | {name: value for name, value in optional.items() if value is not None}


class WithSquaredHinge(Hyperparameters):
    """The hyperparameters of a classifier whose slacks are squared."""

    @property
    def slack_loss(self) -> str:
        return "squared_hinge"


class Space(eqx.Module):
    """The box in which a descent moves, with a coordinate for each parameter that is not fixed.

    The coordinate of a positive parameter is its logarithm, and that of any other is its value.
    """

    start: Hyperparameters
    lower: Coordinates
    upper: Coordinates
    logarithmic: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self, start: Hyperparameters, dtype: np.dtype, bounds: Bounds, fixed: Sequence[str]
    ) -> None:
        self.start = jax.tree.map(lambda leaf: namespace(leaf).asarray(leaf, dtype), start)
        values = self.start.by_name()
        _require_known([*bounds, *fixed], values)
        flags = jax.tree.map(lambda _: True, start)._replace(kernel=start.kernel.positive_leaves())
        self.logarithmic = tuple(itertools.compress(values, jax.tree.leaves(flags)))
        # The arrays that a user's function reads are leaves too, but they are data.
        tuned = [name for name in values if name not in fixed and not is_captured(name.split("."))]
        if not tuned:
            raise ValueError("Every parameter is fixed, so there is nothing to tune.")
        ends = {name: self._ends(name, values[name], bounds) for name in tuned}
        self.lower = self._coordinates({name: low for name, (low, _) in ends.items()})
        self.upper = self._coordinates({name: high for name, (_, high) in ends.items()})

    def _ends(self, name: str, value: Any, bounds: Bounds) -> tuple[Any, Any]:
        """Return a parameter's bounds, with their defaults, and check its start against them."""
        is_positive = name in self.logarithmic
        if is_positive and not is_traced(value) and not ((value > 0) & (value < np.inf)).all():
            raise ValueError(f"{name} must be positive and finite to be tuned; list it in fixed.")
        low, high = bounds.get(name, (None, None))
        if low is None:
            low = value / DEFAULT_RANGE if is_positive else -np.inf
        if high is None:
            high = value * DEFAULT_RANGE if is_positive else np.inf
        # A start that an earlier descent left on a bound has been rounded by log and exp.
        slack = 100 * np.finfo(value.dtype).eps * abs(value)
        is_known = not is_traced((value, low, high))
        if is_known and not np.all((low <= value + slack) & (value - slack <= high)):
            raise ValueError(f"{name} starts at {value}, outside its bounds ({low}, {high}).")
        return low, high

    @np.errstate(divide="ignore")  # A bound of 0 has the coordinate −∞.
    def _coordinates(self, values: Mapping[str, ArrayLike]) -> Coordinates:
        """Return the coordinates of some values, in the shapes and the type of the start's."""
        start, coordinates = self.start.by_name(), {}
        for name, given in values.items():
            xp = namespace(given)
            value = xp.broadcast_to(xp.asarray(given, start[name].dtype), start[name].shape)
            coordinates[name] = xp.log(xp.maximum(value, 0)) if name in self.logarithmic else value
        return coordinates

    def encode(self, changes: Mapping[str, ArrayLike]) -> Coordinates:
        """Return the coordinates of the start, with some of its tuned parameters changed."""
        _require_known(changes, self.lower)
        values = {**self.start.by_name(), **changes}
        return self._coordinates({name: values[name] for name in self.lower})

    def decode(self, coordinates: Coordinates) -> Hyperparameters:
        """Return the point at these coordinates. Its fixed parameters are the start's."""
        xp, values = namespace(coordinates), self.start.by_name()
        for name, coordinate in coordinates.items():
            values[name] = xp.exp(coordinate) if name in self.logarithmic else coordinate
        return jax.tree.unflatten(jax.tree.structure(self.start), values.values())

    def in_coordinates(self, point: Hyperparameters, slopes: Hyperparameters) -> Coordinates:
        """Apply the chain rule, ∂/∂log p = p ∂/∂p, to the slopes at `point`.

        The slopes in C and in the class ratio are already those in their logarithms.
        """
        values = point.by_name()
        # A kernel's own `epsilon` has another name in a regression, which has an ε too.
        named = slopes._replace(epsilon=None if point.epsilon is None else slopes.epsilon).by_name()
        scaled = set(self.logarithmic) - {"C", "class_ratio"}
        return {name: named[name] * (values[name] if name in scaled else 1) for name in self.lower}

    def clip(self, coordinates: Coordinates) -> Coordinates:
        """Return the nearest point of the box."""
        xp = namespace(coordinates, self.lower)
        return jax.tree.map(xp.clip, coordinates, self.lower, self.upper)

    def along_bounds(self, coordinates: Coordinates, gradient: Coordinates) -> Coordinates:
        """Return the gradient with a zero wherever descending would leave the box."""
        xp = namespace(gradient)

        def project(value: Array, slope: Array, low: Array, high: Array) -> Array:
            return xp.where(xp.where(slope > 0, value <= low, value >= high), 0, slope)

        return jax.tree.map(project, coordinates, gradient, self.lower, self.upper)


def _require_known(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"There is no parameter {name!r} to tune; there are {', '.join(known)}."
            )
