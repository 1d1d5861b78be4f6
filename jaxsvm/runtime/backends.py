"""The settings that depend on the kind of device. They change speed, and never what is solved."""

import contextlib
import math
from typing import Any, Literal, NamedTuple

import jax

from jaxsvm import native
from jaxsvm.native import gpu
from jaxsvm.runtime import sizes


class Backend(NamedTuple):
    # One kernel tile: in a core's L2 cache, or large enough to fill a GPU.
    tile_rows: int
    tile_columns: int
    # Wide rows come in shorter tiles, of about this many numbers.
    tile_numbers: int
    # Up to this many rows, the Gram matrix is computed once and kept.
    stored_rows: int
    # Up to this many variables of a stored matrix, SMO needs no working set.
    whole_set: int
    # Otherwise the working set, as pairs of the most variables and the size for them.
    working_sets: tuple[tuple[float, int], ...]
    # SMO steps between two looks at the loop's condition, each of which makes a GPU wait.
    steps_per_turn: int
    # SMO's least allowance between two certificates, which should cost more than they do.
    least_steps: int
    # The sizes of a Newton block. The last bounds the memory of any dense system.
    blocks: tuple[int, ...]
    # A Newton block of m variables takes as long as a + b (m / 1000)³ SMO steps.
    block_cost: tuple[int, int]
    # Small problems are solved together in XLA, up to this many rows in all.
    batch_rows: int
    # So many of them take a Newton block at once, if the blocks fit in so many bytes.
    newton_batch: int
    newton_bytes: int
    # Whether work is saved by skipping zeros, or large dense products are faster.
    skips_zeros: bool
    # Whether a tile times two vectors is quicker than times one: up to 7 times, on JAX 0.12.
    pairs_vectors: bool
    # Whether a scatter adds in the same order every time.
    scatters_in_order: bool
    # Whether an eager fit does its bookkeeping in NumPy, which has nothing to compile.
    uses_numpy: bool
    # Whether dense blocks go to the C++ solvers.
    is_native: bool
    # Whether SMO's steps go to the Pallas kernel, which a CPU can only interpret.
    smo_kernel: Literal["compiled", "interpreted"] | None = None
    # The tile of a large product that the host steers, where a core's cache does not set it.
    chunk_tile: tuple[int, int] | None = None

    def rows_per_tile(self, width: int) -> int:
        return min(max(self.tile_numbers // width, self.tile_rows // 8), self.tile_rows)

    def working_set(self, size: int, is_stored: bool) -> int:
        """How many of `size` variables SMO optimises together."""
        if is_stored and size <= self.whole_set:
            return size
        return min(size, next(members for most, members in self.working_sets if size <= most))

    def ladder(self, size: int) -> tuple[int, ...]:
        """The block sizes for `size` variables; the last is the whole, if that fits."""
        whole = min(size, self.blocks[-1])
        # A rung close under the whole would save little.
        return (*(rung for rung in self.blocks if rung < 0.75 * whole), whole)


# A CPU with the JAX solvers, and then with the native ones.
CPU = Backend(
    tile_rows=4096,
    tile_columns=128,
    tile_numbers=2**19,
    stored_rows=1024,
    whole_set=1024,
    working_sets=((3072, 256), (12_288, 512), (math.inf, 1024)),
    steps_per_turn=1,
    least_steps=500,
    blocks=sizes.DENSE_BLOCKS,
    block_cost=(0, 160_000),
    batch_rows=0,
    newton_batch=1,
    newton_bytes=0,
    skips_zeros=True,
    pairs_vectors=True,
    scatters_in_order=True,
    uses_numpy=True,
    is_native=False,
)
NATIVE = CPU._replace(
    stored_rows=2048,
    whole_set=8192,
    working_sets=((math.inf, 2048),),
    least_steps=3000,
    # C++ compiles nothing for a size, so its blocks can fit closely.
    blocks=(96, 128, 160, 200, 256, 320, 400, 512, 640, 800, 1024, 1280, 1600, 2048, 2900, 4096),
    block_cost=(3000, 1_000_000),
    is_native=True,
)
# A GPU with the JAX loop, and then with the kernel.
GPU_LOOP = Backend(
    # Enough to fill the card, and few enough that shrinking leaves tiles out.
    tile_rows=16_384,
    tile_columns=1024,
    tile_numbers=2**27,
    stored_rows=4096,
    whole_set=8192,
    working_sets=((math.inf, 2048),),
    steps_per_turn=16,
    least_steps=500,
    # Few, since each takes seconds to compile and a small one saves a GPU little.
    blocks=(384, 1024, 4096),
    block_cost=(1500, 1500),
    batch_rows=2**21,
    newton_batch=32,
    newton_bytes=2**29,
    skips_zeros=False,
    pairs_vectors=False,
    scatters_in_order=False,
    uses_numpy=False,
    is_native=False,
)
GPU = GPU_LOOP._replace(
    # The kernel keeps its vectors in registers. On an H100 a step takes 2 to 5 microseconds.
    whole_set=4096,
    steps_per_turn=1,
    least_steps=5000,
    block_cost=(40_000, 40_000),
    smo_kernel="compiled",
)
# A GPU that only computes kernel values, while the host steers and solves the blocks.
GPU_WITH_HOST = NATIVE._replace(
    tile_rows=GPU.tile_rows,
    skips_zeros=False,
    pairs_vectors=False,
    scatters_in_order=False,
    chunk_tile=(4096, 1024),
)

# `jit` keys its cache on this, as it does on the default device.
_imposed = jax.make_user_context(None)


def current() -> Backend:
    """The settings for JAX's default device."""
    if _imposed.value is not None:
        return _imposed.value
    device = jax.default_device.value or jax.default_backend()
    if getattr(device, "platform", device) == "cpu":
        return NATIVE if native.is_available() else CPU
    device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
    return GPU if gpu.is_available(device) else GPU_LOOP


def imposed() -> Backend | None:
    return _imposed.value


def impose(backend: Backend | None) -> contextlib.AbstractContextManager[Any]:
    """Use these settings whatever the device, so that a CPU can test a GPU's."""
    return _imposed(backend)
