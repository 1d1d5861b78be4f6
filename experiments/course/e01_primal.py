"""The hard margin, solved in the primal.

The hyperplane ⟨w, x⟩ + b = 0 with the widest margin minimises ½‖w‖², subject to yᵢ(⟨w, xᵢ⟩ + b) ≥ 1
for every row. A constraint is active if it holds with equality, and its row then lies on the edge
of the margin. Only such rows can be support vectors.
"""

import numpy as np

import jaxsvm
from experiments.course.lab import EXACT, Lab
from experiments.course.report import Report


def run(lab: Lab, report: Report) -> None:
    X, y = lab.linsep()
    model = jaxsvm.fit_primal(X, y, tol=EXACT["tol"])
    if not model.report.converged:
        raise ValueError(f"linsep has no hard margin: {model.report.status}.")

    report.answer(
        "What is the hyperplane?", w=model.weights, dimension=len(model.weights), b=model.bias
    )
    report.answer("How wide is the margin, 1/‖w‖?", margin=model.margin)
    active = np.flatnonzero(np.isclose(y * model.decision_function(X), 1, atol=1e-6))
    report.answer("Which constraints are active?", active_rows=active, constraints=len(y))
    report.answer("How many support vectors are there?", support_vectors=model.support.sum())
    report.figure("01_primal", "The hard margin on linsep", jaxsvm.plot.decision_plane(model, X, y))
