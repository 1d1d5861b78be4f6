"""The hard margin on data that no line separates.

No hyperplane meets all the primal's constraints, so the primal is infeasible. The dual is then
unbounded: there is a direction along which its objective grows for ever.
"""

import numpy as np

import jaxsvm
from experiments.course.lab import EXACT, Lab
from experiments.course.report import Report
from jaxsvm.kernels import Linear


def run(lab: Lab, report: Report) -> None:
    X, y = lab.nlinsep()
    primal = jaxsvm.fit_primal(X, y, tol=EXACT["tol"])
    report.answer("Is the primal feasible?", primal_status=str(primal.report.status))
    dual = jaxsvm.fit_svc(Linear(), X, y, np.inf, **EXACT)
    report.answer("Is the dual bounded?", dual_status=str(dual.report.status))

    # With these weights the two classes have the same mean, so w = 0 and the objective is Σα.
    direction = dual.alpha / dual.alpha.sum()
    rows = []
    for size in (1, 100, 10_000):
        objective = jaxsvm.dual_objective(Linear(), X, y, size * direction, np.inf)
        rows.append({"Σα": size, "dual objective": objective})
    report.table("ray", "How does the dual grow along the direction that the solver found?", rows)
