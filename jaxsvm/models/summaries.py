"""What a model prints in a notebook: a few lines, and none of its arrays."""

from typing import Any

import equinox as eqx
import numpy as np

from jaxsvm.runtime.arrays import is_traced

# Longer arrays, such as a width for each feature, show only their ends.
MOST_NUMBERS = 6


def model_summary(model: Any) -> str:
    """The kind of a fitting function's model, its kernel, its size, and how its solve ended."""
    try:
        details = [*_sizes(model), f"status: {model.report.status}"]
    except (
        AttributeError,
        TypeError,
        IndexError,
    ):  # it only has a model's shape, as `in_axes` does
        return eqx.tree_pformat(model)
    return f"{type(model).__name__}({', '.join(details)})"


def on_one_line(value: object) -> str:
    """The `repr` of a kernel or an estimator, with only the ends of its long arrays."""
    with np.printoptions(precision=4, threshold=MOST_NUMBERS, edgeitems=MOST_NUMBERS // 2):
        return " ".join(repr(value).split()).replace("( ", "(").replace(" )", ")")


def _sizes(model: Any) -> list[str]:
    if not hasattr(model, "kernel"):
        return [f"{model.weights.shape[-1]} features"]
    details = [on_one_line(model.kernel)]
    if hasattr(model, "n_classes"):
        details.append(f"{model.n_classes} classes")
    *batch, n_rows = (support := model.support).shape
    if batch:
        return [*details, f"a batch of shape {tuple(batch)} on {n_rows} rows"]
    count = "<traced>" if is_traced(support) else np.count_nonzero(support)
    return [*details, f"{count} support vectors of {n_rows} rows"]
