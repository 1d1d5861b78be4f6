import jax
import numpy as np
import pytest

from jaxsvm.runtime import backends
from jaxsvm.runtime.control import bookkeeping, compiled, xp


@bookkeeping()
def doubled(x):
    return xp.add(x, x)


@compiled()
def in_xla(x):
    return doubled(xp.sin(x))


def test_bookkeeping_is_re_entrant():
    @bookkeeping()
    def outer(x):
        return [xp.ones(1), doubled(x), xp.ones(1), in_xla(x), xp.ones(1)]

    with backends.impose(backends.CPU):
        results = outer(np.ones(3, np.float32))
    assert {type(result) for result in results} == {np.ndarray}
    np.testing.assert_allclose(results[3], 2 * np.sin(1), rtol=1e-6)
    assert isinstance(xp.ones(1), jax.Array)


def test_an_error_leaves_jax_in_charge():
    with pytest.raises((ValueError, TypeError), match="shapes"):
        bookkeeping()(lambda x: doubled(x) + xp.ones(2))(np.ones(3))
    assert isinstance(xp.ones(1), jax.Array)
