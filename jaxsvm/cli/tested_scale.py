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


def with_scales_of(tested: Schema, schema: Schema) -> Schema:
    """`schema`, with its numbers scaled as in `tested`.

    A column that was constant there, which its scale of 1 shows, keeps the new scale.
    """
    if isinstance(schema, MatrixSchema):
        assert isinstance(tested, MatrixSchema)
        old, new = (
            pd.DataFrame({"offset": own.offsets, "scale": own.scales}, own.used)
            for own in (tested, schema)
        )
        new.update(old[old["scale"] != 1])
        offsets = 0.0 if schema.is_sparse else new["offset"].to_numpy()
        return replace(schema, offsets=offsets, scales=new["scale"].to_numpy())
    assert not isinstance(tested, MatrixSchema)
    names = ("median", "tail", "knots", "ranks", "offset", "scale")
    scales = {
        column.name: {name: getattr(column, name) for name in names}
        for column in tested.columns
        if isinstance(column, Quantity) and column.scale != 1
    }
    return replace(schema, columns=[replace(c, **scales.get(c.name, {})) for c in schema.columns])


def pulled_in(X: Matrix, is_test: np.ndarray) -> tuple[Matrix, int]:
    """X with each far value at the end of the training range, and the most that one feature has.

    A value is far if it is outside that range by over half its length. A feature that was
    constant in training has no range to be pulled into.
    """
    known, X = X[~is_test], X.copy()
    low, high = known.min(axis=0), known.max(axis=0)
    values, features = X, np.broadcast_to(np.arange(X.shape[1]), X.shape)
    if not isinstance(X, np.ndarray):
        values, features = X.data, X.indices
        low, high = (end.toarray().ravel()[features] for end in (low, high))
    is_far = abs(values - (low + high) / 2) > high - low
    np.clip(values, low, high, out=values, where=is_far & (low < high))
    return X, int(np.bincount(features[is_far], minlength=1).max())


def kernel_params(kernel: Kernel, tested: Schema, schema: Schema) -> dict[str, Any]:
    """The tested kernel's arguments, in which γ is a number and no longer "scale"."""
    if terms := terms_with_widths(kernel):
        widened = (term._replace(gamma=_widened(term.gamma, tested, schema)) for term in terms)
        return {"kernel": sum_of(widened)}
    if (named := arguments_of(kernel)) is None or "gamma" not in named:
        return {}
    named = {name: np.asarray(value).tolist() for name, value in named.items()}
    return named | {"gamma": _widened(named["gamma"], tested, schema)}


def _widened(gammas: Gamma, tested: Schema, schema: Schema) -> Gamma:
    """A new feature takes the width that is usual in its column, or else in the table."""
    if not np.ndim(gammas):
        return gammas
    by_name = dict(zip(tested.feature_names, np.asarray(gammas), strict=True))
    by_column = pd.Series(gammas).groupby(np.array(tested.sources)).median()
    usual = by_column.reindex(schema.sources, fill_value=np.median(gammas))
    return np.array(list(map(by_name.get, schema.feature_names, usual)))
