"""Float64 inside a float32 program, under each of JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.sparse.linalg import cg
from numpy.testing import assert_allclose

from jaxsvm.runtime.control import in_float64

POINTS = np.float32([1, 2, 3])
TINY = np.array([1e-60, 2e-60])  # which float32 cannot hold


def lost_in_float32(point):
    """It is 3 · point. JAX traces parts of `cg`, `einsum` and `ldexp` only as it lowers them."""
    solved, _ = cg(lambda vector: vector / 2, point * TINY)
    return ((1 + jnp.ldexp(jnp.einsum("i->", solved), -1) * 1e50) - 1) * 1e10


def as_argument(point):
    return in_float64(lost_in_float32, point)


def as_closure(point):
    return in_float64(lambda one: lost_in_float32(one * point), np.float32(1))


def each(function):
    return lambda points: jnp.stack([function(point) for point in points])


def exported(function):
    return jax.export.export(jax.jit(jax.vmap(function)))(POINTS).call


def beside_a_derivative(function):
    return each(jax.grad(lambda point: point * function(jax.lax.stop_gradient(point))))


TRANSFORMS = {
    "eager": each,
    "jit": lambda function: each(jax.jit(function)),
    "vmap": jax.vmap,
    "vmap of jit": lambda function: jax.vmap(jax.jit(function)),
    "scan": lambda function: lambda points: jax.lax.map(function, points),
    "grad of jit": lambda function: beside_a_derivative(jax.jit(function)),
    "export": exported,
}


@pytest.mark.parametrize("function", [as_argument, as_closure])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_keeps_what_float32_would_lose(name, function):
    found = TRANSFORMS[name](function)(POINTS)
    assert found.dtype == np.float32
    assert_allclose(found, 3 * POINTS, rtol=1e-5)
    assert not jax.config.jax_enable_x64


def test_a_callback_inside_it_runs():
    seen = []
    jax.jit(lambda point: in_float64(lambda x: jax.debug.callback(seen.append, x), point))(2.0)
    jax.effects_barrier()
    assert seen == [2]
