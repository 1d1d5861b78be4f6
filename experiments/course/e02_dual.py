"""The hard margin, solved in the dual.

The dual has one multiplier αᵢ for each of the primal's constraints. It maximises Σαᵢ − ½ Σ
αᵢαⱼyᵢyⱼ⟨xᵢ, xⱼ⟩, subject to α ≥ 0 and Σαᵢyᵢ = 0. Both problems are convex, so they have the same
optimum and give the same hyperplane.
"""

import numpy as np

import jaxsvm
from experiments.course.lab import EXACT, Lab
from experiments.course.report import Report
from jaxsvm.kernels import Linear


def run(lab: Lab, report: Report) -> None:
    X, y = lab.linsep()
    # An infinite C allows no row inside the margin.
    dual = jaxsvm.fit_svc(Linear(), X, y, np.inf, **EXACT)
    primal = jaxsvm.fit_primal(X, y, tol=EXACT["tol"])
    if not dual.report.converged:
        raise ValueError(f"linsep has no hard margin: {dual.report.status}.")
    alpha, support = np.asarray(dual.alpha), np.asarray(dual.support)
    report.answer("What is the dimension of α?", dimension=len(alpha), not_zero=support.sum())

    w = (alpha * y) @ X
    report.answer("What is w = Σ αᵢyᵢxᵢ?", w=w)
    difference = np.abs(np.append(w - primal.weights, dual.bias - primal.bias)).max()
    report.answer("Is it the primal's hyperplane?", largest_difference=difference)

    # Each support vector has ⟨w, x⟩ + b = y. So b follows from any one, or from one of each class.
    x_plus, x_minus = X[support & (y > 0)][0], X[support & (y < 0)][0]
    report.answer(
        "Do the two formulas for b agree?",
        mean_over_support_vectors=(y - X @ w)[support].mean(),
        from_two_points=-0.5 * w @ (x_plus + x_minus),
    )
    # Any feasible α gives a lower bound on the optimum, and any feasible w an upper bound.
    lower = jaxsvm.dual_objective(Linear(), X, y, alpha, np.inf)
    upper = 0.5 * primal.weights @ primal.weights
    report.answer("Is there a duality gap?", primal=upper, dual=lower, gap=upper - lower)

    distances = np.asarray(dual.decision_function(X) * dual.margin)
    nearest = np.argsort(np.abs(distances))[:6]
    rows = [
        {"row": i, "y": int(y[i]), "signed distance": distances[i], "α": alpha[i]} for i in nearest
    ]
    report.table("distances", "How far from the hyperplane are the nearest rows?", rows)

    # ½‖w‖² is strictly convex, so w is unique, and each class's nearest rows then fix b.
    scores = X @ w
    b_range = (1 - scores[y > 0].min(), -1 - scores[y < 0].max())
    report.answer("Is the hyperplane unique? w is, and b may lie in", range_of_b=b_range)
    # α solves the linear system Σ αᵢyᵢ(xᵢ, 1) = (w, 0) over the active rows.
    is_active = np.isclose(y * (scores + dual.bias), 1, atol=1e-6)
    active = np.column_stack([X, np.ones(len(y))])[is_active]
    report.answer(
        "Is α unique? It is if the active rows (xᵢ, 1) are linearly independent.",
        active_rows=len(active),
        independent=np.linalg.matrix_rank(active) == len(active),
    )
