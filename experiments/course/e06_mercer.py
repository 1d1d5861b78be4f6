"""A function that is no kernel.

A kernel is an inner product in some space, so none of its Gram matrices has a negative eigenvalue.
This is Mercer's condition. One set of rows can show that a function fails it, but cannot prove that
a function is a kernel.
"""

import jax.numpy as jnp

from experiments.course.lab import Lab
from experiments.course.report import Report
from jaxsvm import kernels


def run(lab: Lab, report: Report) -> None:
    X, _ = lab.nlinsep()
    functions = {
        "(⟨x, z⟩ + 1)³": kernels.Polynomial(3),
        "exp(−‖x − z‖² / 2)": kernels.RBF(1.0),
        "exp(−‖x − z‖ / 2)": kernels.Exponential(1.0),
        "tanh(⟨x, z⟩ − 1)": kernels.Sigmoid(1.0, -1.0),
        "‖x − z‖²": kernels.Custom(lambda _, x, z: jnp.sum((x - z) ** 2)),
    }
    rows = [
        {
            "function": formula,
            "smallest eigenvalue": kernels.smallest_eigenvalue(function, X),
            "may be a kernel": kernels.is_positive_semidefinite(function, X),
        }
        for formula, function in functions.items()
    ]
    report.table("functions", "Which functions pass Mercer's condition on nlinsep?", rows)
