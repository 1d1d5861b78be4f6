"""Which device an estimator works on: the one that it names, or else the one that ends sooner."""

import collections
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.sharding import Mesh

from jaxsvm.fitting.kernel_choice import is_precomputed
from jaxsvm.kernels import Linear
from jaxsvm.runtime import backends, sizes, threads
from jaxsvm.selection.search import FIRST_SAMPLE, GROWTH, LATER_STEPS

Device: TypeAlias = Any  # JAX does not export the type of `jax.Device`

# These figures follow `make gpu` on an H100 and its host. They need only be roughly right.
# A core's multiplications a second in the units of `work_of`, and how they grow with more cores.
CORE_RATE, CORE_SCALING = 4e10, 0.4
# A card's multiplications a second, and the bytes a second that reach it.
CARD_RATE, UPLOAD_RATE = 1e13, 5e9
# For each kind of work, the seconds that it takes a card however small, and to compile.
LEAST_SECONDS = {"prediction": 0.004, "fit": 0.04, "primal": 0.04, "tuning": 1.0, "search": 0.3}
COMPILING = {"prediction": 1.2, "fit": 3.0, "primal": 3.0, "tuning": 8.0, "search": 11.0}
# A fit that shares its matrix and starts from another takes about this share of one's own work.
SHARED_WORK = 0.25
# The steps of an ordinary descent on the first sample.
FIRST_STEPS = 12
# Products with the features that a primal fit takes, roughly.
PASSES = 30
# A pass over dense rows waits for memory, and takes this many times as long as its arithmetic.
MEMORY_WAIT = 60
# The kinds and sizes of work whose history is kept.
REMEMBERED = 1024


class Work(NamedTuple):
    """What it takes to estimate the time of a call. Its rows need not be valid yet."""

    kind: str
    shape: tuple[int, ...]  # calls of one kind and shape share their compiled code
    multiplications: float
    n_bytes: float  # of the rows

    @staticmethod
    def of(kind: str, X: object, n_others: int | None) -> "Work":
        """The kernel between X's rows and so many others, or else themselves."""
        n_rows, width, n_numbers = sizes.extent_of(X)
        shape = (sizes.bucket(n_rows), width, sizes.bucket(n_others or 0))
        return Work(kind, shape, sizes.work_of(X, n_others), 8 * n_numbers)

    @staticmethod
    def of_prediction(X: object, n_vectors: int) -> "Work":
        return Work.of("prediction", X, n_vectors)

    @staticmethod
    def of_primal_fit(X: object, n_landmarks: int | None) -> "Work":
        n_rows, width, n_numbers = sizes.extent_of(X)
        cost = n_landmarks or (MEMORY_WAIT if n_numbers == n_rows * width else 1)
        # Its rows are not padded, so each number of them is compiled.
        return Work.of("primal", X, PASSES * cost)._replace(shape=(n_rows, width, cost))

    @staticmethod
    def of_fit(X: object, kernel: object) -> "Work":
        """With a linear kernel or a precomputed one, the time is some passes over X."""
        if isinstance(kernel, Linear) or (isinstance(kernel, str) and kernel == "linear"):
            return Work.of_primal_fit(X, None)
        return Work.of("fit", X, sizes.VALUE_COST if is_precomputed(kernel) else None)

    @staticmethod
    def of_tuning(X: object, kernel: object) -> "Work":
        """A descent on growing samples, and then a fit of all the rows."""
        n_rows, fit = max(sizes.extent_of(X)[0], 1), Work.of_fit(X, kernel)
        first, second = (
            min(size / n_rows, 1) ** 2 for size in (FIRST_SAMPLE, FIRST_SAMPLE * GROWTH)
        )
        # A step has a fit and a gradient for each split, which together cost a few fits.
        n_fits = 5 * (FIRST_STEPS * first + LATER_STEPS * second)
        return fit.times(1 + n_fits)._replace(kind="tuning")

    def as_search(self, n_fits: int) -> "Work":
        many = self.times(n_fits)
        return many._replace(kind="search") if self.kind == "fit" else many

    def times(self, factor: float) -> "Work":
        return self._replace(multiplications=factor * self.multiplications)

    @property
    def fits_the_card(self) -> bool:
        """A fit keeps up to five copies of its rows there. A prediction sends them in tiles."""
        has_room = 5 * self.n_bytes <= backends.current().memory / backends.MEMORY_SHARE
        return has_room or self.kind == "prediction"

    @property
    def seconds_saved(self) -> float:
        """By a card that has compiled this work."""
        on_cpu = self.multiplications / (CORE_RATE * threads.n_threads() ** CORE_SCALING)
        least = LEAST_SECONDS[self.kind]
        return on_cpu - (least + self.n_bytes / UPLOAD_RATE + self.multiplications / CARD_RATE)


# For each kind and shape of work, the seconds that a card would have saved so far.
_savings: collections.OrderedDict[Hashable, float] = collections.OrderedDict()
_noting = threading.Lock()


def default_for(work: Work) -> Device | None:
    """The CPU, if the choice is open and that should end sooner. None leaves it to JAX.

    Work moves to the card once the time that it would have saved there repays its compilation. So
    a large fit goes at once, and a middling one after it has come a few times.
    """
    if jax.default_device.value is not None or jax.default_backend() == "cpu":
        return None
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX was started without it
        return None
    if (saved := work.seconds_saved) <= 0 or not work.fits_the_card:
        return cpu
    with _noting:
        _savings[work[:2]] = total = _savings.pop(work[:2], 0) + saved
        if len(_savings) > REMEMBERED:
            _savings.popitem(last=False)
    return None if total >= COMPILING[work.kind] else cpu


def resolve(device: str | Device | Mesh) -> Device:
    """A `jax.Device` of this process, from "gpu", "gpu:1", a device or a mesh."""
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
    return f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"
