"""Train a small convolutional network through an SVM, beside the same one with a softmax head."""

from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxsvm
from jaxsvm import kernels

CANVAS = 12  # The 8 × 8 digits are placed on a square of this many pixels a side.
FEATURES, BATCH = 32, 64


class Network(eqx.Module):
    """A convolution, the largest response of each filter, and a linear layer, for one row."""

    filters: eqx.nn.Conv2d
    mixer: eqx.nn.Linear

    def __init__(self, key: jax.Array) -> None:
        first, second = jax.random.split(key)
        self.filters = eqx.nn.Conv2d(1, FEATURES, 5, key=first)
        self.mixer = eqx.nn.Linear(FEATURES, FEATURES, key=second)

    def __call__(self, row: jax.Array) -> jax.Array:
        responses = self.filters(row.reshape(1, CANVAS, CANVAS))
        return self.mixer(responses.max(axis=(1, 2)))


def scattered_digits(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return X and y, with each digit at a random place on the canvas, so one pixel says little."""
    digits = load_digits(n_class=n_classes)
    corners = np.random.default_rng(0).integers(CANVAS - 7, size=(len(digits.target), 2)).tolist()
    padded = np.pad(digits.images / 16, ((0, 0), (0, CANVAS - 8), (0, CANVAS - 8)))
    moved = [np.roll(image, corner, (0, 1)) for image, corner in zip(padded, corners, strict=True)]
    return np.reshape(moved, (len(moved), -1)).astype(np.float32), digits.target


def trained(
    network: Callable, loss: Callable, X: np.ndarray, y: np.ndarray, steps: int
) -> Callable:
    """Return the network after some steps of Adam on `loss(network, X, y)` of random batches."""
    optimizer, generator = optax.adam(0.01), np.random.default_rng(0)
    state = optimizer.init(eqx.filter(network, eqx.is_array))
    gradient = eqx.filter_jit(eqx.filter_grad(loss))
    for _ in range(steps):
        batch = generator.choice(len(y), BATCH, replace=False)
        updates, state = optimizer.update(gradient(network, X[batch], y[batch]), state)
        network = eqx.apply_updates(network, updates)
    return network


def main(
    n_classes: int = 10, n_train: int = 500, steps: int = 400, seeds: int = 3
) -> dict[str, float]:
    """Return each method's test accuracy. Those of the networks are means over the seeds."""
    X, X_test, y, y_test = train_test_split(
        *scattered_digits(n_classes), train_size=n_train, random_state=0
    )
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels

    def svm(network: Callable, X: np.ndarray, y: np.ndarray) -> jaxsvm.MulticlassModel:
        """Fit a linear SVM to the network's features."""
        kernel = kernels.Mapped(network, kernels.Linear())
        return jaxsvm.fit_multiclass(kernel, X, y, C=0.1, n_classes=n_classes)

    def svm_loss(network: Callable, X: np.ndarray, y: np.ndarray) -> jax.Array:
        """Fit an SVM to half of the batch, and return its loss on the other half."""
        half = BATCH // 2
        margins = svm(network, X[:half], y[:half]).decision_function(X[half:], "margin")
        # A row is left out of the loss if the first half has no row of its class.
        is_taught = (y[half:, None] == y[:half]).any(axis=1)
        return (is_taught * cross_entropy(3 * margins, y[half:])).mean()

    def softmax_loss(network: Callable, X: np.ndarray, y: np.ndarray) -> jax.Array:
        """Return the loss of a softmax, which takes the first features as the classes' scores."""
        return cross_entropy(jax.vmap(network)(X)[:, :n_classes], y).mean()

    def predictions(network: Network) -> dict[str, jax.Array]:
        """Train a network with each head from the same start, and predict the test rows."""
        softmax = trained(network, softmax_loss, X, y, steps)
        through_svm = trained(network, svm_loss, X, y, steps)
        return {
            "softmax head": jax.vmap(softmax)(X_test)[:, :n_classes].argmax(axis=1),
            "SVM on the softmax's network": svm(softmax, X, y).predict(X_test),
            "SVM head": svm(through_svm, X, y).predict(X_test),
        }

    runs = [predictions(Network(jax.random.key(seed))) for seed in range(seeds)]
    results = {"tuned SVM on the pixels": jaxsvm.TunedSVC().fit(X, y).score(X_test, y_test)}
    for name in runs[0]:
        results[name] = float(np.mean([run[name] == y_test for run in runs]))
    for name, value in results.items():
        print(f"{name}: {value:.1%} right")
    return results


if __name__ == "__main__":
    main()
