"""L1 and squared L2 distances by direct differences, which no far row can spoil.

XLA is several times too slow at these, so on a CPU dense rows go to `native/distances.cc`.
"""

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
from jaxsvm.runtime import backends
from jaxsvm.runtime.arrays import Array, namespace

Term = Callable[[Array], Array]

# Sparse rows that are made dense at once.
TABLE_ROWS = 128
# Features whose differences are added in one pass over the result.
UNROLL = 8


@jax.custom_jvp
def squared_size(difference: Array) -> Array:
    """A square whose derivative is finite."""
    return difference * difference


@jax.custom_jvp
def size(difference: Array) -> Array:
    """Unlike `abs`, this has the symmetric derivative 0 where two rows share a value."""
    return jnp.abs(difference)


squared_size.defjvps(lambda change, _, difference: 2 * capped(difference, 0.5) * change)
size.defjvps(lambda change, _, difference: jnp.sign(difference) * change)
TERMS: dict[int, Term] = {1: size, 2: squared_size}


def pairwise_distances(X: Matrix, Z: Matrix, scale: ArrayLike, power: int) -> Array:
    """Σₖ |(xₖ − zₖ) · scaleₖ|^power, with no rows × rows × features array.

    The power is 1 or 2. Dense rows may have a scale for each feature.
    """
    if type(X) is np.ndarray and namespace(Z, scale) is np and backends.current().host.is_native:
        sums = np.asarray(native.distances(X, dense(Z), np.full(X.shape[1], scale, X.dtype), power))
        return sums.clip(0, float(np.finfo(X.dtype).max) ** 0.5, out=sums)
    scale = jnp.asarray(scale)
    # A factor of 1 carries the scale's derivative. The distances are linear in its power.
    fixed, term = lax.stop_gradient(scale), TERMS[power]
    factor = term(1 + (scale - fixed) / jnp.where(fixed > 0, fixed, 1))
    if isinstance(X, SparseRows):
        total = _sparse_distances(X, like_sparse(Z), lambda difference: term(difference * fixed))
    else:
        factors = factor if scale.ndim else jnp.ones(X.shape[1], X.dtype)
        scales = jnp.broadcast_to(fixed, X.shape[1:]).astype(X.dtype)
        weighted = _in_native if backends.current().xla.is_native else _in_jax
        total = weighted(
            power, jnp.asarray(X), jnp.asarray(dense(Z)), scales, factors.astype(X.dtype)
        )
    return capped(total, 0.5) if scale.ndim else capped(total, 0.5) * factor


def _in_jax(power: int, X: Array, Z: Array, scale: Array, factors: Array) -> Array:
    @jax.checkpoint
    def add_feature(total: Array, feature: tuple[Array, ...]) -> tuple[Array, None]:
        x, z, scale, factor = feature
        return total + factor * capped(TERMS[power]((x[:, None] - z[None, :]) * scale), 0.5), None

    zeros = jnp.zeros((len(X), len(Z)), X.dtype)
    return lax.scan(add_feature, zeros, (X.T, Z.T, scale, factors), unroll=UNROLL)[0]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _in_native(power: int, X: Array, Z: Array, scale: Array, factors: Array) -> Array:
    """For `factors` that are all 1."""

    def in_native(X: Array, Z: Array, scale: Array, _: Array) -> Array:
        return native.distances(X, Z, scale, power)

    return native.on_cpu(in_native, partial(_in_jax, power), X, Z, scale, factors)


@partial(_in_native.defjvp, symbolic_zeros=True)
def _slope(power: int, primals: tuple[Array, ...], tangents: Any) -> tuple[Array, Array]:
    (X, Z, scale, factors), (of_X, of_Z, _, of_factors) = primals, tangents
    in_jax, value = partial(_in_jax, power), _in_native(power, *primals)

    def shares_in_jax(X: Array, Z: Array, scale: Array, weights: Array) -> Array:
        return jax.vjp(partial(in_jax, X, Z, scale), jnp.ones_like(scale))[1](weights)[0]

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
    """The columns in which x is not zero, and then those in which only z is not."""

    def where_x_is_zero(rows: Array) -> Array:
        return Z.sums(take(X, rows), lambda z, x: jnp.where(x == 0, term(z), 0)).T

    n_rows, step = X.shape[0], min(X.shape[0], TABLE_ROWS)
    tiles = np.resize(np.arange(n_rows, dtype=np.int32), (-(-n_rows // step), step))
    rest = lax.collapse(lax.map(where_x_is_zero, tiles), 0, 2)[:n_rows]
    return X.sums(Z, lambda x, z: jnp.where(x == 0, 0, term(x - z))) + rest
