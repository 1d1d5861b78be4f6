"""The speed of other kernels beside RBF's, and of a user's own beside the built-in ones."""

from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

import jaxsvm
from experiments.benchmarks.measure import (
    fit_once,
    in_new_process,
    median_seconds,
    print_table,
    seconds,
)
from experiments.benchmarks.sets import Sets, Split
from jaxsvm import kernels

N_ROWS, C, REPEATS = 12_000, 10.0, 3
# Two sides that differ by a tenth need more turns to be told apart.
TURNS = 11


def _at_the_scale_of(X: np.ndarray) -> dict[str, kernels.Kernel]:
    """Return each kernel with the width that `gamma="scale"` gives it."""
    width, spread = X.shape[1], float(X.std())
    distance = width**0.5 * spread
    return {
        "rbf": kernels.RBF(distance / 2**0.5),
        "exponential": kernels.Exponential((distance / 2) ** 0.5),
        "laplacian": kernels.Laplacian(1 / (width * spread)),
    }


def _measure(data: Split, kernel: kernels.Kernel) -> list[Any]:
    estimator = jaxsvm.SVC(kernel=kernel, C=C, cache_size=1000)
    fitted, first = fit_once(estimator, data.X, data.y)
    error = data.error(fitted)
    fitting = median_seconds(lambda: fit_once(estimator, data.X, data.y), REPEATS)
    predicting = median_seconds(lambda: fitted.predict(data.X_test), REPEATS)
    y, y_test = 2.0 * data.y - 1, 2.0 * data.y_test - 1

    def loss(kernel: kernels.Kernel) -> jax.Array:
        model = jaxsvm.fit_svc(kernel, data.X, y, C)
        return jax.nn.softplus(-y_test * model.decision_function(data.X_test)).mean()

    def gradient() -> None:
        jax.block_until_ready(jax.grad(loss)(jax.tree.map(np.float64, kernel)))

    with jax.enable_x64(True):
        gradient()  # compiles
        differentiating = seconds(gradient)[1]
    return [f"{len(fitted.support_):,}", first, fitting, differentiating, 1000 * predicting, error]


def families(sets: Sets) -> None:
    """Time fits, gradients and predictions with the RBF, exponential and Laplacian kernels."""

    def rows() -> Iterator[list[Any]]:
        for name in ("magic", "covtype20k", "usps"):
            data = sets.split(name, N_ROWS).binary()
            label = "{}, {:,} × {}".format(name, *data.X.shape)
            for family, kernel in _at_the_scale_of(data.X).items():
                yield [label, family, *in_new_process(_measure, data, kernel)]

    times = ("First fit, s", "Fit, s", "Gradient, s", "Predicting, ms")
    print_table("Kernel families", ("Set", "Kernel", "Support vectors", *times, "Error"), rows())


def _nanoseconds(kernel: kernels.Kernel, X: np.ndarray) -> float:
    """Time one kernel value of a product, by a model in which every row is a support vector."""
    model = jaxsvm.fit_one_class(kernel, X, 1.0)
    model.decision_function(X)  # compiles
    return 1e9 * median_seconds(lambda: model.decision_function(X), 5) / len(X) ** 2


def kernel_values(sets: Sets) -> None:
    """Time one value of each kernel, at several numbers of features."""

    def rows() -> Iterator[list[Any]]:
        for name in ("magic", "covtype20k", "usps"):
            X = sets.split(name, 8192).X.astype(np.float32)
            rbf, *others = (_nanoseconds(kernel, X) for kernel in _at_the_scale_of(X).values())
            yield [X.shape[1], rbf, *others, *(other / rbf for other in others)]

    header = (
        "Features",
        "RBF, ns",
        "Exponential",
        "Laplacian",
        "Exponential over RBF",
        "Laplacian",
    )
    print_table("One float32 value of a kernel product", header, rows())


class _UsersExponential(kernels.Stationary):
    def profile(self, distance: jax.Array) -> jax.Array:
        return jax.numpy.exp(-distance)


def _own_kernel(data: Split, kind: str, by: str) -> list[Any]:
    """Time a user's kernel and its built-in equal in turns, on one problem."""
    network = eqx.nn.MLP(data.X.shape[1], 16, 64, 2, jax.numpy.tanh, key=jax.random.key(0))
    mapping, rbf = jax.jit(jax.vmap(network)), kernels.RBF(0.3)

    def mapped(X: np.ndarray) -> np.ndarray:
        return np.asarray(mapping(X))

    def fit(kernel: kernels.Kernel, X: np.ndarray) -> Any:
        if by == "SVC":
            return jaxsvm.SVC(kernel=kernel, C=C, cache_size=1000).fit(X, data.y)
        return jaxsvm.fit_svc(kernel, X, 2 * data.y - 1, C, cache_size=1000)

    def run(kernel: kernels.Kernel, rows: Callable = np.asarray) -> list[float]:
        svm, fitting = seconds(lambda: fit(kernel, rows(data.X)))
        scores, scoring = seconds(lambda: np.asarray(svm.decision_function(rows(data.X_test))))
        return [fitting, scoring, 100 * np.mean((scores > 0) != data.y_test)]

    def both() -> list[list[float]]:
        if kind == "Mapped":
            return [run(kernels.Mapped(network, rbf)), run(rbf, mapped)]
        sigma = data.X.shape[1] ** 0.5
        return [run(_UsersExponential(sigma)), run(kernels.Exponential((sigma / 2) ** 0.5))]

    with jax.enable_x64(True):  # as in the estimator
        first, (own, peer) = both()[0], np.median([both() for _ in range(TURNS)], axis=0)
    fits, scores = (own[0], own[0] / peer[0]), (1e3 * own[1], own[1] / peer[1])
    return [first[0], *fits, *scores, f"{own[2]:.2f} / {peer[2]:.2f}"]


def own_kernels(sets: Sets) -> None:
    """Time a user's kernels beside their built-in equals."""

    def rows() -> Iterator[list[Any]]:
        for kind, by in (("Stationary", "SVC"), ("Mapped", "SVC"), ("Mapped", "fit_svc")):
            for name in ("magic", "usps"):
                data = sets.split(name, N_ROWS).binary()
                yield [f"`{kind}` in `{by}`", name, *in_new_process(_own_kernel, data, kind, by)]

    times = ("First fit, s", "Fit, s", "Over the peer's", "Scoring, ms", "Over the peer's")
    print_table("Your own kernels", ("Kernel", "Set", *times, "Errors"), rows())
