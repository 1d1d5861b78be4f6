"""Where an estimator computes: its `device` argument."""

import contextlib
import copy
from typing import Any, Self

import jax
from jax.sharding import Mesh
from sklearn.base import BaseEstimator

DEVICE = [None, str, jax.Device, Mesh]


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

    device: Any = None  # also for estimators that were pickled without the argument

    def _placed(self) -> contextlib.AbstractContextManager[Any]:
        device = resolve(self.device)
        return contextlib.nullcontext() if device is None else jax.default_device(device)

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
