"""The sizes of a solve's working sets and blocks, and the choice of code for its dense blocks.

An engine changes the speed of a solve, and never what is solved. `Settings` chooses one, and the QP
carries it. The numbers come from timings on a CPU and on an H100.
"""

import dataclasses
import math
from typing import Literal

import jax

from jaxsvm.runtime import sizes


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Engine:
    """One way to run the solvers. The defaults are for a CPU that has only the JAX solvers."""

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
    # Otherwise, the size of the working set is the second number of the first pair whose first
    # number is at least the number of variables.
    working_sets: tuple[tuple[float, int], ...] = ((3072, 256), (12_288, 512), (math.inf, 1024))
    # Up to so many multiplications, a working set's product takes every row, needed or not.
    whole_product: int = 0
    # The SMO steps between two tests of the loop's condition, each of which makes a GPU wait.
    steps_per_turn: int = 1
    # The fewest steps that SMO is allowed between two certificates, so that those cost little.
    least_steps: int = 500
    # The sizes that a Newton block may have. The last bounds the memory of any dense system.
    blocks: tuple[int, ...] = sizes.DENSE_BLOCKS
    # With these as a and b, a Newton block of m variables takes as long as a + b (m / 1000)³ steps
    # of SMO.
    block_cost: tuple[int, int] = (0, 160_000)
    # Under `vmap`, small problems are solved together, up to this many rows in all.
    batch_rows: int = 0

    def working_set(self, size: int, is_stored: bool) -> int:
        """Return how many of a problem's `size` variables SMO optimises together."""
        if is_stored and size <= self.whole_set:
            return size
        return min(size, next(members for most, members in self.working_sets if size <= most))

    def block_sizes(self, size: int) -> tuple[int, ...]:
        """Return the sizes of Newton block for `size` variables, up to all of them if they fit."""
        whole = min(size, self.blocks[-1])
        # A block that is close to the whole would save little.
        return (*(block for block in self.blocks if block < 0.75 * whole), whole)


# A CPU with the JAX solvers.
PLAIN = Engine()
# A CPU with the C++ solvers.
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
# A GPU on which SMO's steps are a loop of XLA's.
GPU_LOOP = Engine(
    stored_rows=4096,
    whole_set=8192,
    working_sets=((math.inf, 2048),),
    whole_product=2**34,
    steps_per_turn=16,
    # Each size takes seconds to compile, and a small block saves a GPU little.
    blocks=(384, 1024, 4096),
    block_cost=(1500, 1500),
    batch_rows=2**21,
)
# A GPU on which SMO's steps are the Pallas kernel of `native/gpu.py`.
GPU_KERNEL = dataclasses.replace(
    GPU_LOOP,
    smo_kernel="compiled",
    # The kernel keeps its vectors in registers, which hold no more.
    whole_set=4096,
    # With many rows the products outweigh the steps, and a larger set needs fewer products.
    working_sets=((65_536, 2048), (math.inf, 4096)),
    least_steps=5000,
    # This is two or three times one block's own cost, since the blocks of a search wait for one
    # another, and its SMO steps do not.
    block_cost=(40_000, 6500),
)
