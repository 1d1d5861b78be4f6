import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsvm
from jaxsvm import kernels
from tests.problems import classes


@pytest.mark.parametrize("number", [float, np.atleast_1d])
def test_a_search_takes_the_loss_as_it_is_at_that_moment(number):
    def loss(scores, y, weights):
        return (factor * weights * jax.nn.softplus(-y * scores)).sum() / weights.sum()

    (X, y), found = classes(), []
    for factor in map(number, (1.0, 3.0)):  # noqa: B007
        found.append(jaxsvm.tune(kernels.RBF(1.0), X, 2 * y - 1, loss=loss, max_steps=1, cv=2))
    assert_allclose(found[1].history.loss[0], 3 * found[0].history.loss[0], rtol=1e-4)
