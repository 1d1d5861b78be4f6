"""Polynomial and RBF kernels.

A kernel takes the place of the inner product in the dual, which makes the boundary a curve. The
polynomial kernel is (⟨x, z⟩ + 1)ᵈ, and the RBF kernel is exp(−‖x − z‖² / 2σ²). A higher degree, a
smaller σ and a larger C each let the boundary follow the training rows more closely.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jaxsvm
from experiments.course.lab import EXACT, Lab
from experiments.course.report import Report
from jaxsvm import kernels

C_VALUES = (0.1, 10.0)


def polynomial(d: Any, x: Any, z: Any) -> Any:
    """Return the polynomial kernel's value for two rows."""
    return (x @ z + 1) ** d


def run(lab: Lab, report: Report) -> None:
    X, y = lab.nlinsep()

    def fit_polynomial(C: Any, d: Any) -> jaxsvm.Model:
        # `vmap` can vary a custom kernel's parameter, but not the degree of `kernels.Polynomial`.
        return jaxsvm.fit_svc(kernels.Custom(polynomial, d), X, y, C, **EXACT)

    def fit_rbf(C: Any, σ: Any) -> jaxsvm.Model:
        return jaxsvm.fit_svc(kernels.RBF(σ), X, y, C, **EXACT)

    def compare(family: str, fit: Callable, name: str, values: Sequence[float]) -> None:
        """Report a table and a figure of the models for each C and each value of one parameter."""
        rows = []
        for C in C_VALUES:
            for value in values:
                model = fit(C, value)
                error, n_support = 100 * (model.predict(X) != y).mean(), model.support.sum()
                rows.append(
                    {"C": C, name: value, "train error": error, "support vectors": n_support}
                )
        report.table(family, f"How do C and {name} change the {family} model?", rows)
        axes = jaxsvm.plot.panel(fit, {"C": C_VALUES, name: values}, X, y)
        report.figure(f"05_{family}", f"The {family} kernel over C and {name}", axes)

    compare("polynomial", fit_polynomial, "d", (2, 3, 5))
    compare("rbf", fit_rbf, "σ", (0.15, 0.5, 2))
