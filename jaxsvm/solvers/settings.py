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
# Megabytes that stand for an infinite `cache_size`.
MAX_CACHE_SIZE = 2**30


class Controls(TypedDict, total=False):
    """Keywords that every fit takes."""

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
    # Whether to go on past `tol` until rounding, so that it is settled which variables are free.
    settles: Any = np.False_


@dataclasses.dataclass(frozen=True)
class Settings:
    """How to solve. The clock and the progress bar are a `Watch`, which travels beside these."""

    solver: str
    max_iter: int | None = None
    shrinking: bool = True
    cache_size: float = 200.0
    mesh: Mesh | None = None

    def goal(self, tol: Any, n_rows: int, valid_input: Any, one_of_many: bool = False) -> Goal:
        default = max(MIN_BUDGET, BUDGET_PER_ROW * n_rows)
        budget = min(default if self.max_iter is None else self.max_iter, MAX_BUDGET)
        return Goal(
            tol, np.int32(budget), np.bool_(self.shrinking), np.bool_(one_of_many), valid_input
        )

    def room(self, dtype: Any) -> int:
        """How many kernel values fit in `cache_size` megabytes."""
        return int(min(self.cache_size, MAX_CACHE_SIZE) * 2**20) // np.dtype(dtype).itemsize

    def stores(self, gram: Gram, reused: bool = False) -> bool:
        """Whether to hold this whole Gram matrix, for one solve or `reused` by several."""
        n_rows, backend = len(gram.diagonal), backends.current()
        is_small = n_rows <= backend.stored_rows // (2 if gram.is_costly else 1)
        return (is_small or reused) and n_rows**2 <= self.room(gram.diagonal.dtype)

    def batch_size(self, n_rows: int, dtype: np.dtype, watch: Watch) -> int:
        """How many Gram matrices' problems XLA solves together; 0 if each is solved alone."""
        backend = backends.current()
        # Such a batch has no clock, and only "auto" is sure to end soon.
        suits = self.solver == "auto" and watch.max_time is None and n_rows <= backend.stored_rows
        return suits * min(self.room(dtype) // n_rows**2, backend.batch_rows // n_rows)


def settings_and_watch(solver: str, controls: Controls) -> tuple[Settings, Watch]:
    """Check a caller's keywords, and start the clock."""
    given: Any = dict(controls)
    max_time, verbose = given.pop("max_time", None), given.pop("verbose", None)
    if given.get("mesh") is not None:
        given["mesh"] = meshes.in_a_line(given["mesh"])
    settings = Settings(solver, **given)
    budget = settings.max_iter
    if budget is not None and not (isinstance(budget, numbers.Integral) and budget >= 0):
        raise ValueError(f"max_iter must be None or a whole number, got {budget!r}.")
    _require_positive("cache_size", settings.cache_size)
    if max_time is not None:
        _require_positive("max_time", max_time)
        if settings.mesh is not None and settings.mesh.is_multi_process:
            raise ValueError("Hosts would not agree on when max_time is up; use max_iter.")
    return settings, Watch(max_time, verbose)


def _require_positive(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and float(value) > 0):
        raise ValueError(f"{name} must be a positive number, got {value!r}.")
