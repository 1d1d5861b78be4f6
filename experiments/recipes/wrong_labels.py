"""Find wrong labels with one gradient in the rows' weights, beside a refit without each row."""

import time

import jax
import matplotlib.pyplot as plt
import numpy as np
import sklearn.svm
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import jaxsvm

SIGMA, C, WRONG_SHARE = 1.0, 1.0, 0.2


def main(n_train: int = 600, n_checked: int = 400) -> dict[str, tuple[float, float]]:
    images, digits = load_digits(return_X_y=True)
    generator = np.random.default_rng(0)
    train, checked, test = np.split(
        generator.permutation(len(digits)), [n_train, n_train + n_checked]
    )
    X, signs = images / 16, np.where(digits % 2, 1.0, -1.0)
    is_wrong = generator.random(n_train) < WRONG_SHARE
    y = np.where(is_wrong, -signs[train], signs[train])

    def loss(scores: jax.Array) -> jax.Array:
        return jax.nn.softplus(-signs[checked] * scores).mean()

    def fit(weights: jax.Array | np.ndarray) -> jaxsvm.Model:
        return jaxsvm.fit_svc(jaxsvm.kernels.RBF(SIGMA), X[train], y, C, sample_weight=weights)

    def by_gradient() -> np.ndarray:
        """A row is suspect if more weight on it would raise the loss."""
        slope = jax.grad(lambda weights: loss(fit(weights).decision_function(X[checked])))
        return np.asarray(slope(np.ones(n_train)))

    def by_refits() -> np.ndarray:
        """A row is suspect if the loss is lower without it."""
        svm = sklearn.svm.SVC(C=C, gamma=0.5 / SIGMA**2)
        without = (np.arange(n_train) != row for row in range(n_train))
        fits = (svm.fit(X[train][kept], y[kept]) for kept in without)
        return -np.array([loss(fitted.decision_function(X[checked])) for fitted in fits])

    def test_error(kept: np.ndarray) -> float:
        return float(np.mean(fit(1.0 * kept).predict(X[test]) != signs[test]))

    print(f"{is_wrong.sum()} of {n_train} labels are wrong.")
    print(f"Test error with all the rows: {test_error(np.ones(n_train)):.1%}")
    results, axes = {}, plt.figure(figsize=(6, 3.6), layout="constrained").subplots()
    for name, method in {"one gradient": by_gradient, "leave-one-out": by_refits}.items():
        start, suspicion, end = time.perf_counter(), method(), time.perf_counter()
        auc = roc_auc_score(is_wrong, suspicion)
        order = np.argsort(-suspicion)
        error = test_error(~np.isin(np.arange(n_train), order[: int(WRONG_SHARE * n_train)]))
        print(
            f"{name}: AUC {auc:.3f} in {end - start:.1f} s, test error after cleaning {error:.1%}"
        )
        axes.plot(np.cumsum(np.r_[0, is_wrong[order]]), label=name)
        results[name] = auc, error

    axes.plot([0, n_train], [0, int(is_wrong.sum())], ":", color="grey", label="at random")
    axes.set(xlabel="rows looked at, most suspect first", ylabel="wrong labels found")
    axes.legend(frameon=False)
    plt.savefig("wrong_labels.png", dpi=110)
    plt.close()
    return results


if __name__ == "__main__":
    main()
