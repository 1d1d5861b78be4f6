"""The recipes at a small size, each against its baseline."""

from pathlib import Path

import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from experiments.recipes import (
    anomalies,
    distillation,
    nested_cv,
    optuna_search,
    svm_head,
    time_series,
    wrong_labels,
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_one_gradient_finds_wrong_labels_as_refits_do():
    (auc, _), (refits_auc, _) = wrong_labels.main(n_train=128).values()
    assert auc > max(0.8, refits_auc - 0.1)
    assert Path("wrong_labels.png").exists()


def test_learned_rows_beat_random_ones_and_the_means():
    accuracy = distillation.main(n_classes=3, steps=40)
    assert accuracy["learned rows"] > max(accuracy["random rows"], accuracy["class means"])


def test_a_network_learns_through_the_svm():
    accuracy = svm_head.main(n_classes=3, n_train=128, steps=40, seeds=1)
    assert accuracy["SVM head"] > max(0.8, accuracy["tuned SVM on the pixels"])


def test_the_tuner_s_own_score_is_near_the_nested_one_and_the_truth(monkeypatch):
    monkeypatch.setattr(nested_cv, "GRID", {"C": [1, 10]})
    own, nested, true = nested_cv.main(n_rows=150, n_tables=1, folds=3)["TunedSVC"]
    assert max(abs(own - true), abs(nested - true)) < 0.06
    assert true > 0.8


def test_a_forecast_beats_its_baselines():
    naive, linear, ours = time_series.main(n_weeks=3).values()
    assert ours < 0.8 * min(naive, linear)


def test_a_tuned_detector_finds_more():
    forest, untuned, (auc, _, false_alarms) = anomalies.main(n_train=128).values()
    assert auc > max(forest[0], untuned[0])
    assert 0.03 < false_alarms < 0.2


def test_optuna_around_descent():
    # Optuna alone gets as many trials as the clock allows, so the baseline here is a fixed one.
    images, digits = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(images, digits >= 5, train_size=128, random_state=0)
    linear = LogisticRegression(max_iter=1000).fit(X, y).score(X_test, y_test)
    assert optuna_search.main(n_train=128, n_trials=3)["with descent"] > max(0.85, linear)
