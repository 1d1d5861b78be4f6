"""Polynomial and RBF kernels."""

from typing import Any

import jaxsvm
from experiments.course.lab import EXACT, Lab
from experiments.course.report import Report
from jaxsvm import kernels

C_VALUES = (0.1, 10.0)


def polynomial(d: Any) -> kernels.Kernel:
    """`kernels.Polynomial(d)`, with the degree as a leaf so that `vmap` can batch it."""
    return kernels.Custom(_power, d)


def _power(d: Any, x: Any, z: Any) -> Any:
    return (x @ z + 1) ** d


def run(lab: Lab, report: Report) -> None:
    X, y = lab.nlinsep()
    families = {
        "polynomial": (polynomial, "d", (2, 3, 5)),
        "rbf": (kernels.RBF, "σ", (0.15, 0.5, 2)),
    }
    for family, (kernel_of, name, values) in families.items():

        def fit(C: Any, kernel_of: Any = kernel_of, **parameter: Any) -> jaxsvm.Model:
            return jaxsvm.fit_svc(kernel_of(*parameter.values()), X, y, C, **EXACT)

        rows = []
        for C in C_VALUES:
            for value in values:
                model = fit(C, value=value)
                error = 100 * (model.predict(X) != y).mean()
                rows.append(
                    {
                        "C": C,
                        name: value,
                        "train error": error,
                        "support vectors": model.support.sum(),
                    }
                )
        report.table(family, f"How do C and {name} change the {family} model?", rows)
        axes = jaxsvm.plot.panel(fit, {"C": C_VALUES, name: values}, X, y)
        report.figure(f"05_{family}", f"The {family} kernel over C and {name}", axes)
