"""What depends on the kind of device: the shapes of its kernel tiles, and its engines.

Throughout the package, a *card* is a GPU, and the *host* is the CPU on which Python runs.
"""

import contextlib
import dataclasses
import functools
from typing import Any, NamedTuple

import jax

from jaxsvm import native
from jaxsvm.native import gpu
from jaxsvm.runtime import engines
from jaxsvm.runtime.engines import Engine


class Backend(NamedTuple):
    """The settings for one kind of device. The defaults are those of a CPU."""

    host: Engine  # for known values whose kernel matrix is on the host
    xla: Engine  # for traced ones, and for those on a card
    # A kernel tile fits in a core's L2 cache, or else is large enough to fill a GPU.
    tile_rows: int = 4096
    tile_columns: int = 128
    # Wide rows come in shorter tiles, of about this many numbers.
    tile_numbers: int = 2**19
    # The bytes of kernel values that a card may keep, unless `cache_size` is lowered.
    memory: int = 0
    # A CPU gains by skipping zeros, and its scatters add in the same order every time.
    is_cpu: bool = True

    def rows_per_tile(self, width: int) -> int:
        """Return the height of a kernel tile, for rows of `width` numbers."""
        return min(max(self.tile_numbers // width, self.tile_rows // 8), self.tile_rows)


# The engine of a host that has the native solvers, and whose kernel values come from a card.
BESIDE_CARD = dataclasses.replace(engines.NATIVE, on_host=True)
# A CPU without the native solvers.
CPU = Backend(dataclasses.replace(engines.PLAIN, on_host=True), engines.PLAIN)
# A CPU with them. It stores a larger matrix than one that would have to come from a card.
NATIVE = Backend(dataclasses.replace(BESIDE_CARD, stored_rows=4096), engines.NATIVE)
# A GPU without the SMO kernel, and one with it. A tile is large enough to fill the card, and small
# enough that shrinking leaves some tiles out.
GPU_LOOP = Backend(BESIDE_CARD, engines.GPU_LOOP, 32_768, 1024, 2**24, memory=2**32, is_cpu=False)
GPU = GPU_LOOP._replace(xla=engines.GPU_KERNEL)
# Stored matrices take this share of what JAX may use of a card. Computing them takes as much again.
MEMORY_SHARE = 0.25

# `jit` keys its cache on this, as it does on the default device.
_imposed = jax.make_user_context(None)


def current() -> Backend:
    """Return the backend of JAX's default device, unless another has been imposed."""
    if _imposed.value is not None:
        return _imposed.value
    cpu, device = (NATIVE if native.is_available() else CPU), default_device()
    if device.platform == "cpu":
        return cpu
    card = GPU if gpu.is_wanted(device) else GPU_LOOP
    return card._replace(host=card.host if cpu is NATIVE else cpu.host, memory=_memory_of(device))


def default_device() -> Any:
    """Return JAX's default device, which its setting may name as a platform, or leave unset."""
    device = jax.default_device.value
    return jax.local_devices(backend=device)[0] if isinstance(device, str | None) else device


@functools.cache
def _memory_of(device: Any) -> int:
    """Return the bytes of kernel values that this card may keep."""
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return int(MEMORY_SHARE * limit) if limit else GPU.memory


def imposed() -> Backend | None:
    """Return the backend that `impose` has set on this thread, if any."""
    return _imposed.value


def impose(backend: Backend | None) -> contextlib.AbstractContextManager[object]:
    """Treat the device as one of this kind, so that a CPU can test the code that a GPU runs."""
    return _imposed(backend)
