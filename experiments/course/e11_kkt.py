"""The KKT conditions.

A feasible α is optimal exactly if each row's margin yᵢf(xᵢ) agrees with it. The margin is at least
1 where αᵢ = 0, exactly 1 where 0 < αᵢ < C, and at most 1 where αᵢ = C. This is complementary
slackness.
"""

import jax
import jax.numpy as jnp

import jaxsvm
from experiments.course.lab import EXACT, Lab
from experiments.course.report import Report
from jaxsvm.kernels import RBF


def lagrangian(point: jax.Array) -> jax.Array:
    """Return the Lagrangian of a toy problem: minimise x² + y² subject to y − x = 1."""
    x, y, multiplier = point
    return x**2 + y**2 - multiplier * (y - x - 1)


def run(lab: Lab, report: Report) -> None:
    X, y = lab.nlinsep()
    kernel, C = RBF(0.5), 10.0
    model = jaxsvm.fit_svc(kernel, X, y, C, **EXACT)
    # A spoilt α shows what the residuals look like away from the optimum.
    candidates = {"the fit": (model.alpha, model.bias), "α doubled": (model.alpha * 2, model.bias)}
    rows = []
    for name, (alpha, bias) in candidates.items():
        residuals = jaxsvm.kkt_residuals(kernel, X, y, alpha, bias, C)._asdict()
        rows.append(
            {"point": name} | {key.replace("_", " "): value for key, value in residuals.items()}
        )
    report.table("residuals", "By how much is each condition broken?", rows)

    margins = y * model.decision_function(X)
    kinds = {
        "α = 0": model.alpha == 0,
        "0 < α < C": model.support & (model.alpha < C),
        "α = C": model.alpha == C,
    }
    rows = [
        {
            "rows with": name,
            "count": mask.sum(),
            "least yf": margins[mask].min(),
            "greatest yf": margins[mask].max(),
        }
        for name, mask in kinds.items()
        if mask.any()
    ]
    report.table("kinds", "Where does complementary slackness put each kind of row?", rows)

    # The Lagrangian is quadratic, so one Newton step finds where it is stationary.
    origin = jnp.zeros(3)
    point = -jnp.linalg.solve(jax.hessian(lagrangian)(origin), jax.grad(lagrangian)(origin))
    report.answer(
        "What is the least x² + y² on y − x = 1?",
        minimum=lagrangian(point),
        at=point[:2],
        multiplier=point[2],
    )
