"""Seeded problems, and truths that do not depend on jaxsvm."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

ROWS, FEATURES = 128, 3


def classes(k=2, n=ROWS, d=FEATURES, spread=1.0, seed=0):
    """k overlapping clouds, with labels 0 … k − 1 in turn."""
    y = np.arange(n) % k
    centres = np.random.default_rng(99).normal(size=(k, d))
    centres *= 1.2 / np.linalg.norm(centres - centres.mean(axis=0), axis=1).mean()
    return centres[y] + spread * np.random.default_rng(seed).normal(size=(n, d)), y


def signs(**options):
    X, y = classes(**options)
    return X, 2.0 * y - 1


def curve(n=ROWS, d=FEATURES, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n, d))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.1 * generator.normal(size=n)


def table(seed=0, n=ROWS):
    """Customers, of whom those with a gold plan or a late start tend to stay. Age is noise."""
    generator = np.random.default_rng(seed)
    plan = generator.choice(["gold", "basic", "trial", None], n, p=[0.4, 0.4, 0.1, 0.1])
    day = generator.integers(1500, size=n)
    frame = {
        "age": np.where(generator.random(n) < 0.1, np.nan, generator.integers(20, 70, n)),
        "income": np.exp(10 + 2 * generator.normal(size=n)).round(),
        "plan": plan,
        "member": generator.random(n) < 0.5,
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
    }
    stays = 2 * (plan == "gold") + day / 1000 + 0.2 * generator.normal(size=n) > 1.3
    return pd.DataFrame(frame), np.where(stays, "stays", "leaves")


def rbf(X, Z, gamma):
    return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))


def central_differences(function, point, step=1e-5):
    point = np.asarray(point, float)
    moves = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + move) - function(point - move)) / (2 * step) for move in moves]
    return np.reshape(slopes, point.shape)


def kkt_violation(K, linear, beta, lower, upper, groups=None):
    """LIBSVM's stopping measure for min ½βᵀKβ − pᵀβ, in extended precision."""
    gradient = linear - K.astype(np.longdouble) @ beta
    slack = 1e-9 * (upper - lower)
    assert (beta >= lower - slack).all()
    assert (beta <= upper + slack).all()
    return max(
        gradient[group & (beta < upper - slack)].max(initial=-np.inf)
        - gradient[group & (beta > lower + slack)].min(initial=np.inf)
        for group in ([np.ones(len(beta), bool)] if groups is None else groups)
    )
