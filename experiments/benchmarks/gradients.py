"""How near a gradient at the default `tol` is to that of the exact solution."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

import jaxsvm
from experiments.benchmarks.measure import print_table
from experiments.benchmarks.sets import Sets
from jaxsvm import kernels

PROBLEMS_OF_EACH, ROWS, FEATURES = 60, 256, 5
# A slope under this share of the whole gradient is too near zero to have a sign.
NEAR_ZERO = 0.05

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
    is_regression = "svr" in name or "regression" in name
    targets = problem.targets if is_regression else np.sign(problem.targets)
    (X, X_new), (y, y_new) = np.split(problem.rows, 2), np.split(targets, 2)
    sigma, C, share = jnp.exp(logs)
    model = FITS[name](X, y, sigma, C, share, **tol)
    scores = model.decision_function(X_new / sigma if "linear" in name else X_new)
    return ((scores - y_new) ** 2 if is_regression else jax.nn.softplus(-y_new * scores)).mean()


def _line(name: str, problems: list[Problem], dtype: DTypeLike) -> list[object]:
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
