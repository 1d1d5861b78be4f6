"""LIBSVM data files, which have a label and then `index:value` pairs on each line.

scikit-learn's reader is not used, since it refuses unsorted indices and its errors name no line.
"""

import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxsvm.io.dataset import Dataset
from jaxsvm.io.labels import labels_of
from jaxsvm.io.lines import Lines
from jaxsvm.io.sample import SAMPLE_ROWS
from jaxsvm.preprocessing.column import MAX_MAGNITUDE, OUT_OF_RANGE
from jaxsvm.preprocessing.matrix import MatrixSchema
from jaxsvm.preprocessing.remarks import Remarks, counted, quote

# The widest of LIBSVM's public sets, kdd2012, has about 55 million features.
MAX_INDEX = 100_000_000

_NUMBER = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
_PAIR = rf"[0-9]++:{_NUMBER}"
_QID = r"(?i:qid):(\S++)"
# The groups of a line are its label, its query and all its pairs.
_LINE = re.compile(rf"(?:({_NUMBER})(?: |$))?+(?:{_QID}(?: |$))?+((?:{_PAIR}(?: |$))*+)")
# This also matches a faulty pair, so that its file is refused as a LIBSVM file.
_PAIR_LIKE = re.compile(r"((?i:qid)|-?[0-9]+):[^:,;]*(,[0-9]*)?")


class LibsvmRows(NamedTuple):
    """The rows of a LIBSVM file, before their indices are matched to a model's columns."""

    line_numbers: tuple[int, ...]
    labels: np.ndarray | None
    queries: tuple[str | None, ...]  # Each is a row's `qid`.
    matrix: sparse.csr_matrix  # Column k holds index k, with any zeros that the file states.


def take_columns(matrix: sparse.csr_matrix, first: int, width: int) -> sparse.csr_matrix:
    """Return `width` columns from the column `first` on. Any that the matrix lacks are zero."""
    part = matrix[:, first : first + width]
    part.resize(part.shape[0], width)
    return part


def _tokens(line: str) -> list[str]:
    """Return the words of a line, up to any comment."""
    return line.partition("#")[0].split()


def is_libsvm(lines: Lines) -> bool:
    """Return whether most tokens, labels aside, are pairs. A table may hold times such as 10:30."""
    rows = filter(None, (_tokens(line[:2000]) for line in lines))  # A long line's start will do.
    votes = 0
    for first, *rest in islice(rows, SAMPLE_ROWS):
        # "2024-05-01 10:30,7" is a row of a table.
        is_label = not re.search(r"[0-9][-/.][0-9]+[-/.]|[,;].*[^0-9,]", first)
        votes += bool(re.fullmatch(_PAIR, first))
        votes += sum(1 if is_label and _PAIR_LIKE.fullmatch(token) else -1 for token in rest)
    return votes > 0


def read_libsvm(lines: Lines, like: MatrixSchema | None, remarks: Remarks) -> Dataset:
    """Return the rows of a LIBSVM file, with the columns of the schema `like` if there is one."""
    rows = parse_rows(enumerate(lines, 1), needs_labels=not like)
    indices, values, height = rows.matrix.indices, rows.matrix.data, rows.matrix.shape[0]
    if not (like or indices.size):
        raise ValueError("no line has an index:value pair")
    first = like.first_index if like else min(int(indices.min()), 1)
    schema = like or MatrixSchema(first_index=first, width=rows.matrix.shape[1] - first)
    features = take_columns(rows.matrix, first, schema.width)
    features.eliminate_zeros()
    is_outside = (indices < first) | (indices >= first + schema.width)
    if (ignored := indices[is_outside & (values != 0)]).size:
        remarks.warn(
            f"Ignored {counted(ignored.size, 'value')} at indices that the training file lacks, "
            f"such as {ignored[0]}"
        )
    if not like and height > 1 and np.array_equal(values[indices == 0], np.arange(height) + 1):
        remarks.warn(
            "Index 0 numbers the rows, as it does with a precomputed kernel, and is read as a "
            "feature. For SVC(kernel='precomputed') in Python, take features[:, 1:]"
        )
    queries = None
    if any(rows.queries):
        queries = np.array([(qid.lstrip("0") or "0") if qid else "" for qid in rows.queries])
    return Dataset(features, rows.labels, schema, queries=queries)


def parse_rows(
    lines: Iterable[tuple[int, str]], needs_labels: bool = False, largest: float = MAX_MAGNITUDE
) -> LibsvmRows:
    """Parse numbered lines of data or of support vectors, and skip blank lines and comments.

    Every row must have a label if any has, or if `needs_labels` is set. No value may be beyond
    ±`largest`. A ValueError names the line of any fault.
    """
    parts = []
    for number, line in lines:
        if text := " ".join(_tokens(line)):
            match = _LINE.match(text)
            assert match, "each of its parts is optional"
            if match.end() < len(text):
                raise ValueError(f"line {number}: {_describe_bad_token(text, match.end())}")
            parts.append((number, *match.groups()))
    if not parts:
        raise ValueError("there are no data rows")
    line_numbers, label_texts, queries, pair_texts = zip(*parts, strict=True)

    labels = None
    if needs_labels or any(label_texts):
        if None in label_texts:
            raise ValueError(f"line {line_numbers[label_texts.index(None)]}: the label is missing")
        labels = labels_of(list(label_texts))
        if (is_huge := np.abs(labels) > largest).any():
            raise ValueError(f"line {line_numbers[is_huge.argmax()]}: the label {OUT_OF_RANGE}")
    return LibsvmRows(line_numbers, labels, queries, _to_matrix(pair_texts, line_numbers, largest))


def _to_matrix(
    pair_texts: tuple[str, ...], line_numbers: tuple[int, ...], largest: float
) -> sparse.csr_matrix:
    """Convert each row's well-formed pairs, all in one call, to a matrix with sorted indices."""
    starts = np.cumsum([0, *(text.count(":") for text in pair_texts)])
    numbers = np.fromstring(" ".join(filter(None, pair_texts)).replace(":", " "), sep=" ")
    indices, values = numbers[0::2], numbers[1::2]

    def refuse(is_wrong: np.ndarray, indices: np.ndarray, cause: str) -> None:
        """Raise an error that names the line and the index of the first wrong pair."""
        if is_wrong.any():
            line = line_numbers[np.searchsorted(starts, is_wrong.argmax(), side="right") - 1]
            raise ValueError(f"line {line}: index {indices[is_wrong.argmax()]:.15g} {cause}")

    refuse(indices > MAX_INDEX, indices, f"is past the limit of {MAX_INDEX:,}")
    refuse(np.abs(values) > largest, indices, f"has a value that {OUT_OF_RANGE}")
    shape = len(pair_texts), int(indices.max(initial=0)) + 1
    matrix = sparse.csr_matrix((values.copy(), indices.astype(np.int32), starts), shape)
    matrix.sort_indices()
    is_repeated = np.diff(matrix.indices, prepend=-1) == 0
    is_repeated[starts[starts < matrix.nnz]] = False  # A row may start as the one above ended.
    refuse(is_repeated, matrix.indices, "is repeated")
    return matrix


def _describe_bad_token(line: str, start: int) -> str:
    """Say what is wrong with the token at `start`, which is where a line stops being valid."""
    token = line[start:].split()[0]
    if start == 0 and ":" not in token:
        return f"the label {quote(token)} is not a finite number"
    return f"{quote(token)} is not index:value, with a whole index and a finite number, like 3:0.5"
