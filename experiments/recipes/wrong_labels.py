"""Find wrong labels with one gradient in the rows' weights, beside a refit without each row."""

import time
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import sklearn.svm
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import jaxsvm

SIGMA, C, WRONG_SHARE = 1.0, 1.0, 0.2


def fit(X: np.ndarray, y: np.ndarray, weights: jax.Array | np.ndarray) -> jaxsvm.Model:
    """Fit an SVM to weighted rows. A weight of 0 leaves its row out."""
    return jaxsvm.fit_svc(jaxsvm.kernels.RBF(SIGMA), X, y, C, sample_weight=weights)


def loss(model: Any, X: np.ndarray, y: np.ndarray) -> jax.Array:
    """Return a model's logistic loss, which unlike its error rate has a slope."""
    return jax.nn.softplus(-y * model.decision_function(X)).mean()


def by_gradient(
    X: np.ndarray, y: np.ndarray, X_trusted: np.ndarray, y_trusted: np.ndarray
) -> np.ndarray:
    """Return how suspect each row is, by how much more weight on it would raise the loss."""

    def trusted_loss(weights: jax.Array) -> jax.Array:
        return loss(fit(X, y, weights), X_trusted, y_trusted)

    return np.asarray(jax.grad(trusted_loss)(np.ones(len(y))))


def by_refits(
    X: np.ndarray, y: np.ndarray, X_trusted: np.ndarray, y_trusted: np.ndarray
) -> np.ndarray:
    """Return how suspect each row is, by how low the loss is without it."""
    svm, losses = sklearn.svm.SVC(C=C, gamma=0.5 / SIGMA**2), []
    for row in range(len(y)):
        svm.fit(np.delete(X, row, axis=0), np.delete(y, row))
        losses.append(loss(svm, X_trusted, y_trusted))
    return -np.array(losses)


def draw(is_wrong: np.ndarray, orders: dict[str, np.ndarray]) -> None:
    """Save a picture of how soon each method's order of the rows reaches the wrong labels."""
    axes = plt.figure(figsize=(6, 3.6), layout="constrained").subplots()
    for name, order in orders.items():
        axes.plot([0, *np.cumsum(is_wrong[order])], label=name)
    axes.plot([0, len(is_wrong)], [0, int(is_wrong.sum())], ":", color="grey", label="at random")
    axes.set(xlabel="rows looked at, most suspect first", ylabel="wrong labels found")
    axes.legend(frameon=False)
    plt.savefig("wrong_labels.png", dpi=110)
    plt.close()


def main(n_train: int = 600, n_trusted: int = 400) -> dict[str, tuple[float, float]]:
    """Return each method's AUC at finding wrong labels, and the test error after cleaning."""
    images, digits = load_digits(return_X_y=True)
    rows, signs = images / 16, np.where(digits % 2, 1.0, -1.0)
    generator = np.random.default_rng(0)
    shuffled = generator.permutation(len(digits))
    train, trusted, test = np.split(shuffled, [n_train, n_train + n_trusted])
    is_wrong = generator.random(n_train) < WRONG_SHARE
    X, y = rows[train], np.where(is_wrong, -signs[train], signs[train])

    def test_error(weights: np.ndarray) -> float:
        return float(np.mean(fit(X, y, weights).predict(rows[test]) != signs[test]))

    print(f"{is_wrong.sum()} of {n_train} labels are wrong.")
    print(f"Test error with all the rows: {test_error(np.ones(n_train)):.1%}")
    results, orders = {}, {}
    for name, method in {"one gradient": by_gradient, "leave-one-out": by_refits}.items():
        start = time.perf_counter()
        suspicion = method(X, y, rows[trusted], signs[trusted])
        seconds = time.perf_counter() - start

        orders[name] = np.argsort(-suspicion)
        weights = np.ones(n_train)
        weights[orders[name][: int(WRONG_SHARE * n_train)]] = 0
        auc, error = roc_auc_score(is_wrong, suspicion), test_error(weights)
        print(f"{name}: AUC {auc:.3f} in {seconds:.1f} s, test error after cleaning {error:.1%}")
        results[name] = auc, error
    draw(is_wrong, orders)
    return results


if __name__ == "__main__":
    main()
