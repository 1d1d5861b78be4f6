"""Read a LIBSVM data file for a LIBSVM model, whose columns are matched by index."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from jaxsvm.io.data import errors_naming
from jaxsvm.io.dataset import Dataset
from jaxsvm.io.libsvm_data import LibsvmRows, parse_rows, take_columns
from jaxsvm.io.lines import read_lines
from jaxsvm.preprocessing.matrix import MatrixSchema


def read_rows(
    path: str | os.PathLike[str],
    svm: BaseEstimator,
    first_index: int,
    encoding: str,
    skip_lines: Sequence[int],
) -> Dataset:
    """Return the file's rows as `svm` takes them, given the index of its first column.

    An index that the model lacks gets an extra column, since it counts in a distance. Every
    support vector is zero there, so the order of those columns does not matter.
    """
    with errors_naming(path):
        lines = read_lines(Path(path), encoding, skip_lines)
        if b":" not in lines.content and re.search(rb"[,;|]|\S[ \t]+\S", lines.content):
            raise ValueError("a LIBSVM model names no columns, so it takes only a LIBSVM data file")
        rows, width = parse_rows(enumerate(lines, 1)), svm.shape_fit_[1]
        if svm.kernel == "precomputed":
            _check_kernel_rows(rows, width)
            schema = MatrixSchema(first_index=first_index, width=width)
            return Dataset(take_columns(rows.matrix, first_index, width), rows.labels, schema)
    matrix, warnings = rows.matrix, []
    columns = matrix.indices - first_index
    if matrix.data[columns < 0].any():
        warnings.append(
            f"{os.fspath(path)} uses index 0 and the model does not. If one counts "
            "features from 0 and the other from 1, the predictions are wrong."
        )
    is_outside = (columns < 0) | (columns >= width)
    extra, places = np.unique(columns[is_outside], return_inverse=True)
    columns[is_outside] = width + places
    schema = MatrixSchema(first_index=first_index, width=width + len(extra))
    features = sparse.csr_matrix(
        (matrix.data, columns, matrix.indptr), (matrix.shape[0], schema.width)
    )
    return Dataset(features.sorted_indices(), rows.labels, schema, warnings=tuple(warnings))


def _check_kernel_rows(rows: LibsvmRows, width: int) -> None:
    """Refuse a row of a precomputed kernel that leaves out a value, which would count as 0."""
    if (is_short := np.diff(take_columns(rows.matrix, 0, width + 1).indptr) <= width).any():
        raise ValueError(
            f"line {rows.line_numbers[is_short.argmax()]}: the model has a precomputed kernel, so "
            f"a row needs a serial number at index 0, and every kernel value from 1 to {width:,}"
        )
