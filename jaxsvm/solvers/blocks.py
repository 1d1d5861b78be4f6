"""Solves on a dense block: which code runs them, and how a part of the QP becomes a block."""

import functools
from collections.abc import Callable

from jaxsvm import native
from jaxsvm.gram.batches import GramBatch
from jaxsvm.gram.matrices import StoredGram
from jaxsvm.gram.scan_tiles import Subset
from jaxsvm.problem.qp import QP, Block
from jaxsvm.runtime.arrays import Array, in_numpy, put
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.engines import PLAIN

# From a block, a target for its violation, a budget of steps and whether to shrink, to the new β
# and the steps taken.
BlockSolver = Callable[[Block, Array, Array, Array], tuple[Array, Array]]


def native_on_cpu(method: str) -> Callable[[BlockSolver], BlockSolver]:
    """A solver that is written in JAX, with the C++ `method` in its place on a CPU."""

    def in_native(block: Block, *limits: Array) -> tuple[Array, Array]:
        lower, upper, groups, _ = block.constraints
        vectors = (block.ridge, lower, upper, block.beta, block.residual, groups[0])
        if isinstance(block.gram, GramBatch):
            return block.gram.solve(method, block.constraints.movable, vectors, limits)
        return native.solve(method, native.KernelLayout(block.gram.matrix), *vectors, *limits)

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


def _is_read_in_place(qp: QP) -> bool:
    return qp.engine.is_native and isinstance(qp.gram, StoredGram | GramBatch)


def capacities(qp: QP) -> tuple[int, ...]:
    """The shapes in which blocks are compiled.

    C++ skips pinned variables, so it needs a shape only for the kernel's tile, if there is one.
    """
    sizes = qp.engine.block_sizes(qp.size)
    if isinstance(qp.gram, GramBatch):
        return (qp.size,)
    if _is_read_in_place(qp):
        return sizes[-1:]
    if qp.engine.is_native and not qp.engine.on_host:
        return PLAIN.block_sizes(sizes[-1])[::-2][:3][::-1]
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
    """`solver` on a mask of at most `capacity` variables, with the others left at β."""
    if _is_read_in_place(qp):
        part = qp._replace(constraints=qp.constraints.pinned(chosen, beta))
        return solver(part.whole_block(beta, residual), *limits)
    members = Subset.where(chosen)
    indices = members.indices[:capacity]
    solved, steps = solver(qp.block(indices, members.valid[:capacity], beta, residual), *limits)
    return put(beta, indices, solved), steps
