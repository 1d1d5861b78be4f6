"""`best_score_` allows for the choices that the search made on its held-out rows."""

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, PredefinedSplit, ShuffleSplit, TimeSeriesSplit

from jaxsvm import TunedSVC, TunedSVR
from jaxsvm.selection import optimism

pytestmark = pytest.mark.filterwarnings("ignore:The tuned model")


def noise(seed, n_rows=60):
    return np.random.default_rng(seed).normal(size=(n_rows, 40)), np.arange(n_rows) % 2


@pytest.fixture
def nested_runs(monkeypatch):
    runs, nested = [], optimism._nested_score
    monkeypatch.setattr(optimism, "_nested_score", lambda *given: runs.append(1) or nested(*given))
    return runs


def test_widths_that_fit_noise_score_as_chance():
    tuners = [TunedSVC(per_feature=True).fit(*noise(seed)) for seed in range(8)]
    # A coin's Brier loss is a quarter, so the searches did fit the noise.
    assert np.mean([tuned.best_loss_ for tuned in tuners]) < 0.17
    assert np.mean([tuned.best_score_ for tuned in tuners]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("width", [1, 40])
def test_one_width_gets_its_allowance_without_another_search(width, nested_runs):
    tables = (noise(seed, 128) for seed in range(20))
    scores = [TunedSVC().fit(X[:, :width], y).best_score_ for X, y in tables]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.025)
    assert not nested_runs


def test_a_real_gain_is_kept():
    """One width for forty features learns little, since only one of them matters."""
    X = noise(0, 2060)[0]
    y = np.sin(1.5 * X[:, 0])
    tuned = TunedSVR(per_feature=True).fit(X[:60], y[:60])
    assert tuned.best_score_ > TunedSVR().fit(X[:60], y[:60]).best_score_ + 0.3
    assert tuned.best_score_ == pytest.approx(tuned.score(X[60:], y[60:]), abs=0.15)


@pytest.mark.parametrize(
    "cv",
    [
        GroupKFold(3),
        TimeSeriesSplit(3),
        ShuffleSplit(2, test_size=0.4, random_state=0),
        PredefinedSplit(np.arange(60) // 30 - 1),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter_can_be_nested(cv, nested_runs):
    groups = np.arange(60) // 4 if isinstance(cv, GroupKFold) else None
    tuner = TunedSVC(cv=cv, scoring="roc_auc", per_feature=True, max_steps=6)
    scores = [tuner.fit(*noise(seed), groups=groups).best_score_ for seed in range(2)]
    assert np.mean(scores) < 0.65
    assert len(nested_runs) == 2
