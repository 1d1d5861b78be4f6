"""The commands that use a saved model: `predict` and `export`."""

import csv
import re
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from jaxsvm.cli.rows import NUMBER, announced, read
from jaxsvm.cli.screen import printable
from jaxsvm.io.dataset import FileSchema
from jaxsvm.io.file_model import FileModel, features_of
from jaxsvm.io.libsvm_model import is_libsvm_model, read_indexed_model
from jaxsvm.io.libsvm_rows import read_rows
from jaxsvm.io.onnx import write_onnx
from jaxsvm.io.saving import load
from jaxsvm.rows.matrix import Table

_FORMULA = re.compile(r'(?:^|[,;])"*(?=[=+@-].| +[=@].)')


def export(options: Namespace) -> None:
    if Path(options.file).resolve() == Path(options.model).resolve():
        raise ValueError(f"{options.file} would overwrite the model")
    is_libsvm = is_libsvm_model(options.model)
    write_onnx(
        read_indexed_model(options.model)[0] if is_libsvm else load(options.model), options.file
    )


def _model_and_rows(
    options: Namespace,
) -> tuple[BaseEstimator, Table, dict[str, str], pd.DataFrame | None]:
    """The estimator, its input, how its classes were typed, and the columns to keep."""
    if is_libsvm_model(options.model):
        if options.keep:
            raise ValueError("--keep applies only to tables")
        svm, first_index = read_indexed_model(options.model)
        if options.probability and is_classifier(svm):
            svm.set_params(break_ties=True)  # the most probable class, as in `svm-predict -b 1`
        rows = read_rows(options.data, svm, first_index, options.encoding, options.skip_lines)
        X = announced(rows).features
        return svm, X.toarray() if svm.kernel == "precomputed" else X, {}, None
    model = load(options.model)
    if not isinstance(model, FileModel):
        raise ValueError(
            f"{options.model} was saved from Python, and does not say how to read a data file; "
            "use jaxsvm.load, or make a model with --out"
        )
    schema, choices = (
        model.schema,
        {"skip_lines": options.skip_lines, "day_first": options.day_first},
    )
    # A name of the training file may itself have a comma.
    known = getattr(schema, "file_names", ())
    keep = [
        name for given in options.keep for name in ([given] if given in known else given.split(","))
    ]
    rows = read(options.data, options, like=schema, label=False, keep=keep, **choices)
    typed = schema.label.typed if isinstance(schema, FileSchema) and schema.label else {}
    return model.estimator, features_of(rows, schema), typed, rows.kept


def predict(options: Namespace) -> None:
    svm, X, typed, kept = _model_and_rows(options)
    if options.probability and not hasattr(svm, "predict_proba"):
        raise ValueError(f"{options.model} has no probabilities; fit it with --probability")
    if options.scores and not hasattr(svm, "decision_function"):
        raise ValueError(
            f"{options.model} has no scores besides its predictions; leave out --scores"
        )
    classes = svm.classes_.tolist() if is_classifier(svm) else []
    shown = {label: _cell(typed.get(str(label), str(label))) for label in classes}
    labels = [shown.get(label, label) for label in svm.predict(X).tolist()]
    if not (options.probability or options.scores or options.keep):
        sys.stdout.writelines(f"{label}\n" for label in labels)
        return
    columns = [] if kept is None else [(_cell(name), list(map(_cell, kept[name]))) for name in kept]
    columns.append(("label", labels))
    if options.scores:
        scores = svm.decision_function(X)
        names = ["score"] if scores.ndim == 1 else [f"score {name}" for name in shown.values()]
        columns += zip(names, _numbers(scores), strict=True)
    if options.probability:
        columns += zip(shown.values(), _numbers(svm.predict_proba(X)), strict=True)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(name for name, _ in columns)
    writer.writerows(zip(*(cells for _, cells in columns), strict=True))


def _numbers(values: np.ndarray) -> list[list[str]]:
    """A list for each column."""
    return [[f"{value:.6g}" for value in column] for column in np.atleast_2d(values.T).tolist()]


def _cell(label: str) -> str:
    """A spreadsheet would run what starts as a formula does, in any cell that it splits off."""
    return label if NUMBER.fullmatch(label) else _FORMULA.sub(r"\g<0>'", printable(label))
