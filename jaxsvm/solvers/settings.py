"""What a solver is asked to do."""

import dataclasses
import numbers
from typing import Any, NamedTuple, TypedDict

import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxsvm.problem.gram import Gram
from jaxsvm.runtime import backends, meshes
from jaxsvm.solvers.watch import Watch

SOLVERS = ("auto", "smo", "newton", "osqp")

# The default budget of steps, as in LIBSVM: the larger of these two.
MIN_BUDGET, BUDGET_PER_ROW = 10_000_000, 100
# Far enough under 2³¹ that the count of steps cannot overflow.
MAX_BUDGET = 2**31 - 2**20


class Controls(TypedDict, total=False):
    """Keywords that every fit takes. `Settings` has their defaults."""

    max_iter: int | None
    max_time: float | None
    verbose: bool | None
    shrinking: bool
    cache_size: float
    mesh: Mesh | None


class Goal(NamedTuple):
    """The settings that XLA reads. They are arrays, so that changing them compiles nothing."""

    tol: Array
    max_iter: Any
    shrinking: Any
    one_of_many: Any  # whether enough solves will follow to repay compiling a Newton block
    valid_input: Any  # false if a traced argument was bad


@dataclasses.dataclass(eq=False)
class Settings:
    """One fit's settings, with its clock running. The fit may solve several QPs."""

    solver: str
    max_iter: int | None = None
    max_time: float | None = None
    verbose: bool | None = None
    shrinking: bool = True
    cache_size: float = 200.0
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        budget = self.max_iter
        if budget is not None and not (isinstance(budget, numbers.Integral) and budget >= 0):
            raise ValueError(f"max_iter must be None or a whole number, got {budget!r}.")
        if self.max_time is not None:
            _require_positive("max_time", self.max_time)
        _require_positive("cache_size", self.cache_size)
        if self.mesh is not None:
            self.mesh = meshes.in_a_line(self.mesh)
            if self.mesh.is_multi_process and self.max_time is not None:
                raise ValueError("Hosts would not agree on when max_time is up; use max_iter.")
        self.watch = Watch(self.max_time, self.verbose)

    def goal(self, tol: Any, n_rows: int, valid_input: Any, one_of_many: bool = False) -> Goal:
        default = max(MIN_BUDGET, BUDGET_PER_ROW * n_rows)
        budget = min(default if self.max_iter is None else self.max_iter, MAX_BUDGET)
        return Goal(
            tol, np.int32(budget), np.bool_(self.shrinking), np.bool_(one_of_many), valid_input
        )

    def can_store(self, n_rows: int, dtype: np.dtype) -> bool:
        """Whether a whole Gram matrix fits in `cache_size` megabytes."""
        return n_rows**2 * dtype.itemsize <= self.cache_size * 2**20

    def stores(self, gram: Gram) -> bool:
        """Whether one fit is faster with this whole Gram matrix, and has room for it."""
        n_rows, backend = len(gram.diagonal), backends.current()
        most = backend.stored_rows // (2 if gram.is_costly else 1)
        return n_rows <= most and self.can_store(n_rows, gram.diagonal.dtype)

    def batch_size(self, n_rows: int, dtype: np.dtype) -> int:
        """How many Gram matrices' problems are solved together; 0 if each is solved alone."""
        backend = backends.current()
        # A batch has no clock, and only "auto" is sure to end soon.
        suits = self.solver == "auto" and self.watch.max_time is None
        return backend.matrices_per_batch(n_rows, dtype) * (suits and n_rows <= backend.stored_rows)


def _require_positive(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and float(value) > 0):
        raise ValueError(f"{name} must be a positive number, got {value!r}.")
