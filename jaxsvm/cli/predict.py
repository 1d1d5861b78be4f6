"""The command `predict`."""

import csv
import dataclasses
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxsvm import evaluation
from jaxsvm.cli.rows import NUMBER
from jaxsvm.cli.saved import Opened, open_model
from jaxsvm.cli.screen import printable
from jaxsvm.preprocessing.remarks import TableWarning

# A column of the output is its name and its cells. Names may repeat, so they are not keys.
Column = tuple[str, list[Any]]
# This finds where a spreadsheet would see a formula start, in any cell that it may split off.
_FORMULA = re.compile(r'(?:^|[,;])"*(?=[=+@-].| +[=@].)')


def predict(options: Namespace) -> None:
    """Print each row's prediction. If the flags ask for more, print it all as CSV."""
    opened = open_model(options)
    _refuse_absent(options, opened)
    columns = list(_columns(options, opened))
    if len(columns) == 1:
        sys.stdout.writelines(f"{label}\n" for label in columns[0][1])
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(name for name, _ in columns)
    writer.writerows(zip(*(cells for _, cells in columns), strict=True))


def _refuse_absent(options: Namespace, opened: Opened) -> None:
    """Refuse a flag that asks for what this model does not have."""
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


def _columns(options: Namespace, opened: Opened) -> Iterator[Column]:
    """Yield the columns of the output, in order."""
    data, model, _, svm, X = opened
    spellings = _class_spellings(opened)
    if options.keep and data.kept is not None:
        yield from ((_cell(name), list(map(_cell, cells))) for name, cells in data.kept.items())
    yield "label", [spellings.get(label, label) for label in svm.predict(X).tolist()]
    if options.interval:
        ends = model.intervals.around(svm, X, options.interval)
        yield from zip(("lower", "upper"), ends.T.tolist(), strict=True)
    if options.scores:
        scores = svm.decision_function(X)
        names = ["score"] if scores.ndim == 1 else [f"score {name}" for name in spellings.values()]
        yield from _numbers(names, scores)
    if options.probability:
        yield from _numbers(spellings.values(), svm.predict_proba(X))
    if options.explain:
        yield from _explanation(opened, options.explain, spellings)


def _class_spellings(opened: Opened) -> dict[Any, str]:
    """Return each class as it is printed, which is as it was typed in the training file."""
    label = getattr(opened.data.schema, "label", None)
    typed = label.typed if label else {}
    classes = np.asarray(getattr(opened.svm, "classes_", [])).tolist()
    return {name: _cell(typed.get(str(name), str(name))) for name in classes}


def _explanation(opened: Opened, count: int, spellings: dict[Any, str]) -> Iterator[Column]:
    """Yield the columns of --explain: any rival classes, the baseline and the largest parts."""
    # Opening the model has already given the warnings about these rows.
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        found = evaluation.explain(opened.model, opened.rows)
    if opened.model is opened.svm:
        # A LIBSVM file knows its columns by their indices.
        first = getattr(opened.data.schema, "first_index", 1)
        found = dataclasses.replace(found, columns=pd.RangeIndex(first, first + len(found.columns)))
    if found.classes:
        yield "for", [spellings[winner] for winner, _ in found.classes]
        yield "against", [spellings[rival] for _, rival in found.classes]
    yield from _numbers(["baseline"], found.baseline)
    by_row = [found.largest(row, count) for row in range(len(found.scores))]
    for k in range(min(count, len(found.columns))):
        # A row that fewer columns move has empty cells.
        yield f"column {k + 1}", [_cell(str(row[k][0])) if k < len(row) else "" for row in by_row]
        yield f"part {k + 1}", [f"{row[k][1]:.6g}" if k < len(row) else "" for row in by_row]


def _numbers(names: Iterable[str], values: np.ndarray) -> Iterator[Column]:
    """Yield a vector, or each column of a matrix, under these names and to six digits."""
    for name, column in zip(names, np.atleast_2d(values.T).tolist(), strict=True):
        yield name, [f"{value:.6g}" for value in column]


def _cell(text: str) -> str:
    """Return the text with a ' before anything that a spreadsheet would run as a formula."""
    return text if NUMBER.fullmatch(text) else _FORMULA.sub(r"\g<0>'", printable(text))
