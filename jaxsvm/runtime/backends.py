"""What depends on the kind of device: the shapes of its kernel tiles, and its engines."""

import contextlib
import dataclasses
from typing import NamedTuple

import jax

from jaxsvm import native
from jaxsvm.native import gpu
from jaxsvm.runtime import engines
from jaxsvm.runtime.engines import Engine


class Backend(NamedTuple):
    """The defaults are a CPU's."""

    host: Engine  # for known values; XLA's own loops take a GPU a minute to compile
    xla: Engine  # for traced ones
    # One kernel tile: in a core's L2 cache, or large enough to fill a GPU.
    tile_rows: int = 4096
    tile_columns: int = 128
    # Wide rows come in shorter tiles, of about this many numbers.
    tile_numbers: int = 2**19
    # The tile of a large product that the host walks, where a core's cache does not set it.
    chunk_tile: tuple[int, int] | None = None
    # A CPU gains by skipping zeros, and its scatters add in the same order every time.
    is_cpu: bool = True

    def rows_per_tile(self, width: int) -> int:
        return min(max(self.tile_numbers // width, self.tile_rows // 8), self.tile_rows)


CPU = Backend(dataclasses.replace(engines.PLAIN, on_host=True), engines.PLAIN)
NATIVE = Backend(dataclasses.replace(engines.NATIVE, on_host=True), engines.NATIVE)
# Its tiles are enough to fill the card, and few enough that shrinking leaves some out.
GPU_LOOP = Backend(NATIVE.host, engines.GPU_LOOP, 16_384, 1024, 2**27, (4096, 1024), is_cpu=False)
GPU = GPU_LOOP._replace(xla=engines.GPU_KERNEL)

# `jit` keys its cache on this, as it does on the default device.
_imposed = jax.make_user_context(None)


def current() -> Backend:
    """That of JAX's default device."""
    if _imposed.value is not None:
        return _imposed.value
    cpu, device = NATIVE if native.is_available() else CPU, jax.default_device.value
    if getattr(device := device or jax.default_backend(), "platform", device) == "cpu":
        return cpu
    device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
    return (GPU if gpu.is_available(device) else GPU_LOOP)._replace(host=cpu.host)


def imposed() -> Backend | None:
    return _imposed.value


def impose(backend: Backend | None) -> contextlib.AbstractContextManager[object]:
    """Take the device for one of this kind, so that a CPU can test what a GPU runs."""
    return _imposed(backend)
