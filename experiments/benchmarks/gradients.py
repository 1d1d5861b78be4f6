"""How near a gradient at the default `tol` is to the exact one, and what a large one costs."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

import jaxsvm
from experiments.benchmarks.measure import in_new_process, median_seconds, print_table, seconds
from experiments.benchmarks.sets import SHAPES, Sets, Split
from jaxsvm import kernels

PROBLEMS_OF_EACH, ROWS, FEATURES = 60, 256, 5
# A slope under this share of the whole gradient is too near zero to have a sign.
NEAR_ZERO = 0.05
# With so many rows and this C, an exponential kernel leaves thousands of support vectors free.
MANY_ROWS, LARGE_C = 12_000, 10.0

# Each takes X, y, and σ, C and a share for ν or ε.
FITS: dict[str, Callable[..., Any]] = {
    "fit_svc": lambda X, y, s, C, _, **tol: jaxsvm.fit_svc(kernels.RBF(s), X, y, C, **tol),
    "fit_svc, polynomial": lambda X, y, s, C, _, **tol: jaxsvm.fit_svc(
        kernels.Polynomial(3, 0.5 / (FEATURES + s**2)), X, y, C, **tol
    ),
    "fit_nu_svc": lambda X, y, s, _, nu, **tol: jaxsvm.fit_nu_svc(
        kernels.RBF(s), X, y, 0.4 + nu / 2, **tol
    ),
    "fit_one_class": lambda X, _, s, __, nu, **tol: jaxsvm.fit_one_class(
        kernels.RBF(s), X, nu, **tol
    ),
    "fit_svr": lambda X, y, s, C, e, **tol: jaxsvm.fit_svr(kernels.RBF(s), X, y, C, e, **tol),
    "fit_nu_svr": lambda X, y, s, C, nu, **tol: jaxsvm.fit_nu_svr(
        kernels.RBF(s), X, y, C, nu, **tol
    ),
    "fit_linear, hinge": lambda X, y, s, C, _, **tol: jaxsvm.fit_linear(
        X / s, y, C, loss="hinge", **tol
    ),
    "fit_linear, squared hinge": lambda X, y, s, C, _, **tol: jaxsvm.fit_linear(X / s, y, C, **tol),
    "fit_linear, L1": lambda X, y, s, C, _, **tol: jaxsvm.fit_linear(
        X / s, y, C, penalty="l1", **tol
    ),
    "fit_linear, regression": lambda X, y, s, C, e, **tol: jaxsvm.fit_linear(
        X / s, y, C, loss="epsilon_insensitive", epsilon=e, **tol
    ),
}


class Problem(NamedTuple):
    """The first half of the rows is fitted, and the second validates."""

    rows: np.ndarray
    targets: np.ndarray
    logs: np.ndarray  # of σ from 0.5 to 50, C from 0.1 to 1,000, and a share from 0.05 to 0.5

    @staticmethod
    def generated(seed: int) -> "Problem":
        generator = np.random.default_rng(seed)
        rows, noise = generator.normal(size=(2 * ROWS, FEATURES)), generator.uniform(0.1, 1)
        curve = rows[:, 0] + generator.uniform(0, 1.5) * np.sin(rows[:, 1]) * rows[:, 2]
        logs = generator.uniform(np.log([0.5, 0.1, 0.05]), np.log([50, 1000, 0.5]))
        return Problem(rows, curve + noise * generator.normal(size=len(rows)), logs)

    def astype(self, dtype: DTypeLike) -> "Problem":
        return Problem(*(part.astype(dtype) for part in self))


def validation_loss(logs: Array, problem: Problem, name: str, **tol: float) -> Array:
    """Return the held-out loss of the fit called `name`, at the logs of its three parameters."""
    is_regression = "svr" in name or "regression" in name
    targets = problem.targets if is_regression else np.sign(problem.targets)
    (X, X_new), (y, y_new) = np.split(problem.rows, 2), np.split(targets, 2)
    sigma, C, share = jnp.exp(logs)
    model = FITS[name](X, y, sigma, C, share, **tol)
    scores = model.decision_function(X_new / sigma if "linear" in name else X_new)
    return ((scores - y_new) ** 2 if is_regression else jax.nn.softplus(-y_new * scores)).mean()


def _line(name: str, problems: list[Problem], dtype: DTypeLike) -> list[object]:
    """Count the problems whose default gradient is near the exact one, and the others."""
    loss = functools.partial(validation_loss, name=name)
    # Rounded first, so that both precisions solve one problem.
    problems = [problem.astype(dtype) for problem in problems]
    exact = jax.value_and_grad(functools.partial(loss, tol=1e-12))
    values, truths = zip(
        *(exact(p.logs.astype(float), p.astype(float)) for p in problems), strict=True
    )
    slopes = [jax.grad(loss)(problem.logs, problem) for problem in problems]
    found, truth = np.array(slopes), np.array(truths)
    # Many hinge fits do not change with C at all, and a gradient of 0 has no relative error.
    sizes = np.maximum(np.linalg.norm(truth, axis=1), np.finfo(dtype).eps ** 0.5 * np.array(values))
    is_known = np.isfinite(sizes)
    errors = np.linalg.norm(found - truth, axis=1) / sizes
    is_turned = ((found * truth < 0) & (abs(truth) > NEAR_ZERO * sizes[:, None])).any(axis=1)
    counts = (is_known, errors <= 0.05, errors > 0.05, is_turned, is_known & np.isnan(errors))
    return [name, *(int(mask.sum()) for mask in counts)]


def default_gradients(sets: Sets) -> None:
    """Compare gradients at the default `tol` with those of the exact solutions."""
    count = 2 if sets.max_rows else PROBLEMS_OF_EACH

    def lines(dtype: DTypeLike) -> Iterator[list[object]]:
        for number, name in enumerate(FITS):
            seeds = range(number * count, (number + 1) * count)
            yield _line(name, list(map(Problem.generated, seeds)), dtype)

    counts = ("Problems", "Within 5%", "Further", "Wrong sign", "NaN")
    with jax.enable_x64(True):
        for dtype in ("float64", "float32"):
            title = f"Gradients at the default tol, in {dtype}"
            print_table(title, ("Fit", *counts), lines(dtype))


def _cost(data: Split, is_regression: bool) -> list[object]:
    """Time a fit and its gradient in the width, and check that against central differences."""
    if is_regression:
        y, y_test = ((own - data.y.mean()) / data.y.std() for own in (data.y, data.y_test))
    else:
        y, y_test = 2.0 * (data.y % 2) - 1, 2.0 * (data.y_test % 2) - 1

    def fit(sigma: Any, tol: float = 1e-3) -> Any:
        function = jaxsvm.fit_svr if is_regression else jaxsvm.fit_svc
        return function(kernels.Exponential(sigma), data.X, y, LARGE_C, tol=tol)

    def loss(sigma: Any, tol: float = 1e-3) -> Array:
        scores = fit(sigma, tol).decision_function(data.X_test)
        losses = (scores - y_test) ** 2 if is_regression else jax.nn.softplus(-y_test * scores)
        return losses.mean()

    sigma, step = np.sqrt(data.X.shape[1] ** 0.5 * data.X.std() / 2), 1e-5
    with jax.enable_x64(True):
        alpha = np.asarray(fit(sigma).alpha)
        slope, first = seconds(lambda: float(jax.grad(loss)(sigma)))
        fitting = median_seconds(lambda: jax.block_until_ready(fit(sigma)), 3)
        later = median_seconds(lambda: float(jax.grad(loss)(sigma)), 3)
        expected = float(loss(sigma + step, 1e-10) - loss(sigma - step, 1e-10)) / (2 * step)
    n_free, error = ((alpha > 0) & (alpha < LARGE_C)).sum(), abs(slope / expected - 1)
    return [f"{n_free:,}", fitting, first, later, later / fitting, f"{error:.0e}"]


def many_free_vectors(sets: Sets) -> None:
    """Time a gradient with thousands of free support vectors, beside its fit."""
    lines = (
        [name, *in_new_process(_cost, sets.split(name, MANY_ROWS), SHAPES[name][2] == 0)]
        for name in ("magic", "covtype20k", "cpu_act", "california_housing")
    )
    times = ("Fit, s", "First gradient, s", "Gradient, s", "In fits")
    header = ("Set", "Free vectors", *times, "Relative error")
    print_table("A gradient with many free support vectors", header, lines)
