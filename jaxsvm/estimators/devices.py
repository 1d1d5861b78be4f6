"""Where an estimator computes: its `device` and `n_jobs` arguments."""

import contextlib
import copy
import functools
import math
import operator
from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self

import jax
import joblib
from jax.sharding import Mesh
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval

from jaxsvm import native
from jaxsvm.runtime import backends, process, threads

PLACEMENT = {
    "device": [None, str, jax.Device, Mesh],
    "n_jobs": [
        Interval(Integral, None, 0, closed="neither"),
        Interval(Integral, 0, None, closed="neither"),
        None,
    ],
}

# What a core does, in the units of `work_of`, in the 3 seconds that a GPU takes to compile. Two
# cores fit 50,000 rows of 20 features, which is 1e11, in about a second.
GPU_WORK = 1.5e11
# A kernel value's own cost, in features.
VALUE_COST = 20

# It follows a container's quota, which takes some file reads to find.
_cpu_quota = functools.cache(joblib.cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """As in joblib, −1 is every core and −2 all but one. None is joblib's own setting, or −1."""
    count = n_jobs or joblib.parallel.get_active_backend()[1] or -1
    return count if count > 0 else max(min(threads.usable_cores(), _cpu_quota()) + 1 + count, 1)


def work_of(X: Any, n_others: int | None = None) -> float:
    """Multiplications for the kernel between X's rows and so many others, or else themselves.

    X need not be valid yet.
    """
    shape = getattr(X, "shape", None) or [operator.length_hint(X)]
    n_rows, n_features = shape[0], math.prod(shape[1:])
    n_numbers = getattr(X, "nnz", n_rows * n_features)
    return float(n_numbers + VALUE_COST * n_rows) * (n_rows if n_others is None else n_others)


def _default_for(work: float) -> Any:
    """The CPU for a small problem, unless the caller has chosen a device. None leaves it to JAX."""
    is_open = jax.default_device.value is None and jax.default_backend() != "cpu"
    # The native solvers do not load if JAX was started without its CPU.
    return (
        resolve("cpu")
        if is_open and work < GPU_WORK * threads.n_threads() and native.load() is None
        else None
    )


def resolve(device: Any) -> Any:
    """A `jax.Device` of this process, from "gpu", "gpu:1", a device or a mesh; None stays None."""
    if isinstance(device, Mesh):
        return device.local_devices[0]
    if not isinstance(device, str):
        return device
    platform, _, number = device.lower().partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        found = ", ".join(repr(_name(device)) for device in jax.local_devices())
        raise ValueError(f"There is no device {device!r}; JAX offers {found}.") from error


def _name(device: Any) -> str:
    return f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"


class OnDevice(BaseEstimator):
    """JAX's devices can be neither copied nor pickled, and scikit-learn does both to arguments."""

    # For estimators that were pickled without these arguments.
    device: Any = None
    n_jobs: int | None = None

    @contextlib.contextmanager
    def _placed(self, work: float, keeps_threads: bool = False) -> Iterator[None]:
        process.enter()
        with threads.limit(None if keeps_threads else thread_count(self.n_jobs)):
            device = _default_for(work) if self.device is None else resolve(self.device)
            with (
                jax.default_device(device or jax.default_device.value),
                backends.impose(backends.imposed() or self._steered()),
            ):
                yield

    def _steered(self) -> backends.Backend | None:
        """On one GPU the host steers, since XLA's own loops take a minute to compile."""
        is_gpu = not backends.current().uses_numpy and self._mesh is None
        return backends.GPU_WITH_HOST if is_gpu and native.load() is None else None

    @property
    def _mesh(self) -> Mesh | None:
        return self.device if isinstance(self.device, Mesh) else None

    def __sklearn_clone__(self) -> Self:
        if not isinstance(self.device, jax.Device | Mesh):
            return super().__sklearn_clone__()
        return copy.copy(self).__sklearn_clone__().set_params(device=self.device)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if isinstance(self.device, jax.Device | Mesh):
            return state | {"device": _name(resolve(self.device))}
        return state
