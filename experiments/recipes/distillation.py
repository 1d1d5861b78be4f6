"""Learn one training row for each class, beside random rows and the classes' means."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxsvm

RANDOM_DRAWS = 20


def main(n_classes: int = 10, steps: int = 300) -> dict[str, float]:
    images, digits = load_digits(n_class=n_classes, return_X_y=True)
    X, X_test, y, y_test = train_test_split(images / 16, digits, stratify=digits, random_state=0)
    kernel, classes = jaxsvm.kernels.RBF(3.0), np.arange(n_classes)

    def accuracy(rows: np.ndarray, labels: np.ndarray = classes) -> float:
        model = jaxsvm.fit_multiclass(kernel, rows, labels, C=10.0)
        return float(np.mean(model.predict(X_test) == y_test))

    def loss(rows: jax.Array) -> jax.Array:
        """Of the real training rows, under an SVM that has seen only `rows`."""
        model = jaxsvm.fit_multiclass(kernel, rows, classes, C=10.0)
        margins = model.decision_function(X, "margin")
        return optax.softmax_cross_entropy_with_integer_labels(5 * margins, y).mean()

    generator = np.random.default_rng(0)
    draws = [
        np.stack([generator.choice(X[y == label]) for label in classes])
        for _ in range(RANDOM_DRAWS)
    ]
    means = np.stack([X[y == label].mean(axis=0) for label in classes])

    optimizer, learned, gradient = optax.adam(0.02), draws[0], jax.jit(jax.grad(loss))
    state = optimizer.init(learned)
    for _ in range(steps):
        updates, state = optimizer.update(gradient(learned), state)
        learned = optax.apply_updates(learned, updates)

    results = {
        "random rows": float(np.mean([accuracy(rows) for rows in draws])),
        "class means": accuracy(means),
        "learned rows": accuracy(learned),
        "all the rows": accuracy(X, y),
    }
    for name, value in results.items():
        print(f"{name}: {value:.1%} right")

    _, panels = plt.subplots(2, figsize=(7, 2.2), layout="constrained")
    for axes, rows, title in zip(
        panels, (draws[0], learned), ("at the start", "learned"), strict=True
    ):
        axes.imshow(np.hstack(list(rows.reshape(-1, 8, 8))), cmap="gray_r")
        axes.set(title=title, xticks=[], yticks=[])
    plt.savefig("distillation.png", dpi=110)
    plt.close()
    return results


if __name__ == "__main__":
    main()
