"""The interval of a test error holds the true error as often as it says."""

import numpy as np
import pytest

import jaxsvm
from jaxsvm.evaluation.intervals import blocks_of, share_interval
from jaxsvm.evaluation.quality import HeldOutRows, _error_interval


@pytest.mark.parametrize("group_rows", [1, 4])
def test_a_regressions_interval_allows_for_skewed_errors(group_rows):
    generator, groups = np.random.default_rng(0), np.arange(40) // group_rows
    # Laplace's noise has a variance of twice its squared scale.
    truth, ends = 0.18 / 1.18, []
    for _ in range(150 if group_rows > 1 else 600):
        predicted = generator.normal(size=40)
        y = predicted + generator.laplace(0, 0.3, 40)[groups]
        test = HeldOutRows(None, y, predicted, blocks_of(40, groups), group_rows > 1)
        ends.append(_error_interval(jaxsvm.SVR(), test))
    low, high = np.transpose(ends)
    assert np.mean(truth < high) > (0.93 if group_rows == 1 else 0.88)
    assert np.mean(truth > low) > 0.93


def test_no_error_in_a_few_rows_does_not_prove_that_there_is_none():
    assert share_interval(0.0, 40, [0.0, 0.0]) == pytest.approx([0, 1.96**2 / (40 + 1.96**2)], 1e-3)
