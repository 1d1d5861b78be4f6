"""The result of a solve, and the report of how it ended.

Pickles name `Report` and `Name`, so those must stay in this module.
"""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.records import static

# This relative duality gap is far under what the default `tol` leaves.
NEGLIGIBLE_GAP = 1e-7


class Status(enum.IntEnum):
    """How a solve ended. A larger code is a worse outcome, and files store the codes."""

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
    """Return the code of the first status whose condition holds, or that of RUNNING."""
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

    It prints as the string, and `==` compares it with a string. For a batch of fits, the comparison
    gives an array. A string that is not among `names` raises `ValueError`, so that a misspelling
    does not pass for a mismatch.

    Attributes
    ----------
    code : integer array
        The index of the string.
    names : tuple of str
        The strings that it may be.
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
        return str(np.array(self.names)[np.asarray(self.code)].tolist())

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class Report(NamedTuple):
    """How a solve ended. For a batch of fits, each field has an entry for every fit.

    Attributes
    ----------
    status : Name
        One of "solved", "iteration limit", "time limit", "stalled", "precision limit",
        "not separable", "overflow", "invalid input" and "zero margin". The last four leave no
        usable model, and its scores are NaN.
    solver : Name
        The method that ran: "smo", "newton" or "osqp", or "libsvm" for an imported model.
    iterations : integer array
        The number of steps that the solvers took.
    kkt_violation : array
        The largest breach of the optimality conditions, which `tol` bounds.
    duality_gap : array
        The relative gap (primal − dual) / primal, which is 0 at the solution.
    """

    status: Name
    solver: Name
    iterations: Array
    kkt_violation: Array
    duality_gap: Array

    @staticmethod
    def of(status: Any, solver: Any, iterations: Any, violation: Any, gap: Any) -> "Report":
        """Make a report from the codes of a `Status` and of one of `SOLVER_NAMES`."""
        names = (Name(status, STATUS_NAMES), Name(solver, SOLVER_NAMES))
        return Report(*names, iterations, violation, gap)

    def __repr__(self) -> str:
        fields = [f"{name}={_brief(value)}" for name, value in self._asdict().items()]
        return f"Report({', '.join(fields)})"

    @property
    def converged(self) -> Array:
        """Whether the status is "solved"."""
        return self.status == "solved"

    @property
    def usable(self) -> Array:
        """Whether the point is as near the solution as was asked, or as rounding allows."""
        return self.converged | (self.status == "precision limit")

    @property
    def has_derivative(self) -> Array:
        """Whether the point is near enough to the solution to be differentiated.

        A point that is all but exact qualifies, even if rounding kept it from reaching `tol`.
        """
        return self.converged | (self.usable & (self.duality_gap <= NEGLIGIBLE_GAP))

    def worst(self) -> "Report":
        """Combine the reports along the last axis into one.

        Returns
        -------
        Report
            It has the total of their iterations, and the worst value of each other field.
        """
        worst = jax.tree.map(lambda leaf: leaf.max(axis=-1), self)
        return worst._replace(iterations=self.iterations.sum(axis=-1))

    def ended_by(self, status: Status) -> "Report":
        """Return the same report with another status."""
        return self._replace(status=Name(np.asarray(status.code), STATUS_NAMES))


def _brief(value: object) -> str:
    """Show a number to three digits, and only the ends of a batch of them."""
    if isinstance(value, jax.core.Tracer) or not isinstance(value, Array | np.generic):
        return str(value)
    digits: Any = {"float_kind": "{:.3g}".format}
    return np.array2string(np.asarray(value), separator=", ", threshold=6, formatter=digits)


def imported_report(shape: tuple[int, ...]) -> Report:
    """Return the report of a model from LIBSVM, whose file says nothing of how its fit went."""
    zero, unknown = np.zeros(shape, np.int32), np.full(shape, np.nan)
    status = Name(zero + Status.SOLVED.code, STATUS_NAMES)
    return Report(status, Name(zero, ("libsvm",)), zero, unknown, unknown)


class Solution(NamedTuple):
    """The last point of a solve of the QP."""

    beta: Array
    bias: Array  # one for each group
    residual: Array
    report: Report
