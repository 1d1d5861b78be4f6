"""Solves on a dense block of the QP: which code runs them, and how some variables become a block.

A block solver is a function `(block, target, max_steps, shrinking)`. It brings the block's
violation under the target, and returns the new β with the number of steps that it took.
"""

import functools
from collections.abc import Callable

from jaxsvm import native
from jaxsvm.problem.qp import QP, Block
from jaxsvm.runtime.arrays import Array, in_numpy, put
from jaxsvm.runtime.compiling import compiled
from jaxsvm.solvers import violators

BlockSolver = Callable[[Block, Array, Array, Array], tuple[Array, Array]]

# The sizes, below the largest, of the kernel tile that XLA computes for a native block. Each one
# costs a compilation.
TILE_CAPACITIES = (512, 1280)


def native_on_cpu(method: str) -> Callable[[BlockSolver], BlockSolver]:
    """Decorate a block solver that is written in JAX, so that a CPU runs the C++ `method`."""

    def in_native(block: Block, *limits: Array) -> tuple[Array, Array]:
        lower, upper, groups, _ = block.constraints
        vectors = (block.ridge, lower, upper, block.beta, block.residual, groups[0])
        return block.gram.solve(method, block.constraints.movable, vectors, limits)

    def decorate(in_jax: BlockSolver) -> BlockSolver:
        @compiled()
        @functools.wraps(in_jax)
        def in_xla(block: Block, *limits: Array) -> tuple[Array, Array]:
            if block.engine.is_native:
                return native.on_cpu(in_native, in_jax, block, *limits)
            return in_jax(block, *limits)

        def solve(block: Block, *limits: Array) -> tuple[Array, Array]:
            if not block.engine.on_host:
                return in_xla(block, *limits)
            if block.engine.is_native:
                return in_native(block, *limits)
            return in_numpy(in_xla(block, *limits))

        return solve

    return decorate


def capacities(qp: QP) -> tuple[int, ...]:
    """Return the sizes of the arrays that this problem's blocks may be held in, smallest first.

    The JAX solvers are compiled for each size of block. The native ones skip pinned variables, so
    they need one size for a stored matrix, and only a few if XLA must compute the block's tile.
    """
    sizes = qp.engine.block_sizes(qp.size)
    if qp.is_batch:
        return (qp.size,)
    if qp.engine.is_native and qp.gram.is_stored:
        return sizes[-1:]
    if qp.engine.is_native and not qp.engine.on_host:
        return (*(size for size in TILE_CAPACITIES if size in sizes[:-1]), sizes[-1])
    return sizes


def solve_part(
    solver: BlockSolver,
    qp: QP,
    chosen: Array,
    capacity: int,
    beta: Array,
    residual: Array,
    *limits: Array,
) -> tuple[Array, Array]:
    """Run `solver` on a mask of at most `capacity` variables, with the others held at β."""
    if qp.engine.is_native and qp.gram.is_stored:  # C++ reads the matrix in place
        part = qp._replace(constraints=qp.constraints.pinned(chosen, beta))
        return solver(part.whole_block(beta, residual), *limits)
    indices = violators.every(chosen, capacity)
    solved, steps = solver(qp.block(indices, beta, residual), *limits)
    return put(beta, indices, solved), steps
