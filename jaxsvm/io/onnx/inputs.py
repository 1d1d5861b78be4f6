"""From a graph's inputs to the SVM's features."""

import itertools
import math
from typing import Any

import numpy as np
from sklearn import preprocessing

from jaxsvm.io import cells
from jaxsvm.io.encodings import Categories, Cycle, Encoding, Gap, Words
from jaxsvm.io.onnx.graph import Graph, Value
from jaxsvm.io.preprocess import Preprocessor

SECONDS_PER_DAY = 86_400.0


def preprocessed(graph: Graph, fitted: Preprocessor, schema: Any) -> Value:
    """What `fitted.transform` gives."""
    if not fitted.input_names:
        numbers = graph.input("X", float, fitted.input_width).Gather(
            fitted.columns.astype(np.int64), axis=1
        )
        return (numbers - fitted.offsets) / fitted.scales
    described = {column["name"]: column for column in schema["columns"]}
    columns = {name: _input(graph, described[name]) for name in fitted.input_names}
    blocks = [
        _encoded(part, columns[part.column], schema["exact_text"]) for part in fitted.encodings
    ]
    if len(fitted.columns):
        numbers = graph.node(
            "Concat", *(columns[fitted.input_names[k]] for k in fitted.columns), axis=1
        )
        blocks.insert(0, _standardised(numbers, fitted))
    return graph.node("Concat", *blocks, axis=1)


def _input(graph: Graph, column: Any) -> Value:
    if column.get("kind") == "date":
        meaning = "seconds since 1970 in UTC; NaN if missing"
        return graph.input(column["name"], float, 1, meaning) / SECONDS_PER_DAY
    if "values" in column:
        return graph.input(column["name"], str, 1, "empty if missing")
    return graph.input(column["name"], float, 1, "NaN if missing")


def _standardised(numbers: Value, fitted: Preprocessor) -> Value:
    numbers, heavy = numbers.IsNaN().Where(fitted.medians, numbers), fitted.tails > 0
    if heavy.any():
        deviations = (numbers - fitted.medians) / np.where(heavy, fitted.tails, 1)
        tamed = deviations.Sign() * (deviations.Abs() + 1.0).Log()
        numbers = numbers.graph.node("Where", heavy, tamed, numbers)
    return (numbers - fitted.offsets) / fitted.scales


def _encoded(part: Encoding, values: Value, exact_text: bool) -> Value:
    match part:
        case Gap():
            return values.IsNaN().as_numbers()
        case Cycle():
            circle = 0.5 * (values * (math.tau / part.period) + [0, math.pi / 2]).Sin()
            return values.IsNaN().Where(0.0, circle)
        case Categories():
            features = _spellings(part, exact_text)
            feature = values.LabelEncoder(
                domain="ai.onnx.ml",
                keys_strings=list(features),
                values_int64s=list(features.values()),
                default_int64=part.other,
            )
            return feature.Equal(np.arange(len(part.names))).as_numbers()
        case Words():
            raise ValueError(
                f"The column {part.column!r} cannot be exported: it is free text, and standard "
                "ONNX cannot split that into words. Export a model that is trained without it."
            )


def _spellings(part: Categories, exact_text: bool) -> dict[str, int]:
    """ONNX has no portable way to fold letter case, so each usual spelling is listed."""
    exact = dict(zip(part.words, itertools.count())) | dict.fromkeys(
        sorted(cells.MISSING), part.missing
    )
    variants = {
        spelling + stop: feature
        for feature, word in enumerate(() if exact_text else part.words)
        for stem in [word.removesuffix(".")]
        for spelling in (stem, stem.lower(), stem.upper(), stem.title(), stem.capitalize())
        for stop in ("", ".")
    }
    return {
        before + word + after: feature
        for word, feature in (variants | exact).items()
        for before, after in itertools.product(("", " "), repeat=2)
    }


def scaled(X: Value, step: Any) -> Value:
    """What one of scikit-learn's scalers gives."""
    kind = type(step)
    if kind is preprocessing.MinMaxScaler:
        X = X * step.scale_.astype(float) + step.min_.astype(float)
        return X.Clip(*map(float, step.feature_range)) if step.clip else X
    if kind is preprocessing.Normalizer:
        size = {
            "l1": lambda: X.Abs().sum(1),
            "l2": lambda: (X * X).sum(1).Sqrt(),
            "max": lambda: X.Abs().ReduceMax([1]),
        }[step.norm]()
        return X / (size < 10 * np.finfo(float).eps).Where(1.0, size)
    if kind is preprocessing.StandardScaler:
        centre = step.mean_ if step.with_mean else None
    elif kind in (preprocessing.RobustScaler, preprocessing.MaxAbsScaler):
        centre = getattr(step, "center_", None)
    else:
        raise ValueError(f"The pipeline's {kind.__name__} cannot be exported to ONNX.")
    X = X if centre is None else X - centre.astype(float)
    X = X if step.scale_ is None else X / step.scale_.astype(float)
    return X.Clip(-1.0, 1.0) if getattr(step, "clip", False) else X
