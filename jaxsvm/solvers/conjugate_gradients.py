"""Preconditioned conjugate gradients.

JAX's own `cg` does not run in NumPy, and cannot be compiled in float64 inside a float32 program.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.control import while_loop


class _State(NamedTuple):
    point: Array
    residual: Array
    direction: Array
    size: Array  # the residual's squared norm under the preconditioner
    n_steps: Array


def conjugate_gradients(
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    right: Array,
    reduction: float,
    max_steps: int,
    in_plain_norm: bool = False,
) -> tuple[Array, Array]:
    """The x with `times(x)` = `right`, and the steps that it took.

    It ends once the residual has fallen by `reduction`, by default in the preconditioner's norm.
    """

    def error(state: _State) -> Array:
        return _inner(state.residual, state.residual) if in_plain_norm else state.size

    def step(state: _State) -> _State:
        image = times(state.direction)
        length = state.size / _inner(state.direction, image)
        point, residual = state.point + length * state.direction, state.residual - length * image
        size = _inner(residual, preconditioned := precondition(residual))
        direction = preconditioned + (size / state.size) * state.direction
        return _State(point, residual, direction, size, state.n_steps + 1)

    xp, direction = namespace(right), precondition(right)
    start = _State(xp.zeros_like(right), right, direction, _inner(right, direction), xp.int32(0))
    enough = reduction**2 * error(start)
    end = while_loop(lambda state: (error(state) > enough) & (state.n_steps < max_steps), step, start)
    return end.point, end.n_steps


def _inner(a: Array, b: Array) -> Array:
    return namespace(a).einsum("i,i->", a.ravel(), b.ravel())
