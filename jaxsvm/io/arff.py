"""Weka's ARFF files, through the LIAC parser that scikit-learn bundles.

SciPy's parser drops surplus cells in silence, and reads no strings, sparse rows or accents.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxsvm.io.columns import choose_columns, to_dataset
from jaxsvm.io.dataset import Dataset, Options, TableSchema
from jaxsvm.io.encodings import kind_of
from jaxsvm.io.layout import MAX_COLUMNS
from jaxsvm.io.lines import Lines
from jaxsvm.io.wording import counted, quote

# Sparse rows are filled with their zeros, and this many cells take about 2 GiB on the way.
MAX_FILLED_CELLS = 50_000_000

_ATTRIBUTE = re.compile(r"""@attribute\s+('.*?(?<!\\)'|".*?"|[^\s{]+)\s*(.*)""", re.IGNORECASE)
# The parser would cut the fraction off an "integer", which Weka keeps, and it knows no dates.
_TYPES = {"integer": "real", "numeric": "real", "real": "real", "date": "string"}
_WHOLE_NUMBER = re.compile(r"0|[-+]?[1-9][0-9]{0,14}")


def is_arff(lines: Lines) -> bool:
    stripped = (line.strip() for line in lines)
    first = next((line for line in stripped if line and not line.startswith("%")), "")
    return bool(re.match(r"@relation\s", first, re.IGNORECASE))


def read_arff(lines: Lines, options: Options, like: TableSchema | None) -> Dataset:
    attributes, frame = _parse(lines)
    columns = choose_columns([name for name, _ in attributes], len(attributes), options, like)
    for position, (_, kind) in enumerate(attributes):
        column = columns[position]
        is_numbered = isinstance(kind, list) and all(_WHOLE_NUMBER.fullmatch(str(v)) for v in kind)
        if kind == "REAL":
            frame[position] = frame[position].astype(float)
        elif not like and not (is_numbered and column["role"] == "label"):
            is_open = kind == "STRING" and column["role"] == "feature" and "values" not in column
            if is_open and (found := kind_of(frame[position])):
                column["kind"] = found
            column["values"] = []
    # The file lists its values, so two spellings are two values.
    return to_dataset(frame, columns, True, replace(options, exact_text=True, decimal="."), like)


def _parse(lines: Lines) -> tuple[list[tuple[str, Any]], pd.DataFrame]:
    """The attributes' names and types, and the rows by line number."""
    from sklearn.externals import _arff

    number, line = 0, ""

    def numbered_lines() -> Iterator[str]:
        nonlocal number, line
        for text in lines:
            number, line = number + 1, text.strip()
            yield _declaration(line) if line.startswith("@") else line

    attributes: list[tuple[str, Any]] = []
    rows, filled = {}, 0
    try:
        content = _arff.load(numbered_lines(), return_type=_arff.DENSE_GEN)
        attributes = content["attributes"]
        for row in content["data"] if len(attributes) <= MAX_COLUMNS else ():
            rows[number] = row
            filled += len(row) * line.startswith("{")
            if filled > MAX_FILLED_CELLS:
                break
    except (_arff.ArffException, ValueError, IndexError) as error:
        cause = _cause(type(error).__name__, line, len(attributes))
        raise ValueError(f"line {number}, {quote(line)}: {cause}") from error
    if len(attributes) > MAX_COLUMNS or filled > MAX_FILLED_CELLS:
        raise ValueError(
            f"the limits are {MAX_COLUMNS:,} attributes and {MAX_FILLED_CELLS:,} cells in sparse "
            "rows, zeros included; wider data belongs in a LIBSVM file"
        )
    if not rows:
        raise ValueError("there are no data rows")
    index = pd.Index(list(rows), name="line")
    return attributes, pd.DataFrame(list(rows.values()), index, dtype=object)


def _declaration(line: str) -> str:
    """A line of the header as the parser needs it: single spaces, and no range after a type."""
    if line.lower().startswith("@relation"):
        return "@relation unused"
    if not (match := _ATTRIBUTE.fullmatch(line)):
        return line
    name, kind = match.groups()
    if not kind.startswith("{"):
        word = re.split(r"\W", kind.lower())[0]
        kind = _TYPES.get(word, word)
    return f"@attribute {name} {kind}"


def _cause(error: str, line: str, n_attributes: int) -> str:
    if error == "BadAttributeName":
        return "another attribute has this name"
    if line.lower().startswith("@attribute") and error != "BadLayout":
        return "an attribute needs a name and a type: numeric, string, date, or values in {braces}"
    if not n_attributes:
        return "an ARFF file has @relation, then each @attribute, then @data"
    if re.search(r",\s*\{[^,{}]*\}$", line):
        return "rows with weights are not supported"
    if error == "BadNominalValue":
        return "a value is not among those that its @attribute lists"
    if error == "BadNumericalValue":
        return "a value of a numeric attribute is not a number"
    return (
        f"a row needs {counted(n_attributes, 'value')} between commas, "
        "with quotes round any that has a space"
    )
