"""Breast cancer with a linear kernel.

The first real data has nine measurements of each sample of cells. One split into training and test
rows gives one error rate, and many splits show how much of that rate is luck.
"""

import numpy as np
import pandas as pd

import jaxsvm
from experiments.course.lab import EXACT, Lab
from experiments.course.report import Report
from jaxsvm.kernels import Linear


def run(lab: Lab, report: Report) -> None:
    table = lab.cancer()
    data = table.split(lab.seed)
    for part, X, y in (("train", data.X, data.y), ("test", data.X_test, data.y_test)):
        frame = pd.DataFrame(np.column_stack([X, y]), columns=[*table.names, "class"])
        frame.to_csv(report.folder / f"bcw_{part}.csv", index=False, float_format="%.17g")
    report.answer(
        "How are the rows split, in bcw_train.csv and bcw_test.csv?",
        train=len(data.y),
        test=len(data.y_test),
    )

    model = jaxsvm.fit_svc(Linear(), data.X, data.y, C=1.0, **EXACT)
    report.table("errors", "What are the error rates at C = 1?", [data.errors(model)])
    rows = [
        dict(zip(table.names, data.X[i], strict=True)) | {"y": int(data.y[i]), "α": model.alpha[i]}
        for i in np.flatnonzero(model.support)
    ]
    report.table("support_vectors", f"Which are the {len(rows)} support vectors?", rows)

    results = []
    for seed in range(10 if lab.quick else 50):
        data = table.split(lab.seed + seed)
        model = jaxsvm.fit_svc(Linear(), data.X, data.y, C=1.0)
        results.append(data.errors(model) | {"support vectors": int(model.support.sum())})
    spread = pd.DataFrame(results).agg(["mean", "std"]).reset_index(names="")
    question = f"How much is the luck of the split? Over {len(results)}, with the default solver:"
    report.table("splits", question, spread.to_dict("records"))
