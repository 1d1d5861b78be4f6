"""Fits inside a JAX program, in float32. Each line is a new process."""

from typing import Any

import jax
import numpy as np
import sklearn.svm

import jaxsvm
from experiments.benchmarks.measure import in_new_process, median_seconds, print_table, seconds
from experiments.benchmarks.sets import Sets, Split

C = 10.0
TASKS, WAYS, SHOTS, QUERIES, EMBEDDING = 32, 5, 5, 15, 64
FEW_SHOT_C = 0.1


def _first_and_later(function: Any, *arguments: Any) -> tuple[Any, float, float]:
    """Return the result, the first call's seconds, and a later call's milliseconds."""

    def call() -> Any:
        return jax.block_until_ready(function(*arguments))

    result, first = seconds(call)
    return result, first, 1e3 * median_seconds(call, 11)


def _gradient(data: Split, jitted: bool) -> list[float]:
    y, y_test = 2.0 * data.y - 1, 2.0 * data.y_test - 1

    def loss(point: Any, tol: float = 1e-3) -> jax.Array:
        model = jaxsvm.fit_svc(jaxsvm.kernels.RBF(point[0]), data.X, y, point[1], tol=tol)
        return jax.nn.softplus(-y_test * model.decision_function(data.X_test)).mean()

    point = np.array([np.sqrt(data.X.shape[1] / 2), C])
    slope, first, later = _first_and_later(
        jax.jit(jax.grad(loss)) if jitted else jax.grad(loss), point
    )
    with jax.enable_x64(True):
        moves = 1e-5 * np.eye(2)
        truth = np.array([loss(point + h, 1e-10) - loss(point - h, 1e-10) for h in moves]) / 2e-5
    return [first, later, float(np.linalg.norm(np.asarray(slope) - truth) / np.linalg.norm(truth))]


def jit_of_grad(sets: Sets) -> None:
    """Time the gradient of a validation loss, under `jit` and without it."""

    def row(n_rows: int) -> list[Any]:
        data = sets.split("magic", n_rows, n_rows // 2)
        jitted, eager = (in_new_process(_gradient, data, flag) for flag in (True, False))
        errors = f"{jitted[2]:.0e} / {eager[2]:.0e}"
        return [f"{len(data.y):,}", *jitted[:2], *eager[:2], eager[1] / jitted[1], errors]

    times = ("First call, s", "Later, ms", "Eager: first, s", "Later, ms")
    header = ("Rows", *times, "× eager", "Relative errors")
    print_table("jit(grad) of a validation loss", header, map(row, (500, 2000, 5000)))


def _few_shot(data: Split) -> list[Any]:
    generator, per_class = np.random.default_rng(0), SHOTS + QUERIES

    def episode() -> np.ndarray:
        classes = generator.choice(np.unique(data.y), WAYS, replace=False)
        return np.stack([generator.choice(data.X[data.y == k], per_class) for k in classes])

    episodes, width = np.array([episode() for _ in range(TASKS)], np.float32), data.X.shape[1]
    supports, queries = (
        part.reshape(TASKS, -1, width) for part in np.split(episodes, [SHOTS], axis=2)
    )
    y, y_query = (np.repeat(np.arange(WAYS), count) for count in (SHOTS, QUERIES))
    embedding = np.float32(generator.normal(size=(width, EMBEDDING)) / EMBEDDING**0.5)

    def task_loss(embedding: Any, support: Any, query: Any) -> tuple[jax.Array, jax.Array]:
        model = jaxsvm.fit_multiclass(jaxsvm.kernels.Linear(), support @ embedding, y, FEW_SHOT_C)
        scores = model.decision_function(query @ embedding, "margin")
        loss = -jax.nn.log_softmax(scores)[np.arange(len(y_query)), y_query].mean()
        return loss, (scores.argmax(axis=1) == y_query).mean()

    def loss(embedding: Any, supports: Any, queries: Any) -> tuple[jax.Array, jax.Array]:
        losses, accuracies = jax.vmap(task_loss, (None, 0, 0))(embedding, supports, queries)
        return losses.mean(), accuracies.mean()

    def peer() -> float:
        svm = sklearn.svm.SVC(kernel="linear", C=FEW_SHOT_C, break_ties=True)
        pairs = zip(supports @ embedding, queries @ embedding, strict=True)
        return float(np.mean([svm.fit(X, y).predict(X_new) == y_query for X, X_new in pairs]))

    step = jax.jit(jax.grad(loss, has_aux=True))
    (_, accuracy), first, later = _first_and_later(step, embedding, supports, queries)
    theirs, _, peer_time = _first_and_later(peer)
    return [
        peer_time,
        first,
        later,
        peer_time / later,
        f"{100 * theirs:.2f} / {100 * accuracy:.2f}",
    ]


def few_shot(sets: Sets) -> None:
    """Time a training step as in MetaOptNet. The peer fits and predicts, with no gradient."""
    header = ("scikit-learn, ms", "First call, s", "jaxsvm, ms", "Speed-up", "Accuracies")
    rows = (in_new_process(_few_shot, sets.split(name)) for name in ["usps"])
    print_table(f"{TASKS} tasks, {WAYS}-way and {SHOTS}-shot", header, rows)
