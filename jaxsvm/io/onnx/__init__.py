"""Export a fitted model as an ONNX graph of standard operators, in float64."""

import os

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.io.atomic import replacing
from jaxsvm.io.extras import require
from jaxsvm.io.file_model import FileModel
from jaxsvm.preprocessing.encoder import TableEncoder


def write_onnx(model: BaseEstimator | FileModel, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, with its preprocessing, as a graph that runs without Python.

    A table's model has an input of shape [rows, 1] for each column, and any other has `X`. The
    outputs are `label`, `scores` and, if the model has them, `probabilities`.

    Parameters
    ----------
    model : estimator or FileModel
        A fitted estimator of this library, alone or at the end of a pipeline of `TableEncoder` and
        scikit-learn's scalers, or the command line's model.
    path : str or path-like
        The file to write. It is replaced only once the new one is complete.

    Raises
    ------
    ImportError
        If the `onnx` package is not installed.
    ValueError
        If the model has a part that standard operators cannot express, such as free text or a
        kernel of your own, or if the graph would be over 2 GiB.
    """
    require("onnx", "ONNX export", "onnx")
    from jaxsvm.io.onnx import machine, scalers
    from jaxsvm.onnx_graph import Graph

    *steps, svm = _steps(model)
    if not isinstance(svm, BaseSVM | Primal):
        raise ValueError(f"A {type(svm).__name__} cannot be exported: it is no SVM of jaxsvm's.")
    graph, first = Graph(), [*steps, svm][0]
    if isinstance(first, FileModel | TableEncoder):
        schema = first.schema if isinstance(first, FileModel) else first._schema
        X, steps = schema.to_onnx(graph), steps[1:]
    else:
        width = getattr(first, "n_features_in_", 0) or svm.shape_fit_[1]
        X = graph.input("X", float, width).finite()
    # Some operators fail on no rows, so an empty batch gets a row of zeros, and loses its answer.
    height = X.Shape(end=1)
    X = X.Pad(height.Equal(0).Where([0, 0, 1, 0], 0))
    for step in steps:
        X = scalers.scaled(X, step)
    outputs = {
        name: output._replace(value=output.value.Slice([0], height, [0]))
        for name, output in machine.outputs(svm, X).items()
    }
    content = graph.serialised(outputs)
    with replacing(path) as file:
        file.write(content)


def _steps(model: BaseEstimator | FileModel) -> list[BaseEstimator]:
    """Return the fitted steps that rows go through, in order, with searches and nesting undone."""
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [part for step in steps for part in _steps(step)]
    if isinstance(model, FileModel):
        return [model, *_steps(model.estimator)]
    check_is_fitted(model)
    return _steps(model.best_estimator_) if hasattr(model, "best_estimator_") else [model]
