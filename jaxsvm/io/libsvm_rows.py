"""The rows of a LIBSVM file as a LIBSVM model takes them, matched by index."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from jaxsvm.io.data import errors_naming, read_lines
from jaxsvm.io.dataset import Dataset
from jaxsvm.io.libsvm_data import Entries, parse_entries
from jaxsvm.preprocessing.matrix import MatrixSchema


def read_rows(
    path: str | os.PathLike[str],
    svm: BaseEstimator,
    first_index: int,
    encoding: str,
    skip_lines: Sequence[int],
) -> Dataset:
    """`first_index` is the index of the model's first column."""
    with errors_naming(path):
        lines = read_lines(Path(path), encoding, skip_lines)
        if b":" not in lines.content and re.search(rb"[,;|]|\S[ \t]+\S", lines.content):
            raise ValueError("a LIBSVM model names no columns, so it takes only a LIBSVM data file")
        entries = parse_entries(lines, needs_labels=False)
        rows, columns, values = entries.rows, entries.indices - first_index, entries.values
        width, warnings = svm.shape_fit_[1], []
        outside = (columns < 0) | (columns >= width)
        if svm.kernel == "precomputed":
            _check_kernel_rows(entries, width)
            rows, columns, values = rows[~outside], columns[~outside], values[~outside]
        else:
            if values[columns < 0].any():
                warnings.append(
                    f"{os.fspath(path)} uses index 0 and the model does not. If one counts "
                    "features from 0 and the other from 1, the predictions are wrong."
                )
            # They count in a distance. Every support vector is zero there, so any column will do.
            extra, places = np.unique(columns[outside], return_inverse=True)
            columns[outside] = width + places
            width += len(extra)
    features = sparse.csr_matrix((values, (rows, columns)), (len(entries.line_numbers), width))
    schema = MatrixSchema(first_index=first_index, width=width)
    return Dataset(features, entries.labels, schema, warnings=tuple(warnings))


def _check_kernel_rows(entries: Entries, width: int) -> None:
    needed = entries.rows[entries.indices <= width]
    if (short := np.bincount(needed, minlength=len(entries.line_numbers)) <= width).any():
        raise ValueError(
            f"line {entries.line_numbers[short.argmax()]}: the model has a precomputed kernel, so "
            f"a row needs a serial number at index 0, and every kernel value from 1 to {width:,}"
        )
