"""Reading a command's data file, and turning it into the arguments of `fit`."""

import dataclasses
import re
import warnings
from argparse import Namespace
from typing import Any

import numpy as np

from jaxsvm.cli.defaults import type_of
from jaxsvm.cli.flags import CLASSIFIERS
from jaxsvm.cli.output import tell
from jaxsvm.cli.screen import printable
from jaxsvm.evaluation.summary import Rows
from jaxsvm.io.data import read_data
from jaxsvm.io.dataset import Dataset, FileSchema, Schema
from jaxsvm.io.file_model import features_of
from jaxsvm.io.roles import column_position
from jaxsvm.models.pairs import MAX_CLASSES
from jaxsvm.preprocessing.number import has_fractions
from jaxsvm.preprocessing.schema import CLOCK_REACH

NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")


def read(path: str, options: Namespace, **choices: Any) -> Dataset:
    """Read a file in the layout that the flags give. `choices` are also for `read_data`."""
    data = read_data(
        path,
        encoding=options.encoding,
        header=options.header,
        separator=options.separator,
        decimal=options.decimal,
        **choices,
    )
    return announced(data)


def announced(data: Dataset) -> Dataset:
    """Show the notes and warnings from reading `data`, and return it."""
    tell(*data.notes)
    for warning in data.warnings:
        warnings.warn(printable(warning), stacklevel=1)
    return data


def read_training(options: Namespace) -> Dataset:
    """Read DATA to train on. If no flag gave `options.type`, its labels settle that."""
    is_ranking = options.type == "rank"
    data = read(
        options.data,
        options,
        label=False if options.no_label else options.label,
        query=options.query or is_ranking,
        group=options.group,
        drop=options.drop,
        text=options.text,
        exact_text=options.exact_text,
        skip_lines=options.skip_lines,
        day_first=options.day_first,
    )
    if data.queries is not None and not is_ranking and not options.group:
        warnings.warn("qid is ignored. To rank within queries, give --type rank.", stacklevel=1)
    if options.type is None:
        options.type, note = type_of(options, data.labels)
        tell(note)
    if options.type == "one-class" and isinstance(data.schema, FileSchema):
        schema = data.schema.for_novelty(data.features, time_column(options, data))
        data = dataclasses.replace(data, schema=schema)
    return with_checked_labels(options, data, options.data)


def read_test(options: Namespace, schema: Schema, training: Dataset) -> Dataset:
    """Read the file of --test, with its times even if the fitted `schema` has no use for them."""
    name = time_column(options, training)
    if name and name not in schema.sources:
        assert isinstance(schema, FileSchema)
        assert isinstance(training.schema, FileSchema)
        times = [column for column in training.schema.columns if column.name == name]
        schema = dataclasses.replace(schema, columns=schema.columns + times)
    return with_checked_labels(options, read(options.test, options, like=schema), options.test)


def with_checked_labels(options: Namespace, data: Dataset, path: str) -> Dataset:
    """Return `data` with labels that suit the type of model, or say why they cannot."""
    labels = data.labels
    if options.type == "one-class":
        return data
    if labels is None:
        raise ValueError(f"{path} has no labels")
    if options.type == "rank" and (data.queries is None or (data.queries == "").any()):
        raise ValueError(f"{path}: ranking needs a qid, or a cell of a query column, in every row")
    if options.type in CLASSIFIERS:
        if (labels.dtype.kind == "f" and has_fractions(labels)) or len(
            np.unique(labels)
        ) > MAX_CLASSES:
            raise ValueError(
                f"{path}: the labels have fractions or over {MAX_CLASSES} values, so they are not "
                "classes. Give --type svr for regression, or choose another column with --label"
            )
    elif labels.dtype.kind == "U" and all(map(NUMBER.fullmatch, np.unique(labels))):
        # The reader keeps 007 as text, but it is a code only if it names a class.
        return dataclasses.replace(data, labels=labels.astype(float))
    elif labels.dtype.kind not in "iuf":
        task = "ranking" if options.type == "rank" else "regression"
        raise ValueError(f"{path}: {task} needs numeric labels; choose others with --label")
    return data


def time_column(options: Namespace, data: Dataset) -> str | None:
    """Return the name of the column that --time gives by name or by number, if any."""
    if options.time is None:
        return None
    if not isinstance(data.schema, FileSchema):
        raise ValueError("--time applies only to tables")
    return data.schema.file_names[column_position(data.schema.file_names, options.time, "--time")]


def rows_of(options: Namespace, schema: Schema, data: Dataset) -> Rows:
    """Return the arguments of `fit` under a fitted schema: X, y and any queries of a ranking."""
    X = features_of(data, schema)
    return (X, data.labels, data.queries) if options.type == "rank" else (X, data.labels)


def with_ceilings(
    options: Namespace, schema: Schema, training: Dataset, reach: float = CLOCK_REACH
) -> Schema:
    """Return a fitted schema that caps each date or counter, so that late rows stay within reach.

    A ceiling is `reach` times the column's span past its last value in `training`.
    """
    if not isinstance(schema, FileSchema):
        return schema
    return schema.with_ceilings(training.features, reach, time_column(options, training))
