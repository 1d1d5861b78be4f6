"""A command's rows: reading them, and which are kept back to test on."""

import dataclasses
import re
import sys
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from jaxsvm import evaluation
from jaxsvm.cli.screen import printable
from jaxsvm.evaluation.summary import Rows
from jaxsvm.io.columns import column_position
from jaxsvm.io.data import read_data
from jaxsvm.io.dataset import Dataset, FileSchema, Schema
from jaxsvm.io.file_model import features_of
from jaxsvm.models.pairs import MAX_CLASSES
from jaxsvm.preprocessing.remarks import quote
from jaxsvm.preprocessing.schema import CLOCK_REACH
from jaxsvm.rows.matrix import stacked_rows

NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")


def tell(*notes: str | None) -> None:
    for note in filter(None, notes):
        print(printable(note), file=sys.stderr)


def read(path: str, options: Namespace, **choices: Any) -> Dataset:
    layout = {
        name: getattr(options, name) for name in ("encoding", "header", "separator", "decimal")
    }
    return announced(read_data(path, **layout, **choices))


def announced(data: Dataset) -> Dataset:
    tell(*data.notes)
    for warning in data.warnings:
        warnings.warn(printable(warning), stacklevel=1)
    return data


def with_checked_labels(options: Namespace, data: Dataset, path: str) -> Dataset:
    labels = data.labels
    if options.type == "one-class":
        return data
    if labels is None:
        raise ValueError(f"{path} has no labels")
    if options.type == "rank" and (data.queries is None or (data.queries == "").any()):
        raise ValueError(f"{path}: ranking needs a qid, or a cell of a query column, in every row")
    if not options.type.endswith("svc"):
        if labels.dtype.kind == "U" and all(map(NUMBER.fullmatch, np.unique(labels))):
            return dataclasses.replace(
                data, labels=labels.astype(float)
            )  # 007 is a code only as a class
        if labels.dtype.kind not in "iuf":
            task = "ranking" if options.type == "rank" else "regression"
            raise ValueError(f"{path}: {task} needs numeric labels; choose others with --label")
    elif (labels.dtype.kind == "f" and (labels % 1).any()) or len(np.unique(labels)) > MAX_CLASSES:
        raise ValueError(
            f"{path}: the labels have fractions or over {MAX_CLASSES} values, so they are not "
            "classes. Give --type svr for regression, or choose another column with --label"
        )
    return data


def time_column(options: Namespace, data: Dataset) -> str | None:
    """The name of the column that --time gives by name or by number."""
    if options.time is None:
        return None
    if not isinstance(data.schema, FileSchema):
        raise ValueError("--time applies only to tables")
    return data.schema.file_names[column_position(data.schema.file_names, options.time, "--time")]


def keys_of(options: Namespace, data: Dataset) -> np.ndarray:
    """For each row, its time or its group. With neither, only copies of a row are a group."""
    if (name := time_column(options, data)) is None:
        is_grouped = options.group is not None or options.type == "rank"
        return (
            data.queries
            if is_grouped and data.queries is not None
            else evaluation.copies(data.features, data.labels)
        )
    times = data.features.get(name)
    if times is None or times.dtype.kind not in "iufmM":
        raise ValueError(f"--time {quote(name)} must hold dates or numbers, and not be dropped")
    if times.isna().any():
        raise ValueError(
            f"--time {quote(name)} is missing in {times.isna().sum()} rows; fill it in"
        )
    return times.to_numpy()


def rows_of(options: Namespace, schema: Schema, data: Dataset) -> Rows:
    """The arguments of `fit`: X, y and, for a ranking, the queries."""
    X = features_of(data, schema)
    return (X, data.labels, data.queries) if options.type == "rank" else (X, data.labels)


def stopped(
    options: Namespace, schema: Schema, training: Dataset, reach: float = CLOCK_REACH
) -> Schema:
    """A fitted schema whose dates and counters stop `reach` times their span after `training`."""
    if not isinstance(schema, FileSchema):
        return schema
    return schema.with_ceilings(training.features, reach, time_column(options, training))


def held_out(options: Namespace, data: Dataset) -> np.ndarray:
    """The mask of the rows that are kept back to test on."""
    keys = {"times" if options.time else "groups": keys_of(options, data)}
    classes = data.labels if options.type.endswith("svc") else None
    fraction = 0 if options.test else options.test_fraction
    is_test = evaluation.hold_out(
        data.features.shape[0], fraction, classes=classes, seed=options.seed, **keys
    )
    if fraction and not is_test.any() and (options.group or options.time):
        raise ValueError("there are too few groups or times to hold any out; raise --test-fraction")
    return is_test


def read_test(options: Namespace, schema: Schema, train: Dataset) -> Dataset:
    """The rows of --test, with their times even if the fitted `schema` makes no feature of them."""
    if (name := time_column(options, train)) and name not in schema.sources:
        assert isinstance(schema, FileSchema)
        assert isinstance(train.schema, FileSchema)
        clock = [column for column in train.schema.columns if column.name == name]
        schema = dataclasses.replace(schema, columns=schema.columns + clock)
    return with_checked_labels(options, read(options.test, options, like=schema), options.test)


def count_overlap(options: Namespace, train: Dataset, test: Dataset) -> int:
    """How many test rows are not shown to be of new groups, or later. A warning names any."""
    keys, known = keys_of(options, test), keys_of(options, train)
    if options.time:
        count, fault = np.sum(keys <= known.max()), f"are no later in {quote(options.time)} than"
    elif test.queries is None:
        count, fault = len(keys), f"have no {quote(options.group)} to tell them from"
    else:
        count = np.isin(keys.astype(str), [*known.astype(str), ""]).sum()
        fault = f"may share their {quote(options.group)} with"
    if count:
        warnings.warn(
            f"{count} of the {len(keys)} test rows {fault} some training rows, so the test error "
            f"is not that of {'later rows' if options.time else 'new groups'}.",
            stacklevel=1,
        )
    return int(count)


def joined(options: Namespace, train: Dataset, test: Dataset) -> Dataset:
    """The rows of the training file, and then those of the test file."""
    parts, labels, queries = (train, test), None, None
    if isinstance(train.features, pd.DataFrame):
        features = pd.concat([part.features for part in parts], ignore_index=True)
    else:
        features = stacked_rows([part.features for part in parts])
    if options.type != "one-class":
        labels = np.concatenate([np.asarray(part.labels) for part in parts])
    if train.queries is not None:
        more = np.full(test.features.shape[0], "") if test.queries is None else test.queries
        # Two files may each number their queries from 1, but a group is the same in both.
        mark = "test " if options.type == "rank" else ""
        queries = np.concatenate([train.queries.astype(str), np.char.add(mark, more.astype(str))])
    return Dataset(features, labels, train.schema, queries=queries)
