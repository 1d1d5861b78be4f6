"""Which device an estimator works on: the one that it names, or else the one that ends sooner."""

import functools
import types
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.sharding import Mesh

from jaxsvm.fitting.kernel_choice import is_linear, is_precomputed
from jaxsvm.runtime import backends, sizes, threads
from jaxsvm.selection.search import FIRST_SAMPLE, GROWTH, LATER_STEPS

Device: TypeAlias = Any  # JAX does not export the type of `jax.Device`.

# These figures follow `make gpu` on an H100 and its host. They need only be roughly right.
# A core's multiplications a second in the units of `work_of`, and how they grow with more cores.
CORE_RATE, CORE_SCALING = 4e10, 0.4
# A GPU's multiplications a second, and the bytes a second that reach it.
CARD_RATE, UPLOAD_RATE = 1e13, 5e9
# For each kind of work, the seconds that a GPU takes however small it is, and to compile it.
CARD_SECONDS = {
    "prediction": (0.004, 1.2),
    "fit": (0.04, 3.0),
    "primal": (0.04, 3.0),
    "tuning": (1.0, 8.0),
    "search": (0.3, 11.0),
}
# A fit that shares its matrix and starts from another takes about this share of one's own work.
SHARED_WORK = 0.25
# The steps of an ordinary descent on the first sample.
FIRST_STEPS = 12
# Products with the features that a primal fit takes, roughly.
PASSES = 30
# A pass over dense rows waits for memory, and takes this many times as long as its arithmetic.
MEMORY_WAIT = 60


class Work(NamedTuple):
    """An estimate of the cost of a call, made from rows that have not been checked yet."""

    kind: str
    shape: tuple[int, ...]  # calls of one kind and shape share their compiled code
    multiplications: float
    n_bytes: float  # of the rows

    @staticmethod
    def of(kind: str, X: object, n_others: int | None) -> "Work":
        """Return the work of the kernel between X and `n_others` rows, or else X itself."""
        n_rows, width, n_numbers = sizes.extent_of(X)
        shape = (sizes.bucket(n_rows), width, sizes.bucket(n_others or 0))
        return Work(kind, shape, sizes.work_of(X, n_others), 8 * n_numbers)

    @staticmethod
    def of_prediction(X: object, n_vectors: int) -> "Work":
        """Return the work of scoring X by so many support vectors."""
        return Work.of("prediction", X, n_vectors)

    @staticmethod
    def of_primal_fit(X: object, n_landmarks: int | None) -> "Work":
        """Return the work of a fit on landmarks, or of a linear one if there are none."""
        n_rows, width, n_numbers = sizes.extent_of(X)
        cost = n_landmarks or (MEMORY_WAIT if n_numbers == n_rows * width else 1)
        # Its rows are not padded, so each number of them is compiled.
        return Work.of("primal", X, PASSES * cost)._replace(shape=(n_rows, width, cost))

    @staticmethod
    def of_fit(X: object, kernel: object) -> "Work":
        """Return the work of an exact fit. A linear or precomputed kernel only passes over X."""
        if is_linear(kernel):
            return Work.of_primal_fit(X, None)
        return Work.of("fit", X, sizes.VALUE_COST if is_precomputed(kernel) else None)

    @staticmethod
    def of_tuning(X: object, kernel: object) -> "Work":
        """Return the work of a descent on growing samples, and then of a fit of all the rows."""
        n_rows, fit = max(sizes.extent_of(X)[0], 1), Work.of_fit(X, kernel)
        first, second = (
            min(size / n_rows, 1) ** 2 for size in (FIRST_SAMPLE, FIRST_SAMPLE * GROWTH)
        )
        # A step has a fit and a gradient for each split, which together cost a few fits.
        n_fits = 5 * (FIRST_STEPS * first + LATER_STEPS * second)
        return fit.times(1 + n_fits)._replace(kind="tuning")

    def as_search(self, n_fits: int) -> "Work":
        """Return the work of a grid search of so many fits like this one."""
        many = self.times(n_fits)
        return many._replace(kind="search") if self.kind == "fit" else many

    def times(self, factor: float) -> "Work":
        """Return this work with `factor` times the arithmetic."""
        return self._replace(multiplications=factor * self.multiplications)


@functools.lru_cache(1024)
def _history_of(kind: str, shape: tuple[int, ...]) -> types.SimpleNamespace:
    """Return the record of the seconds that a GPU would have saved so far on such work."""
    return types.SimpleNamespace(saved=0.0)


def default_for(work: Work) -> Device | None:
    """Return the CPU if the choice is open and that should end sooner. None leaves it to JAX.

    Work moves to the GPU once the time that it would have saved there repays its compilation. So
    a large fit goes at once, and a middling one after it has come a few times.
    """
    if jax.default_device.value is not None or jax.default_backend() == "cpu":
        return None
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX was started without it.
        return None
    least_seconds, compiling = CARD_SECONDS[work.kind]
    on_cpu = work.multiplications / (CORE_RATE * threads.n_threads() ** CORE_SCALING)
    on_card = least_seconds + work.n_bytes / UPLOAD_RATE + work.multiplications / CARD_RATE
    # A fit keeps up to five copies of its rows on the GPU. A prediction sends them in tiles.
    has_room = 5 * work.n_bytes <= backends.current().memory / backends.MEMORY_SHARE
    if on_cpu <= on_card or not (has_room or work.kind == "prediction"):
        return cpu
    history = _history_of(work.kind, work.shape)
    history.saved += on_cpu - on_card
    return None if history.saved >= compiling else cpu


def resolve(device: str | Device | Mesh) -> Device:
    """Return a `jax.Device` of this process, from "gpu", "gpu:1", a device or a mesh."""
    if isinstance(device, Mesh):
        return device.local_devices[0]
    if not isinstance(device, str):
        return device
    platform, _, number = device.lower().partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        found = ", ".join(repr(name_of(device)) for device in jax.local_devices())
        raise ValueError(f"There is no device {device!r}; JAX offers {found}.") from error


def name_of(device: Device) -> str:
    """Return a name for the device that `resolve` takes, such as "gpu:1"."""
    return f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"
