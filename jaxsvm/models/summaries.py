"""What a model prints in a notebook: a few lines, and none of its arrays."""

from typing import Any

import equinox as eqx
import numpy as np

from jaxsvm.runtime.arrays import is_traced

# A longer array, such as a width for each feature, shows only its ends so as to fit on a line.
MOST_NUMBERS = 6


def model_summary(model: Any) -> str:
    """Return a line with a model's class, its kernel, its size, and how its solve ended."""
    try:
        details = [*_sizes(model), f"status: {model.report.status}"]
    except (AttributeError, TypeError, IndexError):
        # The pytree only has a model's structure, as the `in_axes` of `vmap` does.
        return eqx.tree_pformat(model)
    return f"{type(model).__name__}({', '.join(details)})"


def on_one_line(value: object) -> str:
    """Return the `repr` of a kernel or an estimator on one line, with long arrays cut short."""
    with np.printoptions(precision=4, threshold=MOST_NUMBERS, edgeitems=MOST_NUMBERS // 2):
        return " ".join(repr(value).split()).replace("( ", "(").replace(" )", ")")


def _sizes(model: Any) -> list[str]:
    """Return the phrases that describe a model's kernel and size."""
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
