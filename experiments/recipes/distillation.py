"""Learn one training row for each class, beside random rows and the classes' means."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxsvm

KERNEL, C = jaxsvm.kernels.RBF(3.0), 10.0
RANDOM_DRAWS = 20


def distil(rows: np.ndarray, X: np.ndarray, y: np.ndarray, steps: int) -> np.ndarray:
    """Move one row of each class so that an SVM which is fitted to them classifies X well."""
    classes = np.arange(len(rows))

    def loss(rows: jax.Array) -> jax.Array:
        """Return the loss of the real rows, under an SVM that has seen only `rows`."""
        model = jaxsvm.fit_multiclass(KERNEL, rows, classes, C)
        margins = model.decision_function(X, "margin")
        # The margins are about ±1, so they are scaled up to let the softmax be confident.
        return optax.softmax_cross_entropy_with_integer_labels(5 * margins, y).mean()

    gradient = jax.jit(jax.grad(loss))
    optimizer = optax.adam(0.02)
    state = optimizer.init(rows)
    for _ in range(steps):
        updates, state = optimizer.update(gradient(rows), state)
        rows = optax.apply_updates(rows, updates)
    return rows


def draw(strips: dict[str, np.ndarray]) -> None:
    """Save a picture of each set of rows as a strip of images."""
    _, panels = plt.subplots(len(strips), figsize=(7, 2.2), layout="constrained")
    for axes, (title, rows) in zip(panels, strips.items(), strict=True):
        axes.imshow(np.hstack(list(rows.reshape(-1, 8, 8))), cmap="gray_r")
        axes.set(title=title, xticks=[], yticks=[])
    plt.savefig("distillation.png", dpi=110)
    plt.close()


def main(n_classes: int = 10, steps: int = 300) -> dict[str, float]:
    """Return the test accuracy of an SVM on each kind of training set."""
    images, digits = load_digits(n_class=n_classes, return_X_y=True)
    X, X_test, y, y_test = train_test_split(images / 16, digits, stratify=digits, random_state=0)
    classes, generator = np.arange(n_classes), np.random.default_rng(0)

    def one_of_each() -> np.ndarray:
        return np.stack([generator.choice(X[y == label]) for label in classes])

    def accuracy(rows: np.ndarray, labels: np.ndarray) -> float:
        model = jaxsvm.fit_multiclass(KERNEL, rows, labels, C)
        return float(np.mean(model.predict(X_test) == y_test))

    draws = [one_of_each() for _ in range(RANDOM_DRAWS)]
    means = np.stack([X[y == label].mean(axis=0) for label in classes])
    learned = distil(draws[0], X, y, steps)
    results = {
        "random rows": float(np.mean([accuracy(rows, classes) for rows in draws])),
        "class means": accuracy(means, classes),
        "learned rows": accuracy(learned, classes),
        "all the rows": accuracy(X, y),
    }
    for name, value in results.items():
        print(f"{name}: {value:.1%} right")
    draw({"at the start": draws[0], "learned": learned})
    return results


if __name__ == "__main__":
    main()
