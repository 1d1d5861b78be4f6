"""Carrying a tested model's scale over to more rows, so that its parameters still suit them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxsvm.fitting.kernel_choice import Gamma, arguments_of, sum_of, terms_with_widths
from jaxsvm.io.dataset import Schema
from jaxsvm.kernels import Kernel
from jaxsvm.preprocessing.column import Quantity
from jaxsvm.preprocessing.matrix import Matrix, MatrixSchema


def with_scales_of(tested: Any, schema: Schema) -> Schema:
    """Return `schema` with its numbers scaled as in `tested`, a schema of the same kind.

    A column that was constant there, which its scale of 1 shows, keeps its new scale.
    """
    if isinstance(schema, MatrixSchema):
        old = pd.DataFrame({"offset": tested.offsets, "scale": tested.scales}, tested.used)
        new = pd.DataFrame({"offset": schema.offsets, "scale": schema.scales}, schema.used)
        new.update(old[old["scale"] != 1])
        offsets = 0.0 if schema.is_sparse else new["offset"].to_numpy()
        return replace(schema, offsets=offsets, scales=new["scale"].to_numpy())
    fields = ("median", "tail", "knots", "ranks", "offset", "scale")
    scales = {
        column.name: {field: getattr(column, field) for field in fields}
        for column in tested.columns
        if isinstance(column, Quantity) and column.scale != 1
    }
    columns = [replace(column, **scales.get(column.name, {})) for column in schema.columns]
    return replace(schema, columns=columns)


def clip_far_values(X: Matrix, is_test: np.ndarray) -> tuple[Matrix, int]:
    """Return X with far values clipped to the training range, and the most that a feature has.

    A value is far if it is outside that range by over half the range's length. A feature that was
    constant in training has no range, so its far values are counted but left as they are.
    """
    training, X = X[~is_test], X.copy()
    low, high = training.min(axis=0), training.max(axis=0)
    values, features = X, np.broadcast_to(np.arange(X.shape[1]), X.shape)
    if not isinstance(X, np.ndarray):
        values, features = X.data, X.indices
        low, high = (end.toarray().ravel()[features] for end in (low, high))
    is_far = abs(values - (low + high) / 2) > high - low
    np.clip(values, low, high, out=values, where=is_far & (low < high))
    return X, int(np.bincount(features[is_far], minlength=1).max())


def kernel_params(kernel: Kernel, tested: Schema, schema: Schema) -> dict[str, Any]:
    """Return the arguments that give the tested kernel on the features of `schema`.

    γ is a number in them, since "scale" would give another kernel on other rows.
    """
    if terms := terms_with_widths(kernel):
        extended = (term._replace(gamma=_extended(term.gamma, tested, schema)) for term in terms)
        return {"kernel": sum_of(extended)}
    arguments = arguments_of(kernel)
    if arguments is None or "gamma" not in arguments:
        return {}
    arguments = {name: np.asarray(value).tolist() for name, value in arguments.items()}
    return arguments | {"gamma": _extended(arguments["gamma"], tested, schema)}


def _extended(gammas: Gamma, tested: Schema, schema: Schema) -> Gamma:
    """Return a γ for each feature of `schema`, from those of `tested`. A single γ stays.

    A new feature takes the median γ of its column, or of the table if its column is new too.
    """
    if not np.ndim(gammas):
        return gammas
    by_feature = dict(zip(tested.feature_names, np.asarray(gammas), strict=True))
    by_column = pd.Series(gammas).groupby(np.array(tested.sources)).median()
    medians = by_column.reindex(schema.sources, fill_value=np.median(gammas))
    return np.array(list(map(by_feature.get, schema.feature_names, medians)))
