"""How a QP is solved: the sizes of its parts, and which code takes its dense blocks.

An engine changes speed, and never what is solved. `Settings` chooses one, and the QP carries it.
"""

import dataclasses
import math
from typing import Literal

import jax

from jaxsvm.runtime import sizes


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Engine:
    """The defaults are for a CPU with the JAX solvers."""

    # Whether the host runs the loops, in NumPy. Shapes may then depend on values.
    on_host: bool = False
    # Whether dense blocks go to the C++ solvers.
    is_native: bool = False
    # Whether SMO's steps go to the Pallas kernel, which a CPU can only interpret.
    smo_kernel: Literal["compiled", "interpreted"] | None = None
    # Up to this many rows, the Gram matrix is computed once and kept.
    stored_rows: int = 1024
    # Up to this many variables of a stored matrix, SMO needs no working set.
    whole_set: int = 1024
    # Otherwise the working set, as pairs of the most variables and the size for them.
    working_sets: tuple[tuple[float, int], ...] = ((3072, 256), (12_288, 512), (math.inf, 1024))
    # Up to so many multiplications, a working set's product takes every row, needed or not.
    whole_product: int = 0
    # SMO steps between two looks at the loop's condition, each of which makes a GPU wait.
    steps_per_turn: int = 1
    # SMO's least allowance between two certificates, which should cost more than they do.
    least_steps: int = 500
    # The sizes of a Newton block. The last bounds the memory of any dense system.
    blocks: tuple[int, ...] = sizes.DENSE_BLOCKS
    # A Newton block of m variables takes as long as a + b (m / 1000)³ SMO steps.
    block_cost: tuple[int, int] = (0, 160_000)
    # Under `vmap`, small problems are solved together, up to this many rows in all.
    batch_rows: int = 0

    def working_set(self, size: int, is_stored: bool) -> int:
        """How many of `size` variables SMO optimises together."""
        if is_stored and size <= self.whole_set:
            return size
        return min(size, next(members for most, members in self.working_sets if size <= most))

    def block_sizes(self, size: int) -> tuple[int, ...]:
        """For `size` variables; the last is the whole, if that fits."""
        whole = min(size, self.blocks[-1])
        # A block close under the whole would save little.
        return (*(block for block in self.blocks if block < 0.75 * whole), whole)


PLAIN = Engine()
NATIVE = Engine(
    is_native=True,
    stored_rows=2048,
    whole_set=8192,
    working_sets=((math.inf, 2048),),
    least_steps=3000,
    # C++ compiles nothing for a size, so its blocks can fit closely.
    blocks=(96, 128, 160, 200, 256, 320, 400, 512, 640, 800, 1024, 1280, 1600, 2048, 2900, 4096),
    block_cost=(3000, 1_000_000),
)
GPU_LOOP = Engine(
    stored_rows=4096,
    whole_set=8192,
    working_sets=((math.inf, 2048),),
    whole_product=2**34,
    steps_per_turn=16,
    # Few, since each takes seconds to compile and a small one saves a GPU little.
    blocks=(384, 1024, 4096),
    block_cost=(1500, 1500),
    batch_rows=2**21,
)
GPU_KERNEL = dataclasses.replace(
    GPU_LOOP,
    smo_kernel="compiled",
    # The kernel keeps its vectors in registers. On an H100 a step takes 1 to 4 microseconds.
    whole_set=4096,
    # With many rows the products outweigh the steps, and a larger set needs fewer of them.
    working_sets=((65_536, 2048), (math.inf, 4096)),
    least_steps=5000,
    # Two or three times one block's own cost, since a search's blocks wait for one another and its
    # SMO steps do not.
    block_cost=(40_000, 6500),
)
