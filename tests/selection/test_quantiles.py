"""Tuning a regression on a quantile."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import d2_pinball_score, make_scorer, mean_pinball_loss

import jaxsvm
from jaxsvm import SVR, TunedSVR, evaluation

ROWS, NOISE = np.split(np.random.default_rng(2).normal(size=(3000, 3)), [2], axis=1)
MIDDLE, SPREAD = np.sin(ROWS[:, 0]), 0.5 + 0.2 * np.tanh(ROWS[:, 1])
TARGETS = MIDDLE + SPREAD * NOISE[:, 0]
TRAIN, NEW = (ROWS[:768], TARGETS[:768]), (ROWS[768:], TARGETS[768:])


def pinball(alpha):
    return make_scorer(mean_pinball_loss, alpha=alpha, greater_is_better=False)


@pytest.mark.parametrize(
    ("quantile", "arguments"),
    [
        (0.9, {"quantile": 0.9}),
        (0.15, {"scoring": pinball(0.15)}),
        (0.9, {"scoring": make_scorer(d2_pinball_score, alpha=0.9), "quantile": 0.9}),
    ],
)
def test_it_finds_the_true_quantile(quantile, arguments, tmp_path):
    tuned = TunedSVR(max_steps=4, **arguments).fit(*TRAIN)
    predicted, truth = tuned.predict(NEW[0]), MIDDLE + SPREAD * stats.norm.ppf(quantile)
    losses = [mean_pinball_loss(NEW[1], own, alpha=quantile) for own in (predicted, truth[768:])]
    assert losses[0] < 1.2 * losses[1]
    assert_allclose(SVR(**tuned.best_params_).fit(*TRAIN).predict(NEW[0]), predicted)

    jaxsvm.save(tuned.best_estimator_, tmp_path / "model")
    report = evaluation.report(jaxsvm.load(tmp_path / "model"), TRAIN, NEW)
    assert report["params"]["quantile"] == quantile
    assert report["test_metrics"]["share_below"] == pytest.approx(quantile, abs=0.05)
    assert (report["test_score"], report["beats_baseline"]) == (pytest.approx(-losses[0]), True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"quantile": 0.9, "scoring": pinball(0.8)}, "equal to quantile"),
        ({"scoring": pinball(1)}, "between 0 and 1"),
        ({"quantile": 0.9, "n_landmarks": 10}, "no quantile"),
    ],
)
def test_a_quantile_that_cannot_be_met_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        TunedSVR(**arguments).fit(*TRAIN)
