"""Opening a saved model with rows for it, and the commands `evaluate` and `export`."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector
from sklearn.utils import get_tags

from jaxsvm import evaluation
from jaxsvm.cli.figures import panels_for
from jaxsvm.cli.output import check_outputs, write_results
from jaxsvm.cli.rows import announced, read, with_checked_labels
from jaxsvm.fitting.kernel_choice import is_precomputed
from jaxsvm.io.dataset import Dataset
from jaxsvm.io.file_model import FileModel, features_of
from jaxsvm.io.libsvm_model import is_libsvm_model, read_indexed_model
from jaxsvm.io.libsvm_rows import read_rows
from jaxsvm.io.onnx import write_onnx
from jaxsvm.io.saving import load
from jaxsvm.preprocessing.remarks import TableWarning
from jaxsvm.rows.matrix import Table, tidy


class Opened(NamedTuple):
    """A saved model and the rows of DATA. The `model` is a `FileModel`, or LIBSVM's `svm`."""

    data: Dataset
    model: Any
    rows: "Dataset | Table"  # The rows as `model` takes them.
    svm: BaseEstimator
    X: Table  # The rows as `svm` takes them.


def open_model(options: Namespace) -> Opened:
    """Load MODEL, and read DATA in the way that its training file was read."""
    if is_libsvm_model(options.model):
        return _open_libsvm_model(options)
    model = load(options.model)
    if not isinstance(model, FileModel):
        raise ValueError(
            f"{options.model} was saved from Python, and does not say how to read a data file; "
            "use jaxsvm.load, or make a model with --out"
        )
    # --keep takes a list, but a column of the training file may itself have a comma in its name.
    keep: list[str] = []
    for names in options.keep:
        keep += [names] if names in getattr(model.schema, "file_names", ()) else names.split(",")
    needs_labels = options.command == "evaluate" and not is_outlier_detector(model)
    data = read(
        options.data,
        options,
        like=model.schema,
        label=None if needs_labels else False,
        keep=keep,
        skip_lines=options.skip_lines,
        day_first=options.day_first,
    )
    return Opened(data, model, data, model.estimator, features_of(data, model.schema))


def _open_libsvm_model(options: Namespace) -> Opened:
    if options.keep:
        raise ValueError("--keep applies only to tables")
    svm, first_index = read_indexed_model(options.model)
    if options.probability and is_classifier(svm):
        # `svm-predict -b 1` gives the most probable class, and not the winner of the vote.
        svm.set_params(break_ties=True)
    data = read_rows(options.data, svm, first_index, options.encoding, options.skip_lines)
    X = tidy(data.features, dense=is_precomputed(svm.kernel))
    return Opened(announced(data), svm, X, svm, X)


def evaluate(options: Namespace) -> None:
    """Print the report of a saved model on labelled rows, beside its earlier test."""
    check_outputs(options)
    data, model, rows, svm, X = open_model(options)
    earlier = getattr(model, "tested", None) or {}
    # A LIBSVM model, or a file of an older release, does not keep its --type.
    types = {"classifier": "svc", "regressor": "svr", "outlier_detector": "one-class"}
    options.type = earlier.get("type") or types.get(get_tags(svm).estimator_type, "rank")
    if options.plot and options.type == "rank":
        raise ValueError("--plot has no picture of a ranking")
    y = with_checked_labels(options, data, options.data).labels
    test = (rows, y, data.queries) if options.type == "rank" else (rows, y)
    # Opening the model has already given the warnings about these rows.
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        report = evaluation.report(model, None, test, **_groups_or_times(earlier, data))
    panels = panels_for(options, svm, (X, y), test=(X, y), names=[])
    write_results(options, {"type": options.type} | report, panels)


def _groups_or_times(earlier: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """Return the column of training's --group or --time for `report`, if DATA has all of it."""
    if earlier.get("group") and data.queries is not None:
        return {"groups": data.queries}
    times = data.features.get(earlier["time"]) if earlier.get("time") else None
    return {} if times is None or times.isna().any() else {"times": times.to_numpy()}


def export(options: Namespace) -> None:
    """Write a saved model as ONNX."""
    if Path(options.file).resolve() == Path(options.model).resolve():
        raise ValueError(f"{options.file} would overwrite the model")
    is_libsvm = is_libsvm_model(options.model)
    model = read_indexed_model(options.model)[0] if is_libsvm else load(options.model)
    write_onnx(model, options.file)
