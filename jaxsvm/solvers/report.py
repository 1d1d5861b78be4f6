"""What a solver says of its result."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.records import static

# A relative duality gap far under what the default `tol` leaves.
NEGLIGIBLE_GAP = 1e-7


class Status(enum.IntEnum):
    RUNNING = 0
    SOLVED = 1
    ITERATION_LIMIT = 2
    TIME_LIMIT = 3
    STALLED = 4
    PRECISION_LIMIT = 5
    # From here on there is no usable solution, and the bias is NaN.
    NOT_SEPARABLE = 6
    OVERFLOW = 7
    INVALID_INPUT = 8
    ZERO_MARGIN = 9

    @property
    def code(self) -> np.int32:
        return np.int32(self)


def first_status(verdicts: dict[Status, Array]) -> Array:
    """The code of the first that holds, or else of RUNNING."""
    xp = namespace(list(verdicts.values()))
    status = xp.asarray(Status.RUNNING.code)
    for verdict, holds in reversed(verdicts.items()):
        status = xp.where(holds, verdict.code, status)
    return status


STATUS_NAMES = tuple(status.name.lower().replace("_", " ") for status in Status)
SOLVER_NAMES = ("smo", "newton", "osqp")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Name:
    """One of a few strings, held as an integer array so that it passes through `jit` and `vmap`.

    It prints as the string and compares with strings.
    """

    code: Array
    names: tuple[str, ...] = static()

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Name):
            return self.code == other.code
        if not isinstance(other, str):
            return NotImplemented
        if other not in self.names:
            raise ValueError(f"{other!r} is not one of {self.names}.")
        return self.code == self.names.index(other)

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __str__(self) -> str:
        if isinstance(self.code, jax.core.Tracer):
            return "<traced>"
        if not np.ndim(self.code):
            return self.names[int(self.code)]
        return str(np.array(self.names)[np.asarray(self.code)].tolist())

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class Report(NamedTuple):
    """How a solve ended."""

    status: Name
    solver: Name
    iterations: Array
    kkt_violation: Array
    duality_gap: Array

    def __repr__(self) -> str:
        return f"Report({', '.join(f'{k}={_brief(v)}' for k, v in self._asdict().items())})"

    @property
    def converged(self) -> Array:
        return self.status == "solved"

    @property
    def usable(self) -> Array:
        """Whether the point is as near the solution as was asked, or as rounding allows."""
        return self.converged | (self.status == "precision limit")

    @property
    def has_derivative(self) -> Array:
        """A `tol` that rounding forbids does not take it from a point that is all but exact."""
        return self.converged | (self.usable & (self.duality_gap <= NEGLIGIBLE_GAP))

    def worst(self) -> "Report":
        """Of several along the last axis: their total of iterations, and otherwise the worst."""
        status, solver, iterations, violation, gap = self
        return Report(
            status=Name(status.code.max(axis=-1), status.names),
            solver=Name(solver.code.max(axis=-1), solver.names),
            iterations=iterations.sum(axis=-1),
            kkt_violation=violation.max(axis=-1),
            duality_gap=gap.max(axis=-1),
        )

    def ended_by(self, status: Status) -> "Report":
        return self._replace(status=Name(np.asarray(status.code), STATUS_NAMES))


def _brief(value: object) -> str:
    """A number to three digits, and only the ends of a batch of them."""
    if isinstance(value, jax.core.Tracer) or not isinstance(value, Array | np.generic):
        return str(value)
    digits: Any = {"float_kind": "{:.3g}".format}
    return np.array2string(np.asarray(value), separator=", ", threshold=6, formatter=digits)


def imported_report(shape: tuple[int, ...]) -> Report:
    """For a model that LIBSVM fitted, and whose file says nothing of how that went."""
    zero, unknown = np.zeros(shape, np.int32), np.full(shape, np.nan)
    status = Name(zero + Status.SOLVED.code, STATUS_NAMES)
    return Report(status, Name(zero, ("libsvm",)), zero, unknown, unknown)


class Solution(NamedTuple):
    beta: Array
    bias: Array  # one per group
    residual: Array
    report: Report
