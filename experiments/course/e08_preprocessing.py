"""Three kinds of preprocessing by three kernels.

A kernel sees only distances or inner products, so the scale of the features changes the model. Each
of the nine combinations is a cell of this experiment's table, and none is tuned yet.
"""

from collections.abc import Iterator
from typing import Any

from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

import jaxsvm
from experiments.course.lab import Lab, Split
from experiments.course.report import Report

PREPROCESSING = {
    "scaled to −1…1": MinMaxScaler((-1, 1)),
    "unit length": Normalizer(),
    "standardised": StandardScaler(),
}
# These are ⟨x, z⟩, exp(−‖x − z‖² / 2) and (⟨x, z⟩ + 1)².
KERNELS: dict[str, dict[str, Any]] = {
    "linear": {},
    "rbf": {"gamma": 0.5},
    "poly": {"degree": 2, "gamma": 1.0, "coef0": 1.0},
}


def cells(lab: Lab) -> Iterator[tuple[dict[str, Any], Split, jaxsvm.SVC]]:
    """Yield each cell's name, its data, and its untuned SVM."""
    data = lab.cancer().split(lab.seed)
    for name, transformer in PREPROCESSING.items():
        for kernel, arguments in KERNELS.items():
            cell = {"preprocessing": name, "kernel": kernel}
            yield cell, data.transformed(transformer), jaxsvm.SVC(kernel=kernel, **arguments)


def run(lab: Lab, report: Report) -> None:
    rows = []
    for cell, data, svm in cells(lab):
        svm.fit(data.X, data.y)
        rows.append(cell | data.errors(svm) | {"support vectors": len(svm.support_)})
    report.table("cells", "What are the errors at C = 1, σ = 1 and degree 2?", rows)
