"""Solves on a dense block: which code runs them, and how a part of the QP becomes a block."""

import functools
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxsvm import native
from jaxsvm.problem.batches import GramBatch
from jaxsvm.problem.gram import StoredGram
from jaxsvm.problem.qp import QP, Block
from jaxsvm.problem.scan_tiles import Subset
from jaxsvm.runtime import backends
from jaxsvm.runtime.control import compiled, in_numpy, put

# From a block, a target for its violation, a budget of steps and whether to shrink, to the new β
# and the steps taken.
BlockSolver = Callable[[Block, Array, Array, Array], tuple[Array, Array]]


def native_on_cpu(method: str) -> Callable[[BlockSolver], BlockSolver]:
    """A solver that is written in JAX, with the C++ `method` in its place on a CPU."""

    def decorate(in_jax: BlockSolver) -> BlockSolver:
        in_native = functools.partial(native.solve, method)

        @compiled()
        @functools.wraps(in_jax)
        def solve_one(*arguments: Any) -> Any:
            if backends.current().is_native:
                return native.on_cpu(in_native, in_jax, *arguments)
            return in_jax(*arguments)

        def solve(block: Block, *limits: Array) -> Any:
            if isinstance(block.gram, GramBatch):
                return block.gram.solve(method, block, *limits)
            is_direct = in_numpy() and backends.current().is_native
            return (in_native if is_direct else solve_one)(block, *limits)

        return solve

    return decorate


def _is_read_in_place(qp: QP) -> bool:
    return backends.current().is_native and isinstance(qp.gram, StoredGram | GramBatch)


def capacities(qp: QP) -> tuple[int, ...]:
    """The shapes in which blocks are compiled.

    C++ skips pinned variables, so it needs a shape only for the kernel's tile, if there is one.
    """
    ladder = backends.current().ladder(qp.size)
    if isinstance(qp.gram, GramBatch):
        return (qp.size,)
    if _is_read_in_place(qp):
        return ladder[-1:]
    if in_numpy() and backends.current().is_native:  # where no shape is compiled
        return ladder
    return (
        backends.CPU.ladder(ladder[-1])[::-2][:3][::-1] if backends.current().is_native else ladder
    )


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
