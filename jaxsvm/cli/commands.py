"""What each command does. Results go to standard output, and all else to standard error."""

import contextlib
import csv
import json
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from jaxsvm import evaluation
from jaxsvm.cli.estimators import FOR_COMMAND
from jaxsvm.cli.screen import as_table, printable
from jaxsvm.io.atomic import replacing
from jaxsvm.io.data import read_data
from jaxsvm.io.dataset import Dataset, FileSchema, Schema
from jaxsvm.io.file_model import FileModel
from jaxsvm.io.libsvm_model import is_libsvm_model, read_indexed_model
from jaxsvm.io.libsvm_rows import read_rows
from jaxsvm.io.onnx import write_onnx
from jaxsvm.io.saving import load, write_model
from jaxsvm.models.pairs import MAX_CLASSES
from jaxsvm.preprocessing.remarks import Remarks
from jaxsvm.rows.matrix import Table, stacked_rows

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_FORMULA = re.compile(r'(?:^|[,;])"*(?=[=+@-].| +[=@].)')


def run(options: Namespace) -> None:
    {"predict": _predict, "export": _export}.get(options.command, _train)(options)


def _tell(notes: tuple[str, ...]) -> None:
    for note in notes:
        print(printable(note), file=sys.stderr)


def _read(path: str, options: Namespace, **choices: Any) -> Dataset:
    layout = {
        name: getattr(options, name) for name in ("encoding", "header", "separator", "decimal")
    }
    return _announced(read_data(path, **layout, **choices))


def _announced(data: Dataset) -> Dataset:
    _tell(data.notes)
    for warning in data.warnings:
        warnings.warn(printable(warning), stacklevel=1)
    return data


def _train(options: Namespace) -> None:
    _check_outputs(options)
    names = ("drop", "text", "exact_text", "skip_lines", "day_first")
    choices = {name: getattr(options, name) for name in names}
    is_rank, label = options.type == "rank", False if options.no_label else options.label
    data = _read(options.data, options, label=label, query=options.query or is_rank, **choices)
    if data.queries is not None and not is_rank:
        warnings.warn("qid is ignored. To rank within queries, give --type rank.", stacklevel=1)
    parts = _split(options, _with_checked_labels(options, data, options.data))
    schema = data.schema.fit(parts["train"].features, not options.no_scale, remarks := Remarks())
    if options.test:
        test = _read(options.test, options, like=schema)
        parts["test"] = _with_checked_labels(options, test, options.test)
    _tell(tuple(remarks.notes))
    arrays = {name: _arguments(options, schema, part) for name, part in parts.items()}

    X, y, *_ = arrays["train"]
    estimator = FOR_COMMAND[options.command](options, y).fit(*arrays["train"])
    svm = getattr(estimator, "best_estimator_", estimator)
    if options.probability and not svm.probability:
        svm.set_params(probability=True, warm_start=True).fit(X, y)
    scoring = getattr(options, "scoring", None) or (
        "balanced_accuracy" if options.balanced else None
    )
    result = {"type": options.type} | evaluation.report(
        estimator, *arrays.values(), scoring=scoring
    )
    result["importances"] = evaluation.importances(svm, X, schema.sources, options.seed)
    if options.refit:
        svm = _refitted(estimator, *zip(*arrays.values(), strict=True))
        result["n_refit"] = result["n_train"] + result["n_test"]
    # Files take their places last, so that a failure anywhere leaves earlier ones as they were.
    with contextlib.ExitStack() as drafts:
        if options.out:
            model = FileModel(svm, schema, result["importances"])
            write_model(model, drafts.enter_context(replacing(options.out)))
        if options.plot:
            from jaxsvm.cli.figures import draw

            image = drafts.enter_context(replacing(options.plot))
            draw(options, estimator, X, y, schema.feature_names, image)
        print(json.dumps(result, allow_nan=False) if options.json else as_table(result), flush=True)
    if result.get("beats_baseline") is False:
        _tell((_no_better(options),))


def _arguments(options: Namespace, schema: Schema, part: Dataset) -> tuple[Any, ...]:
    """Those of `fit`."""
    X = schema.transform(part.features, Remarks())  # the file's warnings are given already
    return X, part.labels, *[part.queries] * (options.type == "rank")


def _refitted(
    estimator: BaseEstimator,
    matrices: Sequence[Table],
    labels: Sequence[Any],
    queries: Sequence[np.ndarray] = (),
) -> BaseEstimator:
    """On all the rows, with the tested model's preprocessing, parameters and threshold."""
    X = stacked_rows(matrices)
    y = None if any(part is None for part in labels) else np.concatenate(labels)
    if hasattr(estimator, "refitted"):
        return estimator.refitted(X, y)
    svm = clone(getattr(estimator, "best_estimator_", estimator))
    if not queries:
        return svm.fit(X, y)
    # Two files may each number their queries from 1.
    return svm.fit(
        X, y, np.concatenate([np.char.add(f"{k}:", q.astype(str)) for k, q in enumerate(queries)])
    )


def _no_better(options: Namespace) -> str:
    remedy = "Try `jaxsvm tune --kernel auto`, or find columns that tell more."
    if options.type.endswith("svc") and not (options.balanced or getattr(options, "scoring", None)):
        remedy = "If a class is rare, try `jaxsvm tune --kernel auto --scoring roc_auc` or `f1`."
    if options.type == "rank":
        remedy = "Try `jaxsvm tune --type rank --kernel rbf`, or find columns that tell more."
    return f"warning: On the test rows, the model is no better than a constant prediction. {remedy}"


def _check_outputs(options: Namespace) -> None:
    """Refuse now what would otherwise fail, or do harm, after all the work."""
    taken = [Path(path).resolve() for path in (options.data, options.test) if path]
    for flag, path in (("--out", options.out), ("--plot", options.plot)):
        if path is None:
            continue
        target = Path(path).resolve()
        if target in taken:
            raise ValueError(f"{flag} {path} would overwrite another file of this command")
        if target.is_dir() or not os.access(target.parent, os.W_OK):
            raise ValueError(
                f"{flag} {path} cannot be written: it must be a file in a writable folder"
            )
        taken.append(target)
    if options.plot:
        from jaxsvm.cli.figures import image_format

        image_format(options.plot)


def _with_checked_labels(options: Namespace, data: Dataset, path: str) -> Dataset:
    labels = data.labels
    if options.type == "one-class":
        return data
    if labels is None:
        raise ValueError(f"{path} has no labels")
    if options.type == "rank" and (data.queries is None or (data.queries == "").any()):
        raise ValueError(f"{path}: ranking needs a qid, or a cell of a query column, in every row")
    if not options.type.endswith("svc"):
        if labels.dtype.kind == "U" and all(map(_NUMBER.fullmatch, np.unique(labels))):
            return replace(data, labels=labels.astype(float))  # 007 is a code only as a class
        if labels.dtype.kind not in "iuf":
            task = "ranking" if options.type == "rank" else "regression"
            raise ValueError(f"{path}: {task} needs numeric labels; choose others with --label")
    elif (labels.dtype.kind == "f" and (labels % 1).any()) or len(np.unique(labels)) > MAX_CLASSES:
        raise ValueError(
            f"{path}: the labels have fractions or over {MAX_CLASSES} values, so they are not "
            "classes. Give --type svr for regression, or choose another column with --label"
        )
    return data


def _split(options: Namespace, data: Dataset) -> dict[str, Dataset]:
    if options.test:
        return {"train": data}
    held = evaluation.hold_out(
        data.features.shape[0],
        options.test_fraction,
        classes=data.labels if options.type.endswith("svc") else None,
        groups=data.queries if options.type == "rank" else None,
        seed=options.seed,
    )
    return {"train": data.take(~held)} | ({"test": data.take(held)} if held.any() else {})


def _export(options: Namespace) -> None:
    if Path(options.file).resolve() == Path(options.model).resolve():
        raise ValueError(f"{options.file} would overwrite the model")
    is_libsvm = is_libsvm_model(options.model)
    write_onnx(
        read_indexed_model(options.model)[0] if is_libsvm else load(options.model), options.file
    )


def _model_and_rows(options: Namespace) -> tuple[BaseEstimator, Table, dict[str, str]]:
    """The estimator, its input, and how its classes were typed."""
    if is_libsvm_model(options.model):
        svm, first_index = read_indexed_model(options.model)
        if options.probability and is_classifier(svm):
            svm.set_params(break_ties=True)  # the most probable class, as in `svm-predict -b 1`
        rows = read_rows(options.data, svm, first_index, options.encoding, options.skip_lines)
        X = _announced(rows).features
        return svm, X.toarray() if svm.kernel == "precomputed" else X, {}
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
    rows = _read(options.data, options, like=schema, label=False, **choices)
    typed = schema.label.typed if isinstance(schema, FileSchema) and schema.label else {}
    return model.estimator, schema.transform(rows.features, Remarks()), typed


def _predict(options: Namespace) -> None:
    svm, X, typed = _model_and_rows(options)
    if options.probability and not hasattr(svm, "predict_proba"):
        raise ValueError(f"{options.model} has no probabilities; fit it with --probability")
    labels = svm.predict(X).tolist()
    classes = svm.classes_.tolist() if is_classifier(svm) else []
    shown = {label: _cell(typed.get(str(label), str(label))) for label in classes}
    if not options.probability:
        sys.stdout.writelines(f"{shown.get(label, label)}\n" for label in labels)
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["label", *shown.values()])
    rows = zip(labels, svm.predict_proba(X).tolist(), strict=True)
    writer.writerows([shown[label], *(f"{p:.6g}" for p in row)] for label, row in rows)


def _cell(label: str) -> str:
    """A spreadsheet would run what starts as a formula does, in any cell that it splits off."""
    return label if _NUMBER.fullmatch(label) else _FORMULA.sub(r"\g<0>'", printable(label))
