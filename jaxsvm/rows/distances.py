"""L1 and squared L2 distances by direct differences, which no far row can spoil.

XLA is several times too slow at these, so on a CPU dense rows go to `native/distances.cc`.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jaxsvm import native
from jaxsvm.rows.matrix import Matrix, dense, take
from jaxsvm.rows.points import capped, like_sparse
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.rows.sparse_tiles import pair_sums
from jaxsvm.runtime import backends
from jaxsvm.runtime.arrays import Array, namespace

Term = Callable[[Array], Array]

# The differences in this many features are added in one pass over the result.
UNROLL = 8


@jax.custom_jvp
def _square(difference: Array) -> Array:
    """Return the square, with a derivative that stays finite where the square overflows."""
    return difference * difference


@jax.custom_jvp
def _absolute(difference: Array) -> Array:
    """Return the absolute value, with the symmetric derivative 0 where two rows share a value."""
    return jnp.abs(difference)


_square.defjvps(lambda change, _, difference: 2 * capped(difference, 0.5) * change)
_absolute.defjvps(lambda change, _, difference: jnp.sign(difference) * change)
# The term of one feature in a distance, by its power.
TERMS: dict[int, Term] = {1: _absolute, 2: _square}


def pairwise_distances(X: Matrix, Z: Matrix, scale: ArrayLike, power: int) -> Array:
    """Return the matrix of Σₖ |(xₖ − zₖ) · scaleₖ|^power, with no rows × rows × features array.

    The power is 1 or 2. The scale is one number, or for dense rows one for each feature.
    """
    if type(X) is np.ndarray and namespace(Z, scale) is np and backends.current().host.is_native:
        sums = np.asarray(native.distances(X, dense(Z), np.full(X.shape[1], scale, X.dtype), power))
        return sums.clip(0, float(np.finfo(X.dtype).max) ** 0.5, out=sums)
    # The distances are linear in scale^power. So the differences take the scale as a constant, and
    # its derivative goes through a factor whose value is 1, which is far cheaper.
    scale = jnp.asarray(scale)
    fixed, term = lax.stop_gradient(scale), TERMS[power]
    factor = term(1 + (scale - fixed) / jnp.where(fixed > 0, fixed, 1))
    if isinstance(X, SparseRows):
        total = _sparse_distances(X, like_sparse(Z), lambda difference: term(difference * fixed))
    else:
        factors = factor.astype(X.dtype) if scale.ndim else jnp.ones(X.shape[1], X.dtype)
        scales = jnp.broadcast_to(fixed, X.shape[1:]).astype(X.dtype)
        weighted = _in_native if backends.current().xla.is_native else _in_jax
        total = weighted(power, jnp.asarray(X), jnp.asarray(dense(Z)), scales, factors)
    return capped(total, 0.5) if scale.ndim else capped(total, 0.5) * factor


def _in_jax(power: int, X: Array, Z: Array, scale: Array, factors: Array) -> Array:
    """Return the matrix of Σₖ factorsₖ |(xₖ − zₖ) · scaleₖ|^power, a feature at a time."""

    @jax.checkpoint
    def add_feature(total: Array, feature: tuple[Array, ...]) -> tuple[Array, None]:
        x, z, scale, factor = feature
        return total + factor * capped(TERMS[power]((x[:, None] - z[None, :]) * scale), 0.5), None

    zeros = jnp.zeros((len(X), len(Z)), X.dtype)
    return lax.scan(add_feature, zeros, (X.T, Z.T, scale, factors), unroll=UNROLL)[0]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _in_native(power: int, X: Array, Z: Array, scale: Array, factors: Array) -> Array:
    """Compute `_in_jax` in C++, for `factors` that are all 1 and only carry a derivative."""

    def in_native(X: Array, Z: Array, scale: Array, _: Array) -> Array:
        return native.distances(X, Z, scale, power)

    return native.on_cpu(in_native, partial(_in_jax, power), X, Z, scale, factors)


@partial(_in_native.defjvp, symbolic_zeros=True)
def _in_native_jvp(power: int, primals: tuple[Array, ...], tangents: Any) -> tuple[Array, Array]:
    """Differentiate `_in_native`. Tuning needs the gradient in the factors, so that is in C++."""
    (X, Z, scale, factors), (of_X, of_Z, _, of_factors) = primals, tangents
    in_jax, value = partial(_in_jax, power), _in_native(power, *primals)

    def shares_in_jax(X: Array, Z: Array, scale: Array, weights: Array) -> Array:
        _, pull_back = jax.vjp(partial(in_jax, X, Z, scale), jnp.ones_like(scale))
        return pull_back(weights)[0]

    changes = []
    if not isinstance(of_factors, SymbolicZero):
        shares = partial(native.on_cpu, partial(native.feature_shares, power=power), shares_in_jax)
        changes.append(native.on_cpu(in_jax, in_jax, X, Z, scale, of_factors, transposed=shares))
    if not isinstance(of_X, SymbolicZero):
        changes.append(jax.jvp(lambda X: in_jax(X, Z, scale, factors), (X,), (of_X,))[1])
    if not isinstance(of_Z, SymbolicZero):
        changes.append(jax.jvp(lambda Z: in_jax(X, Z, scale, factors), (Z,), (of_Z,))[1])
    return value, reduce(operator.add, changes) if changes else jnp.zeros_like(value)


def _sparse_distances(X: SparseRows, Z: SparseRows, term: Term) -> Array:
    """Add the terms of the columns in which x is not zero, and of those in which only z is not."""

    def where_x_is_zero(rows: Array) -> Array:
        return pair_sums(Z, take(X, rows), lambda z, x: jnp.where(x == 0, term(z), 0)).T

    # As many rows are made dense at once as a CPU's tile has columns.
    n_rows, step = X.shape[0], min(X.shape[0], backends.CPU.tile_columns)
    tiles = np.resize(np.arange(n_rows, dtype=np.int32), (math.ceil(n_rows / step), step))
    rest = lax.collapse(lax.map(where_x_is_zero, tiles), 0, 2)[:n_rows]
    return pair_sums(X, Z, lambda x, z: jnp.where(x == 0, 0, term(x - z))) + rest
