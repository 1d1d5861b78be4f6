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
from jaxsvm.io.columns import column_position
from jaxsvm.io.data import read_data
from jaxsvm.io.dataset import Dataset, FileSchema
from jaxsvm.models.pairs import MAX_CLASSES
from jaxsvm.preprocessing.remarks import quote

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


def keys_of(options: Namespace, data: Dataset) -> np.ndarray:
    """For each row, its time or its group. With neither, only copies of a row are a group."""
    if options.time is None:
        is_grouped = options.group is not None or options.type == "rank"
        return (
            data.queries
            if is_grouped and data.queries is not None
            else evaluation.copies(data.features)
        )
    if not isinstance(data.schema, FileSchema):
        raise ValueError("--time applies only to tables")
    name = data.schema.file_names[column_position(data.schema.file_names, options.time, "--time")]
    times = data.features.get(name)
    if times is None or times.dtype.kind not in "iufmM":
        raise ValueError(f"--time {quote(name)} must be a feature that holds dates or numbers")
    if times.isna().any():
        raise ValueError(
            f"--time {quote(name)} is missing in {times.isna().sum()} rows; fill it in"
        )
    return times.to_numpy()


def split(options: Namespace, data: Dataset) -> dict[str, Dataset]:
    """A table's parts keep their rows' places in the file as their index."""
    keys = {"times" if options.time else "groups": keys_of(options, data)}
    classes = data.labels if options.type.endswith("svc") else None
    fraction = 0 if options.test else options.test_fraction
    held = evaluation.hold_out(
        data.features.shape[0], fraction, classes=classes, seed=options.seed, **keys
    )
    if fraction and not held.any() and (options.group or options.time):
        raise ValueError("there are too few groups or times to hold any out; raise --test-fraction")
    masks = {"train": ~held} | ({"test": held} if held.any() else {})
    parts = {name: data.take(mask) for name, mask in masks.items()}
    for name, part in parts.items():
        if isinstance(part.features, pd.DataFrame):
            part.features.index = np.flatnonzero(masks[name])
    return parts
