"""The evidence behind kernel="auto", against scikit-learn's processes and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.metrics import pairwise_distances

from jaxsvm import SVC, TunedSVC, TunedSVR
from jaxsvm.fitting.kernel_choice import terms_with_widths, total_gamma
from jaxsvm.runtime.deadline import Deadline
from jaxsvm.selection import evidence, gaussian_process, objective, search
from tests.problems import classes, curve

# The noise, the terms' weights, and each term's three scales: for classes, and for numbers.
LOGS = np.log([0.3, 2.0, 5.0, 0.2, 0.5, 0.1, 0.7, 0.3, 0.4])
NUMBER_LOGS = np.log([0.3, 2.0, 5.0, 1.0, 0.2, 0.5, 0.1, 0.7, 0.3, 0.4, 0.6, 0.2, 0.9])


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(gaussian_process, "NEWTON_GAIN", 1e-6)


def test_the_loss_of_numbers_is_that_of_a_normal_law():
    X, y = curve()
    weights, (noise, *shares) = 1.0 + np.arange(len(y)) % 3, np.exp(NUMBER_LOGS[:4])
    scales, K = np.exp(NUMBER_LOGS[4:]).reshape(3, 3), gaussian_process.BIAS_VARIANCE
    for share, scale, metric in zip(shares, scales, ("l1", "l2", "sqeuclidean"), strict=True):
        K = K + share * np.exp(-pairwise_distances(X * scale, metric=metric))
    expected = -multivariate_normal(cov=K + np.diag(noise / weights)).logpdf(y)
    loss, _ = gaussian_process.Neighbourhood(X, y, weights, 0).loss_and_slope(NUMBER_LOGS)
    assert_allclose(loss + len(y) * np.log(2 * np.pi) / 2, expected, rtol=1e-3)


@pytest.mark.usefixtures("settled")
def test_the_loss_of_two_classes_is_laplaces():
    (X, y), logs = classes(), np.where(np.arange(9) == 1, -30, LOGS)
    kernel = 5.0 * Matern(np.exp(-LOGS[6:]), nu=0.5) + ConstantKernel(
        gaussian_process.BIAS_VARIANCE
    )
    peer = GaussianProcessClassifier(kernel, optimizer=None).fit(X, y)
    loss, _ = gaussian_process.Neighbourhood(X, y, np.ones(len(y)), 2).loss_and_slope(logs)
    assert_allclose(loss, -peer.log_marginal_likelihood_value_, rtol=1e-4)


@pytest.mark.usefixtures("settled")
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_slope_is_the_losss(n_classes):
    X, y = classes(n_classes) if n_classes else curve()
    block = gaussian_process.Neighbourhood(X, y, 1.0 + np.arange(len(y)) % 3, n_classes)
    logs = LOGS if n_classes else NUMBER_LOGS
    ends = [[block.loss_and_slope(logs + h * e)[0] for h in (-0.1, 0.1)] for e in np.eye(len(logs))]
    assert_allclose(block.loss_and_slope(logs)[1], np.diff(ends)[:, 0] / 0.2, rtol=0.01, atol=0.02)


def test_the_levels_of_a_category_are_one_column():
    random = np.random.default_rng(0)
    colour, size = (np.eye(k)[random.integers(k, size=60)] for k in (3, 4))
    X = np.column_stack([random.normal(size=60), colour, size, random.random((60, 2)) < 0.5])
    assert_array_equal(evidence.columns_of(X), [0, 1, 1, 1, 2, 2, 2, 2, 3, 4])


def test_many_rows_and_a_category_of_noise():
    random = np.random.default_rng(0)
    useful, useless = random.integers(6, size=(2, 1200))
    X = np.column_stack([np.eye(6)[useful], np.eye(6)[useless], random.normal(size=1200)])
    y = 50 * (np.sin(useful + 2 * X[:, -1]) + 0.2 * random.normal(size=1200))
    _, learnt = evidence.Evidence(X, y, np.ones(1200), 0, seed=0).climb(8, Deadline())
    gamma = total_gamma(terms_with_widths(learnt.kernel))
    assert gamma[:6].min() > 5 * gamma[6:12].max()
    assert 6 < learnt.noise**0.5 < 12


def test_a_weight_counts_as_copies():
    (X, y), counts = classes(), 1 + np.arange(len(classes()[1])) % 3
    copied = np.repeat(X, counts, axis=0), np.repeat(y, counts), np.ones(counts.sum())
    weighted, repeated = (
        evidence.Evidence(*rows, 2, seed=0).climb(5, Deadline())[1]
        for rows in ((X, y, 1.0 * counts), copied)
    )
    assert_allclose(weighted.variance, repeated.variance)
    assert_allclose(weighted.kernel(X, X), repeated.kernel(X, X))


def test_the_slope_in_the_price_of_a_squared_hinge(monkeypatch):
    found, gradient = [], objective.Objective.gradient

    def with_differences(self, fitter, at):
        slopes = gradient(self, fitter, at)
        for name, value in at.coordinates.items():
            moved = (at.coordinates | {name: value + h} for h in (-1e-4, 1e-4))
            low, high = (self.evaluate(fitter, point, at.fits).value for point in moved)
            found.append((slopes[name], (high - low) / 2e-4))
        return slopes

    monkeypatch.setattr(objective.Objective, "gradient", with_differences)
    tuned = TunedSVC("auto", scoring="f1", max_steps=1, tol=1e-9).fit(*classes())
    assert (type(tuned.best_estimator_), tuned.best_estimator_.loss) == (SVC, "squared_hinge")
    assert len(found) >= 2
    assert_allclose(*np.transpose(found), rtol=0.02, atol=1e-7)


@pytest.mark.parametrize("first", [60, 240])
def test_a_small_first_sample_does_not_bind_C(first, monkeypatch):
    """C returns towards the evidence's, by up to the root of the ratio of the samples."""
    for name in ("FIRST_SAMPLE", "NOT_MANY_MORE"):
        monkeypatch.setattr(search, name, first)
    random = np.random.default_rng(0)
    X = random.normal(size=(480, 2))
    y = np.sin(2 * X[:, 0]) + 0.2 * random.normal(size=480)
    scoring = "neg_mean_absolute_error"
    tuned = TunedSVR("auto", scoring=scoring, random_state=0).fit(X, y)
    descent = [record for record in tuned.history_ if record["stage"] == 1]
    start, found = descent[0]["C"], min(descent, key=lambda record: record["loss"])["C"]
    assert tuned.history_[-1]["rows"] == 480
    went, kept = np.log([found / start, tuned.best_params_["C"] / start])
    assert abs(went) > 0.1
    assert_allclose(kept, np.sign(went) * max(abs(went) - np.log(480 / first) / 2, 0), atol=1e-9)
    assert np.median(abs(tuned.predict(X) - np.sin(2 * X[:, 0]))) < 0.15
