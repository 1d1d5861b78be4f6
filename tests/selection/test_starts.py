"""A search starts at the data's own scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxsvm.selection.starts import search_start

X = np.maximum(np.random.default_rng(0).normal(size=(40, 3)), 0)
WEIGHTS = np.arange(40) % 3 + 1.0
COPIES = np.repeat(X, WEIGHTS.astype(int), axis=0)
VARIANCE = COPIES.var(axis=0).sum()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("family", "gamma"),
    [
        ("rbf", 1 / VARIANCE),
        ("exponential", (2 * VARIANCE) ** -0.5),
        ("laplacian", 0.5**0.5 / abs(COPIES - COPIES.mean(axis=0)).sum(axis=1).mean()),
        ("poly", 0.5 / (COPIES**2).sum(axis=1).mean()),
    ],
)
def test_gamma_is_one_over_a_typical_distance(family, gamma, form):
    start = search_start(family, 3, form(X), np.arange(40) % 2, WEIGHTS, is_regression=False)
    assert_allclose(start.point.kernel.gamma, gamma)


def test_rows_whose_variance_overflows_are_refused():
    with pytest.raises(ValueError, match="variance of X overflows"):
        search_start("rbf", 3, 1e200 * X, np.arange(40) % 2, WEIGHTS, is_regression=False)
