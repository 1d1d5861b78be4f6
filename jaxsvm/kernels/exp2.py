"""The power 2ᵗ for t ≤ 0, which is the costliest step in an RBF tile of narrow rows.

XLA's `exp` must also handle overflow, and it divides, so a tile takes half as long again with it.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy.polynomial import Chebyshev, Polynomial

from jaxsvm.runtime.arrays import Array

# For floats of so many bits, a polynomial of this degree errs by one in the last place.
DEGREES = {32: 6, 64: 11}


@functools.cache
def _coefficients(degree: int) -> list[float]:
    """Return a polynomial for 2ᶠ on [−½, ½], highest power first. It is exactly 1 at 0."""

    def beyond_the_tangent(f: np.ndarray) -> Any:
        # This is (2ᶠ − 1 − f ln 2) / f², as a series since the quotient would lose digits.
        return sum(math.log(2) ** k / math.factorial(k) * f ** (k - 2) for k in range(20, 1, -1))

    fit = Chebyshev.interpolate(beyond_the_tangent, degree - 2, domain=(-0.5, 0.5))
    return [*fit.convert(kind=Polynomial).coef[::-1].tolist(), math.log(2), 1.0]


def exp2(t: Array) -> Array:
    """Return 2ᵗ. A t above 0 is taken for rounding, and gives 1. A NumPy array is overwritten."""
    if type(t) is not np.ndarray:
        return _in_jax(t)
    # NumPy is many times slower where a result underflows, so the least values become 0 this way.
    lowest = 8 - np.finfo(t.dtype).maxexp
    np.exp2(t.clip(lowest, 0, out=t), out=t)
    t -= 2.0**lowest
    return t


@jax.custom_jvp
def _in_jax(t: ArrayLike) -> Array:
    """Compute 2ᵗ as 2ⁿ · 2ᶠ, where n is the nearest whole number and f is the rest."""
    t = jnp.asarray(t)
    info = jnp.finfo(t.dtype)
    bias = info.maxexp - 1
    t = jnp.clip(t, -bias, 0)
    whole = lax.round(t, lax.RoundingMethod.TO_NEAREST_EVEN)
    highest, *others = _coefficients(DEGREES[info.bits])
    rest, fraction = t - whole, jnp.asarray(highest, t.dtype)
    for coefficient in others:
        fraction = fraction * rest + coefficient
    # Adding 2^nmant leaves a whole number in the last bits, from where it moves to the exponent.
    bits = lax.bitcast_convert_type(whole + (bias + 2.0**info.nmant), f"int{info.bits}")
    return fraction * lax.bitcast_convert_type(bits << info.nmant, t.dtype)


@_in_jax.defjvp
def _in_jax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = _in_jax(*primals)
    return value, value * (math.log(2) * tangents[0])
