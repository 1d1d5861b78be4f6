"""The commands that use a saved model: `predict`, `evaluate` and `export`."""

import contextlib
import csv
import dataclasses
import json
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector, is_regressor

from jaxsvm import evaluation
from jaxsvm.cli.rows import NUMBER, announced, read, with_checked_labels
from jaxsvm.cli.screen import as_table, printable
from jaxsvm.cli.train import check_outputs
from jaxsvm.fitting.kernel_choice import is_precomputed
from jaxsvm.io.atomic import replacing
from jaxsvm.io.dataset import Dataset
from jaxsvm.io.file_model import FileModel, features_of
from jaxsvm.io.libsvm_model import is_libsvm_model, read_indexed_model
from jaxsvm.io.libsvm_rows import read_rows
from jaxsvm.io.onnx import write_onnx
from jaxsvm.io.saving import load
from jaxsvm.preprocessing.remarks import TableWarning
from jaxsvm.rows.matrix import Table, tidy
from jaxsvm.selection.conformal import intervals_around

_FORMULA = re.compile(r'(?:^|[,;])"*(?=[=+@-].| +[=@].)')


def export(options: Namespace) -> None:
    if Path(options.file).resolve() == Path(options.model).resolve():
        raise ValueError(f"{options.file} would overwrite the model")
    is_libsvm = is_libsvm_model(options.model)
    write_onnx(
        read_indexed_model(options.model)[0] if is_libsvm else load(options.model), options.file
    )


class _Opened(NamedTuple):
    """A saved model and the rows of DATA."""

    model: FileModel | BaseEstimator
    svm: BaseEstimator
    data: Dataset
    X: Table  # as `svm` takes them

    @property
    def given(self) -> "Dataset | Table":
        """The rows as `model` takes them."""
        return self.X if self.model is self.svm else self.data


def _opened(options: Namespace, keep: Sequence[str] = (), label: bool | None = None) -> _Opened:
    """`keep` and `label` are as for `read_data`."""
    if is_libsvm_model(options.model):
        if keep:
            raise ValueError("--keep applies only to tables")
        svm, first_index = read_indexed_model(options.model)
        if getattr(options, "probability", False) and is_classifier(svm):
            svm.set_params(break_ties=True)  # the most probable class, as in `svm-predict -b 1`
        data = announced(
            read_rows(options.data, svm, first_index, options.encoding, options.skip_lines)
        )
        return _Opened(svm, svm, data, tidy(data.features, dense=is_precomputed(svm.kernel)))
    model = load(options.model)
    if not isinstance(model, FileModel):
        raise ValueError(
            f"{options.model} was saved from Python, and does not say how to read a data file; "
            "use jaxsvm.load, or make a model with --out"
        )
    # A name of the training file may itself have a comma.
    known = getattr(model.schema, "file_names", ())
    keep = [name for given in keep for name in ([given] if given in known else given.split(","))]
    choices = {"skip_lines": options.skip_lines, "day_first": options.day_first, "keep": keep}
    # A one-class model predicts no label.
    label = False if is_outlier_detector(model.estimator) else label
    data = read(options.data, options, like=model.schema, label=label, **choices)
    return _Opened(model, model.estimator, data, features_of(data, model.schema))


@contextlib.contextmanager
def _encoding_again() -> Iterator[None]:
    """The rows have been encoded once, which gave their warnings."""
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        yield


def evaluate(options: Namespace) -> None:
    """Print the report of a saved model on labelled rows, beside that of its own test."""
    check_outputs([options.model, options.data], None, options.plot)
    model, svm, data, X = opened = _opened(options)
    earlier = getattr(model, "tested", None) or {}
    options.type = earlier.get("type") or _type_of(svm)
    if options.plot and options.type == "rank":
        raise ValueError("--plot has no picture of a ranking")
    data = with_checked_labels(options, data, options.data)
    rows: list[Any] = [
        opened.given,
        data.labels,
        *([data.queries] if options.type == "rank" else []),
    ]
    with _encoding_again():
        result = evaluation.report(model, None, rows, **_dependence(earlier, data))
    result = {"type": options.type} | result
    with contextlib.ExitStack() as drafts:
        if options.plot:
            from jaxsvm.cli.figures import draw_evaluation

            image = drafts.enter_context(replacing(options.plot))
            draw_evaluation(options.plot, svm, X, rows[1], image)
        print(json.dumps(result, allow_nan=False) if options.json else as_table(result), flush=True)


def _type_of(svm: BaseEstimator) -> str:
    """For a model that does not keep the --type that it was given."""
    tasks = {"svc": is_classifier, "svr": is_regressor, "one-class": is_outlier_detector}
    return next((name for name, is_task in tasks.items() if is_task(svm)), "rank")


def _dependence(earlier: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """The groups or times of training's flags, if DATA has them. They widen the intervals."""
    if earlier.get("group") and data.queries is not None:
        return {"groups": data.queries}
    times = data.features.get(earlier["time"]) if earlier.get("time") else None
    return {} if times is None or times.isna().any() else {"times": times.to_numpy()}


def predict(options: Namespace) -> None:
    """Print each row's prediction, or as CSV all that the flags ask for."""
    model, svm, data, X = opened = _opened(options, options.keep, label=False)
    _refuse_absent(options, opened)
    label = getattr(getattr(model, "schema", None), "label", None)
    typed = label.typed if label else {}
    classes = svm.classes_.tolist() if is_classifier(svm) else []
    shown = {label: _cell(typed.get(str(label), str(label))) for label in classes}
    labels = [shown.get(label, label) for label in svm.predict(X).tolist()]
    kept = data.kept if options.keep and data.kept is not None else {}
    columns = [*((_cell(name), list(map(_cell, kept[name]))) for name in kept), ("label", labels)]
    if options.interval:
        ends = intervals_around(model.intervals, svm, X, options.interval)
        columns += zip(("lower", "upper"), ends.T.tolist(), strict=True)
    if options.scores:
        scores = svm.decision_function(X)
        names = ["score"] if scores.ndim == 1 else [f"score {name}" for name in shown.values()]
        columns += zip(names, _numbers(scores), strict=True)
    if options.probability:
        columns += zip(shown.values(), _numbers(svm.predict_proba(X)), strict=True)
    if options.explain:
        columns += _reasons(opened, options.explain, shown)
    if len(columns) == 1:
        sys.stdout.writelines(f"{label}\n" for label in labels)
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(name for name, _ in columns)
    writer.writerows(zip(*(cells for _, cells in columns), strict=True))


def _refuse_absent(options: Namespace, opened: _Opened) -> None:
    if options.probability and not hasattr(opened.svm, "predict_proba"):
        raise ValueError(f"{options.model} has no probabilities; fit it with --probability")
    if options.scores and not hasattr(opened.svm, "decision_function"):
        raise ValueError(
            f"{options.model} has no scores besides its predictions; leave out --scores"
        )
    if options.interval and getattr(opened.model, "intervals", None) is None:
        raise ValueError(
            f"{options.model} has no intervals; `jaxsvm tune` gives them to a regression"
        )


def _reasons(opened: _Opened, count: int, shown: dict[Any, str]) -> Iterator[tuple[str, list[str]]]:
    """The columns of --explain. `shown` has each class as it is printed."""
    with _encoding_again():
        found = evaluation.explain(opened.model, opened.given)
    if opened.model is opened.svm:  # a LIBSVM file knows its columns by their indices
        first = getattr(opened.data.schema, "first_index", 1)
        found = dataclasses.replace(found, columns=pd.RangeIndex(first, first + len(found.columns)))
    if found.classes:
        for title, classes in zip(
            ("for", "against"), zip(*found.classes, strict=True), strict=True
        ):
            yield title, [shown[label] for label in classes]
    yield "baseline", _numbers(found.baseline)[0]
    count = min(count, len(found.columns))
    by_row = [found.largest(row, count) for row in range(len(found.scores))]
    for k in range(count):
        yield f"column {k + 1}", [_cell(str(own[k][0])) if k < len(own) else "" for own in by_row]
        yield f"part {k + 1}", [f"{own[k][1]:.6g}" if k < len(own) else "" for own in by_row]


def _numbers(values: np.ndarray) -> list[list[str]]:
    """A list for each column."""
    return [[f"{value:.6g}" for value in column] for column in np.atleast_2d(values.T).tolist()]


def _cell(label: str) -> str:
    """A spreadsheet would run what starts as a formula does, in any cell that it splits off."""
    return label if NUMBER.fullmatch(label) else _FORMULA.sub(r"\g<0>'", printable(label))
