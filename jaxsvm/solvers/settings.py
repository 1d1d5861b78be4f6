"""What a solver is asked to do, and the resources that it may use.

`Settings` are static, so a compiled program is made for them. The `StoppingRule` holds arrays, so
its values can change without a compilation.
"""

import contextlib
import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from jaxsvm.gram.matrices import Gram, card_gram, gram_of
from jaxsvm.gram.prepared import gather
from jaxsvm.kernels import Kernel
from jaxsvm.problem.inputs import one_of
from jaxsvm.rows.matrix import Matrix, Table, centre_of, gathered
from jaxsvm.runtime import backends, hosts, meshes
from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.runtime.engines import Engine
from jaxsvm.runtime.progress import Progress
from jaxsvm.runtime.uploads import Uploads

SOLVERS = ("auto", "smo", "newton", "osqp")

# The default budget of steps is the larger of these two, as in LIBSVM.
MIN_BUDGET, BUDGET_PER_ROW = 10_000_000, 100
# No budget is over this, which is far enough under 2³¹ that a count of steps cannot overflow.
MAX_BUDGET = 2**31 - 2**20
# In a fit of up to this many rows, the smallest problems are solved to the last digit.
SMALL_FIT = 512
# This is scikit-learn's default, in megabytes. From here up, a GPU may use more of its own memory.
CACHE_SIZE = 200.0
# This many megabytes stand for an infinite `cache_size`.
MAX_CACHE_SIZE = 2**30


class Controls(TypedDict, total=False):
    """The keywords that every fitting function takes.

    Attributes
    ----------
    max_iter : int or None
        The most steps of one solve. None allows 10 million, or 100 for each row if that is more.
    max_time : float or None
        The most seconds for the whole call. It is refused under `jit` and `vmap`.
    verbose : bool or None
        Whether to show a progress bar. None shows one for long work on a terminal.
    shrinking : bool
        Whether SMO sets aside the rows that are far from their margin.
    cache_size : float
        The megabytes of kernel values that may be kept.
    mesh : jax.sharding.Mesh or None
        The devices that share the work.
    """

    max_iter: int | None
    max_time: float | None
    verbose: bool | None
    shrinking: bool
    cache_size: float
    mesh: Mesh | None


class StoppingRule(NamedTuple):
    """When a solve should end."""

    tol: Array
    max_iter: Array
    shrinking: Array
    one_of_many: Array  # whether enough solves will follow to repay compiling a Newton block
    valid_input: Array  # false if a traced argument was bad
    # Whether to settle: to go on past `tol` until it is certain which variables are free.
    settles: Array = np.array(False)
    # Whether a problem of a few rows settles anyway. The many pairs of a large fit do not.
    settles_if_small: Array = np.array(True)


@dataclasses.dataclass(frozen=True)
class Settings:
    """How to solve. An entry point makes the settings once, and passes them down."""

    solver: str
    max_iter: int | None = None
    shrinking: bool = True
    cache_size: float = CACHE_SIZE
    mesh: Mesh | None = None
    backend: backends.Backend = dataclasses.field(default_factory=lambda: backends.current())
    # Compiled code uses none of these, so they are left out of the comparison that `jit` makes.
    deadline: Deadline = dataclasses.field(default_factory=Deadline, compare=False)
    progress: Progress = dataclasses.field(default_factory=Progress, compare=False)
    uploads: Uploads = dataclasses.field(default_factory=Uploads, compare=False)

    @staticmethod
    def of(solver: str, controls: Controls) -> "Settings":
        """Check a caller's keywords, and start the clock."""
        given: dict[str, Any] = dict(controls)
        max_time, progress = given.pop("max_time", None), Progress(given.pop("verbose", None))
        if given.get("mesh") is not None:
            given["mesh"] = meshes.in_a_line(given["mesh"])
        if max_time is not None:
            _require_positive("max_time", max_time)
            if hosts.is_cluster(given.get("mesh")):
                raise ValueError("Hosts would not agree on when max_time is up; use max_iter.")
        settings = Settings(solver, **given, deadline=Deadline(max_time), progress=progress)
        budget = settings.max_iter
        if budget is not None and not (isinstance(budget, numbers.Integral) and budget >= 0):
            raise ValueError(f"max_iter must be None or a whole number, got {budget!r}.")
        _require_positive("cache_size", settings.cache_size)
        return settings

    @property
    def compiles_solves(self) -> bool:
        """Whether a solve of known rows runs code that is compiled for their number."""
        on_host = self.backend.is_cpu and self.backend.host.is_native and self.mesh is None
        return not on_host or self.solver in ("osqp", "primal")

    def engine(self, *arrays: object) -> Engine:
        """Return the engine for the library that these arrays are in."""
        return self.backend.host if namespace(arrays) is np else self.backend.xla

    def on_device(self, X: Matrix) -> Matrix:
        """Send known rows to the GPU, if there is one. A CPU reads them where they are."""
        stays = self.backend.is_cpu or namespace(X) is not np
        return X if stays else self.uploads.send(X, self.mesh)

    def rows_of(self, X: Table, indices: np.ndarray) -> Table:
        """Return `X[indices]` on the host. A GPU gathers its own copy, to save a second upload."""
        if self.backend.is_cpu or not isinstance(X, np.ndarray):
            return gathered(X, indices)
        whole, rows = self.on_device(X), gathered(X, indices)
        self.uploads.note(rows, self.mesh, gather(whole, indices, len(indices)))
        return rows

    def gram_of(self, kernel: Kernel, X: Matrix, rows: Array | None = None) -> Gram:
        """Return the Gram matrix of X, or of these rows of it. All must be `in_one_library`."""
        if self.backend.is_cpu or namespace(kernel, X) is not np or kernel.is_precomputed:
            return gram_of(kernel, X, self.mesh, rows)
        own = self.on_device(X) if rows is None else gather(self.on_device(X), rows, len(rows))
        return card_gram(kernel, own, centre_of(X), self.mesh)

    def quiet(self) -> "Settings":
        """Return settings with the same clock, for solves that the progress bar does not count."""
        return dataclasses.replace(self, progress=Progress())

    def for_xla(self) -> "Settings":
        """Return settings for a compiled program, whose cache must not keep this call's rows."""
        self.deadline.refuse_budget()
        return dataclasses.replace(
            self, deadline=Deadline(), progress=Progress(), uploads=Uploads()
        )

    @contextlib.contextmanager
    def running(self, title: str, n_solves: int, shows_bar: bool = True) -> Iterator[None]:
        """Surround a caller's solves, to show their progress and to stop them all at Ctrl-C.

        NumPy's warnings are off meanwhile, since an overflow becomes the solve's status.
        """
        bar = self.progress.showing(title, n_solves) if shows_bar else contextlib.nullcontext()
        with bar, self.deadline.stopping_threads(), np.errstate(all="ignore"):
            yield

    def stopping_rule(
        self, tol: Array, n_rows: int, valid_input: Array | bool = True, one_of_many: bool = False
    ) -> StoppingRule:
        """Make the stopping rule for the solves of a fit of `n_rows` rows."""
        default = max(MIN_BUDGET, BUDGET_PER_ROW * n_rows)
        budget = min(default if self.max_iter is None else self.max_iter, MAX_BUDGET)
        return StoppingRule(
            tol,
            max_iter=np.array(budget, np.int32),
            shrinking=np.array(bool(self.shrinking)),
            one_of_many=np.array(one_of_many),
            valid_input=namespace(valid_input).asarray(valid_input),
            settles_if_small=np.array(n_rows <= SMALL_FIT),
        )

    def room(self, dtype: DTypeLike, on_device: bool = False) -> int:
        """Return how many kernel values may be kept, on the host or else on the device."""
        size = int(min(self.cache_size, MAX_CACHE_SIZE) * 2**20)
        if on_device and self.cache_size >= CACHE_SIZE:
            size = max(size, self.backend.memory)
        return size // np.dtype(dtype).itemsize

    def stores(self, gram: Gram, reused: bool = False) -> bool:
        """Say whether to hold this whole Gram matrix, for one solve or `reused` by several."""
        n_rows, engine = len(gram.diagonal), self.engine(gram.diagonal)
        is_small = n_rows <= engine.stored_rows // (2 if gram.is_costly else 1)
        # A GPU computes a large matrix again sooner than it could send it to the host.
        stays_on_card = gram.is_on_card and n_rows > self.backend.xla.stored_rows
        has_room = n_rows**2 <= self.room(gram.diagonal.dtype, not engine.on_host)
        return (is_small or (reused and not stays_on_card)) and has_room

    def matrices_on_device(self, n_rows: int, dtype: np.dtype) -> int:
        """Return how many Gram matrices the device can hold, to solve their problems together."""
        return min(self.room(dtype, True) // n_rows**2, self.backend.xla.batch_rows // n_rows)

    def batch_size(self, n_rows: int, dtype: np.dtype) -> int:
        """Return how many Gram matrices an XLA program takes at once, or 0 for no batching."""
        # Such a batch has no clock, and only "auto" is sure to end soon.
        suits = self.solver == "auto" and self.deadline.max_time is None
        is_small = n_rows <= self.backend.xla.stored_rows
        return self.matrices_on_device(n_rows, dtype) if suits and is_small else 0


def settings_for(solver: str, controls: Controls) -> Settings:
    """Make the settings for a solver that the caller has named."""
    one_of("solver", solver, SOLVERS)
    return Settings.of(solver, controls)


def _require_positive(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and float(value) > 0):
        raise ValueError(f"{name} must be a positive number, got {value!r}.")
