"""The arrays say which library a function works in, and nothing else does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsvm.runtime.arrays import in_library_of, in_one_library, namespace
from jaxsvm.runtime.compiling import compiled, compiled_unless_numpy


@compiled_unless_numpy
def doubled(x):
    return namespace(x).add(x, x)


@compiled()
def in_xla(x):
    return doubled(namespace(x).sin(x))


def test_code_in_numpy_can_call_compiled_code_that_calls_it_back():
    x = np.ones(3, np.float32)
    results = [doubled(x), in_library_of(x, in_xla(x)), doubled(x)]
    assert {type(result) for result in results} == {np.ndarray}
    np.testing.assert_allclose(results[1], 2 * np.sin(1), rtol=1e-6)
    assert isinstance(doubled(jnp.asarray(x)), jax.Array)


def test_an_error_in_numpy_leaves_nothing_behind():
    with pytest.raises(ValueError, match="shapes"):
        compiled_unless_numpy(lambda x: doubled(x) + np.ones(2))(np.ones(3))
    assert isinstance(doubled(jnp.ones(1)), jax.Array)


def test_only_known_values_outside_jit_go_to_numpy():
    seen = []

    def note(x):
        seen.append([namespace(in_one_library(values)) for values in (jnp.ones(2), (x, 1.0))])
        return x

    for run in (note, jax.grad(note), jax.jit(note)):
        run(1.0)
    assert seen == [[np, np], [np, jnp], [jnp, jnp]]
