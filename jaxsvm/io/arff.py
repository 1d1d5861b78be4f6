"""Read Weka's ARFF files, through the LIAC parser that scikit-learn bundles.

SciPy's parser drops surplus cells in silence, and reads no strings, sparse rows or accents.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import pandas as pd

from jaxsvm.io.columns import MAX_COLUMNS, choose_roles, to_dataset
from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.io.lines import Lines
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.number import is_number
from jaxsvm.preprocessing.remarks import counted, quote

# An attribute is a name, and either a type or the list of nominal values.
_Attribute: TypeAlias = tuple[str, str | list[str | None]]

# Sparse rows are filled with their zeros, and this many cells take about 2 GiB on the way.
MAX_FILLED_CELLS = 50_000_000

_ATTRIBUTE = re.compile(r"""@attribute\s+('.*?(?<!\\)'|".*?"|[^\s{]+)\s*(.*)""", re.IGNORECASE)
# The parser would cut the fraction off an "integer", which Weka keeps, and it knows no dates.
_TYPES = {"integer": "real", "numeric": "real", "real": "real", "date": "string"}
_WHOLE_NUMBER = re.compile(r"0|[-+]?[1-9][0-9]{0,18}")
_BEFORE_COMMENT = re.compile(r"""(?:[^%'"]++|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|['"])*+""")
# These translate Java's SimpleDateFormat for `strptime`. A longer run means what its start does.
_DATE_FIELDS = {"y": "%Y", "yy": "%y", "yyy": "%Y", "M": "%m", "MMM": "%b", "MMMM": "%B", "d": "%d"}
_DATE_FIELDS |= {"D": "%j", "E": "%a", "EEEE": "%A", "H": "%H", "h": "%I", "m": "%M", "s": "%S"}
_DATE_FIELDS |= {"S": "%f", "a": "%p", "Z": "%z", "X": "%z", "z": "%Z"}


def is_arff(lines: Lines) -> bool:
    """Return whether the first line that is neither blank nor a comment is `@relation`."""
    stripped = (line.strip() for line in lines)
    first = next((line for line in stripped if line and not line.startswith("%")), "")
    return bool(re.match(r"@relation\s", first, re.IGNORECASE))


def read_arff(lines: Lines, options: Options, like: FileSchema | None) -> Dataset:
    """Return the rows of an ARFF file, with each column of the kind that its header declares."""
    attributes, formats, frame = _parse(lines)
    roles = choose_roles([name for name, _ in attributes], len(attributes), options, like)
    declared = {}
    for position, (_, kind) in enumerate(attributes):
        name, values = roles.names[position], frame[position]
        if kind == "REAL":
            frame[position] = values.astype(float)
        elif formats[position]:
            declared[name] = Date(name, pattern=_date_pattern(formats[position]))
        elif isinstance(kind, list):
            if position == roles.label and all(_WHOLE_NUMBER.fullmatch(str(v)) for v in kind):
                continue
            frame[position] = values.astype("category")
        elif values.dropna().map(is_number).mean() >= 0.5:  # A string is never a number.
            roles.categorical.add(position)
    # The file lists its values, so two spellings are two values.
    options = replace(options, exact_text=True, decimal=".")
    return to_dataset(frame, roles, options, like, declared=declared)


def _date_pattern(declared: str) -> str:
    """Translate a date format from Java's notation to that of `strptime`."""
    unused = dict(_DATE_FIELDS)

    def field(match: re.Match[str]) -> str:
        if not match[2]:  # It is quoted text.
            return match[1].replace("%", "%%") or "'"
        starts = (match[0][:length] for length in (4, 3, 2, 1))
        found = next((_DATE_FIELDS[start] for start in starts if start in _DATE_FIELDS), None)
        if not found or not unused.pop(match[2], None):
            raise ValueError(f"the date format {quote(declared)} is not supported at {match[0]!r}")
        return found

    if declared[0] == declared[-1] in "'\"":
        declared = declared[1:-1].replace("\\'", "'")
    return re.sub(r"'([^']*)'|([A-Za-z])\2*", field, declared)


def _parse(lines: Lines) -> tuple[list[_Attribute], list[str], pd.DataFrame]:
    """Return the attributes, the date format of each or "", and the rows by line number."""
    from sklearn.externals import _arff

    number, line, formats = 0, "", []

    def numbered_lines() -> Iterator[str]:
        nonlocal number, line
        for text in lines:
            number, line = number + 1, text.strip()
            if "%" in line and (match := _BEFORE_COMMENT.match(line)):
                line = match[0].strip()
            if line[:10].lower() == "@attribute":
                kind = match[2] if (match := _ATTRIBUTE.fullmatch(line)) else ""
                formats.append(kind[4:].strip() if kind.lower().startswith("date") else "")
            yield _declaration(line) if line.startswith("@") else line

    attributes: list[_Attribute] = []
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
    index = pd.Index(list(rows), name="line")
    return (
        attributes,
        formats,
        pd.DataFrame(list(rows.values()), index, range(len(attributes)), object),
    )


def _declaration(line: str) -> str:
    """Rewrite a line of the header for the parser, with single spaces and no range after a type."""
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
    """Say what is wrong with a line, given the name of the error that the parser raised."""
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
