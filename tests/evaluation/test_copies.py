"""Copies of a record stay together, and rows that are equal by nature do not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from jaxsvm import TunedSVR, evaluation
from jaxsvm.fitting.folds import folds_by_content
from jaxsvm.io import read_data


def natural_tables(generator):
    """Each row is a new draw, although many are equal."""
    flags = generator.integers(2, size=(400, 5))
    for width in (1, 2, 5):
        yield flags[:, :width], flags[:, :width].sum(axis=1) % 2
    shop = generator.integers(30, size=400)
    yield np.eye(30)[shop], shop % 10
    # Each shop has its own size, rent and age, so the columns are far from independent.
    traits = generator.normal(size=(30, 3))
    yield traits[shop], (shop % 2) ^ (generator.random(400) < 0.1)
    yield traits[shop], shop + generator.normal(size=400).round(4)
    yield traits[shop % 8], shop % 2
    is_active = generator.random(400) < 0.6
    yield generator.normal(size=(400, 4)) * is_active[:, None], is_active


def duplicated_tables(generator):
    """With the record that each row is a copy of."""
    measured, coins = generator.normal(size=(100, 2)), generator.integers(2, size=100)
    for count, times in ((100, 2), (30, 4), (20, 10)):
        yield measured, coins, np.tile(np.arange(count), times)
    yield measured, 1 * (np.arange(100) < 6), np.r_[np.arange(100), np.arange(90) % 6]
    yield measured, measured[:, 0], generator.integers(100, size=100)
    yield generator.integers(6, size=(100, 9)), coins, np.tile(np.arange(100), 3)
    design = np.stack([np.arange(100) % 5, np.arange(100) % 7], axis=1)
    yield design, measured[:, 0], np.tile(np.arange(100), 2)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("seed", range(3))
def test_only_copies_share_a_number(kind, seed):
    generator = np.random.default_rng(seed)
    for X, y in natural_tables(generator):
        assert len(set(evaluation.copies(kind(X), y))) >= 0.98 * len(y)
    for X, y, record in duplicated_tables(generator):
        found = evaluation.copies(kind(X[record]), y[record])
        assert_array_equal(found, pd.factorize(record)[0])


def test_common_readings_of_healthy_patients_are_no_copies():
    """A third of these biopsies repeat another's nine grades, nearly all of them low ones."""
    data = read_data(Path(__file__).parents[2] / "data" / "bcw.csv")
    records = evaluation.copies(data.features, data.labels)
    assert np.bincount(records).max() <= 3


def test_folds_divide_equal_rows_whatever_their_order():
    generator = np.random.default_rng(0)
    X, y = generator.integers(2, size=(300, 2)) * 1.0, generator.integers(2, size=300)

    def counts(order):
        folds = folds_by_content(X[order], y[order], np.ones(300), 0, 5)
        return pd.crosstab(X[order] @ [4, 2] + y[order], folds).to_numpy()

    assert_array_equal(counts(np.arange(300)), counts(generator.permutation(300)))
    assert counts(np.arange(300)).all()


def test_a_designed_experiment_is_tuned_and_scored():
    generator = np.random.default_rng(0)
    means, plot = 5 * generator.normal(size=8), np.arange(128) % 8
    tuned = TunedSVR(max_steps=2).fit(np.eye(8)[plot], means[plot] + generator.normal(size=128))
    assert tuned.best_score_ == pytest.approx(1 - 1 / (1 + means.var()), abs=0.04)
    assert abs(tuned.predict(np.eye(8)) - means).max() < 1
