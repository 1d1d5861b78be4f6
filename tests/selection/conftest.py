import pytest


@pytest.fixture
def no_allowance(monkeypatch):
    """`best_score_` is the chosen point's own held-out score, which a peer can reproduce."""
    monkeypatch.setattr("jaxsvm.estimators.tuned.honest_score", lambda judge, best, score, _: score)
