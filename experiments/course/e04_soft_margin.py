"""The soft margin over a range of C.

A row may now fall short of the margin by its slack, ξᵢ = max(0, 1 − yᵢ(⟨w, xᵢ⟩ + b)). The hinge
loss minimises ½‖w‖² + C Σ ξᵢ, and the squared hinge minimises ½‖w‖² + C Σ ξᵢ². A larger C buys less
slack with a narrower margin. A row is on the wrong side if its slack is over 1.
"""

import numpy as np
from matplotlib import pyplot

import jaxsvm
from experiments.course.lab import EXACT, Lab
from experiments.course.report import Report
from jaxsvm.kernels import Linear

C_VALUES = (0.01, 0.1, 1.0, 100.0)


def run(lab: Lab, report: Report) -> None:
    X, y = lab.nlinsep()
    _, axes = pyplot.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
    for loss in ("hinge", "squared_hinge"):
        rows = []
        for C, ax in zip(C_VALUES, axes.flat, strict=True):
            model = jaxsvm.fit_svc(Linear(), X, y, C, loss=loss, **EXACT)
            slacks = np.maximum(1 - y * model.decision_function(X), 0)
            rows.append(
                {
                    "C": C,
                    "w": model.weights,
                    "b": model.bias,
                    "margin": model.margin,
                    "Σξ": slacks.sum(),
                    "wrong": (slacks > 1).sum(),
                    "support vectors": model.support.sum(),
                }
            )
            if loss == "hinge":
                jaxsvm.plot.decision_plane(model, X, y, ax).set_title(f"C = {C:g}")
        report.table(
            loss, f"How does the solution move with C, for the {loss.replace('_', ' ')}?", rows
        )

    for ax in (axes[0, 0], *axes[1]):  # One legend serves all four.
        ax.get_legend().remove()
    report.figure("04_soft_margin", "The margin narrows as C grows", axes)
