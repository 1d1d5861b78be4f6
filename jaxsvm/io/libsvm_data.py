"""LIBSVM data files: a label, then `index:value` pairs, on each line.

scikit-learn's reader refuses unsorted indices and names no line in its errors.
"""

import re
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxsvm.io.dataset import Dataset
from jaxsvm.io.labels import labels_of
from jaxsvm.io.lines import Lines
from jaxsvm.preprocessing.column import MAX_MAGNITUDE, OUT_OF_RANGE
from jaxsvm.preprocessing.matrix import MatrixSchema
from jaxsvm.preprocessing.remarks import counted, quote

# The widest of LIBSVM's public sets, kdd2012, has about 55 million features.
MAX_INDEX = 100_000_000
# How much of a file decides whether it is in this format.
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 2_000

_NUMBER = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
_PAIR = rf"[0-9]++:{_NUMBER}"
_QID = r"(?i:qid):(\S++)"
_LINE = re.compile(rf"(?:({_NUMBER})(?: |$))?+(?:{_QID}(?: |$))?+((?:{_PAIR}(?: |$))*+)")
_PAIR_LIKE = re.compile(r"((?i:qid)|-?[0-9]+):[^:,;]*(,[0-9]*)?")


class Entries(NamedTuple):
    line_numbers: list[int]  # of each row
    labels: np.ndarray | None
    rows: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    queries: list[str | None]  # of each row


def _tokens(line: str) -> list[str]:
    return line.partition("#")[0].split()


def is_libsvm(lines: Lines) -> bool:
    """Whether most tokens, labels aside, are pairs. A table may hold times such as 10:30."""
    rows = filter(None, (_tokens(line[:SAMPLE_CHARACTERS]) for line in lines))
    votes = 0
    for first, *rest in islice(rows, SAMPLE_LINES):
        # "2024-05-01 10:30,7" is a row of a table.
        labelled = not re.search(r"[0-9][-/.][0-9]+[-/.]|[,;].*[^0-9,]", first)
        votes += bool(re.fullmatch(_PAIR, first))
        votes += sum(1 if labelled and _PAIR_LIKE.fullmatch(token) else -1 for token in rest)
    return votes > 0


def read_libsvm(lines: Lines, like: MatrixSchema | None) -> Dataset:
    line_numbers, labels, rows, indices, values, qids = parse_entries(lines, needs_labels=not like)
    height, schema = len(line_numbers), like or _infer_schema(indices)
    columns = indices - schema.first_index
    inside = (columns >= 0) & (columns < schema.width)
    features = sparse.csr_matrix(
        (values[inside], (rows[inside], columns[inside])), shape=(height, schema.width)
    )
    features.eliminate_zeros()
    warnings, queries = [], None
    if (ignored := indices[~inside & (values != 0)]).size:
        warnings.append(
            f"Ignored {counted(ignored.size, 'value')} at indices that the training file lacks, "
            f"such as {ignored[0]}."
        )
    if not like and height > 1 and np.array_equal(values[indices == 0], np.arange(height) + 1):
        warnings.append(
            "Index 0 numbers the rows, as it does with a precomputed kernel, and is read as a "
            "feature. For SVC(kernel='precomputed') in Python, take features[:, 1:]."
        )
    if any(qids):
        queries = np.array([(qid.lstrip("0") or "0") if qid else "" for qid in qids])
    return Dataset(features, labels, schema, warnings=tuple(warnings), queries=queries)


def _infer_schema(indices: np.ndarray) -> MatrixSchema:
    if not indices.size:
        raise ValueError("no line has an index:value pair")
    first = min(int(indices.min()), 1)
    return MatrixSchema(first_index=first, width=int(indices.max()) + 1 - first)


def parse_entries(lines: Lines, needs_labels: bool) -> Entries:
    line_numbers, label_texts, queries, pair_texts = [], [], [], []
    for number, line in enumerate(lines, 1):
        if tokens := _tokens(line):
            match = _LINE.fullmatch(" ".join(tokens))
            if not match:
                raise ValueError(f"line {number}: {_bad_token(tokens)}")
            line_numbers.append(number)
            label_texts.append(match[1])
            queries.append(match[2])
            pair_texts.append(match[3])
    if not line_numbers:
        raise ValueError("there are no data rows")

    labels = None
    if needs_labels or any(label_texts):
        if None in label_texts:
            raise ValueError(f"line {line_numbers[label_texts.index(None)]}: the label is missing")
        labels = labels_of(label_texts)
        if (huge := np.abs(labels) > MAX_MAGNITUDE).any():
            raise ValueError(f"line {line_numbers[huge.argmax()]}: the label {OUT_OF_RANGE}")

    rows = np.repeat(np.arange(len(pair_texts)), [text.count(":") for text in pair_texts])
    pairs = np.fromstring(" ".join(filter(None, pair_texts)).replace(":", " "), sep=" ")
    indices, values = pairs[0::2], pairs[1::2]

    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            at = wrong.argmax()
            raise ValueError(f"line {line_numbers[rows[at]]}: index {indices[at]:.15g} {cause}")

    refuse(indices > MAX_INDEX, f"is past the limit of {MAX_INDEX:,}")
    refuse(np.abs(values) > MAX_MAGNITUDE, f"has a value that {OUT_OF_RANGE}")
    indices = indices.astype(np.int64)
    keys = rows * (MAX_INDEX + 1) + indices
    order = np.argsort(keys, kind="stable")
    indices, values = indices[order], values[order]
    refuse(np.diff(keys[order], prepend=-1) == 0, "is repeated")
    return Entries(line_numbers, labels, rows, indices, values, queries)


def _bad_token(tokens: list[str]) -> str:
    if ":" not in tokens[0]:
        label, *tokens = tokens
        if not re.fullmatch(_NUMBER, label):
            return f"the label {quote(label)} is not a finite number"
    if re.fullmatch(_QID, tokens[0]):
        tokens = tokens[1:]
    token = next(token for token in tokens if not re.fullmatch(_PAIR, token))
    return f"{quote(token)} is not index:value, with a whole index and a finite number, like 3:0.5"
