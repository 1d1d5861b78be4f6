"""Preconditioned conjugate gradients, for NumPy's arrays and JAX's.

JAX's own `cg` does not run in NumPy, and cannot be compiled in float64 inside a float32 program.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxsvm.runtime.arrays import Array, namespace
from jaxsvm.runtime.control import while_loop

LinearMap = Callable[[Array], Array]


class _Iterate(NamedTuple):
    point: Array
    residual: Array
    direction: Array
    size: Array  # The residual's squared norm under the preconditioner.
    n_steps: Array


def conjugate_gradients(
    times: LinearMap, precondition: LinearMap, right: Array, reduction: float, max_steps: int
) -> tuple[Array, Array]:
    """Return the x with `times(x)` = `right`, and the number of steps that it took.

    The iteration ends once the residual has fallen by the factor `reduction`, in the
    preconditioner's norm. Each direction is made conjugate to the last one explicitly (the flexible
    form of the method), so `precondition` may itself be an inexact solve.
    """

    def step(state: _Iterate) -> _Iterate:
        image = times(state.direction)
        curvature = _inner(state.direction, image)
        length = state.size / curvature
        point, residual = state.point + length * state.direction, state.residual - length * image
        descent = precondition(residual)
        direction = descent - (_inner(descent, image) / curvature) * state.direction
        return _Iterate(point, residual, direction, _inner(residual, descent), state.n_steps + 1)

    def is_unfinished(state: _Iterate) -> Array:
        return (state.size > enough) & (state.n_steps < max_steps)

    xp, direction = namespace(right), precondition(right)
    start = _Iterate(xp.zeros_like(right), right, direction, _inner(right, direction), xp.int32(0))
    enough = reduction**2 * start.size
    end = while_loop(is_unfinished, step, start)
    return end.point, end.n_steps


def _inner(a: Array, b: Array) -> Array:
    return namespace(a).einsum("i,i->", a.ravel(), b.ravel())
