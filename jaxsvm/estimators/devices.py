"""Where an estimator computes: its `device` and `n_jobs` arguments."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self

import jax
import joblib
from jax.sharding import Mesh
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval

from jaxsvm.runtime import process, threads

PLACEMENT = {
    "device": [None, str, jax.Device, Mesh],
    "n_jobs": [
        Interval(Integral, None, 0, closed="neither"),
        Interval(Integral, 0, None, closed="neither"),
        None,
    ],
}

# It follows a container's quota, which takes some file reads to find.
_cpu_quota = functools.cache(joblib.cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """As in joblib, −1 is every core and −2 all but one. None is joblib's own setting, or −1."""
    count = n_jobs or joblib.parallel.get_active_backend()[1] or -1
    return count if count > 0 else max(min(threads.usable_cores(), _cpu_quota()) + 1 + count, 1)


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
    def _placed(self, keeps_threads: bool = False) -> Iterator[None]:
        process.enter()
        device = resolve(self.device)
        on_device = contextlib.nullcontext() if device is None else jax.default_device(device)
        with on_device, threads.limit(None if keeps_threads else thread_count(self.n_jobs)):
            yield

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
