"""A fitted model as an ONNX graph of standard operators, in float64."""

import importlib.util
import os
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.base import BaseSVM
from jaxsvm.estimators.primal import Primal
from jaxsvm.io.atomic import replacing
from jaxsvm.io.encoder import TableEncoder
from jaxsvm.io.file_model import FileModel


def write_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, a pipeline or the command line's model, with its preprocessing.

    A table's model has an [n, 1] input for each column, and any other has `X`. The outputs are
    `label`, `scores` and any `probabilities`.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("ONNX export needs the onnx package: pip install 'jaxsvm[onnx]'")
    from jaxsvm.io.onnx import inputs, machine
    from jaxsvm.io.onnx.graph import Graph

    *steps, svm = _steps(model)
    if not isinstance(svm, BaseSVM | Primal):
        raise ValueError(f"A {type(svm).__name__} cannot be exported: it is no SVM of jaxsvm's.")
    graph, first = Graph(), [*steps, svm][0]
    if isinstance(first, FileModel):
        X, steps = inputs.preprocessed(graph, first.preprocessor, first.schema), steps[1:]
    elif isinstance(first, TableEncoder):
        X, steps = inputs.preprocessed(graph, first._preprocessor, first._schema), steps[1:]
    else:
        X = graph.input("X", float, getattr(first, "n_features_in_", 0) or svm._model.X.shape[1])
    for step in steps:
        X = inputs.scaled(X, step)
    content = graph.serialised(machine.outputs(svm, X))
    with replacing(path) as file:
        file.write(content)


def _steps(model: Any) -> list[Any]:
    """What the rows go through, in order."""
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [part for step in steps for part in _steps(step)]
    if isinstance(model, FileModel):
        return [model, *_steps(model.estimator)]
    check_is_fitted(model)
    return _steps(model.best_estimator_) if hasattr(model, "best_estimator_") else [model]
