"""Read Weka's ARFF files, through the LIAC parser that scikit-learn bundles.

SciPy's parser drops surplus cells in silence, and reads no strings, sparse rows or accents.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxsvm.io.columns import to_dataset
from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.io.lines import Lines
from jaxsvm.io.roles import choose_roles
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.number import is_number
from jaxsvm.preprocessing.remarks import Remarks, counted, quote

# Sparse rows are filled with their zeros, and this many cells take about 2 GiB on the way.
MAX_FILLED_CELLS = 50_000_000

_ATTRIBUTE = re.compile(r"""@attribute\s+('.*?(?<!\\)'|".*?"|[^\s{]+)\s*(.*)""", re.IGNORECASE)
# This matches a line up to its first per cent sign outside quotes.
_BEFORE_COMMENT = re.compile(r"""(?:[^%'"]++|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|['"])*+""")
# These translate Java's SimpleDateFormat for `strptime`. A longer run means what its start does.
_DATE_FIELDS = {
    **{"y": "%Y", "yy": "%y", "yyy": "%Y", "M": "%m", "MMM": "%b", "MMMM": "%B"},
    **{"d": "%d", "D": "%j", "E": "%a", "EEEE": "%A"},
    **{"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p"},
    **{"Z": "%z", "X": "%z", "z": "%Z"},
}


def is_arff(lines: Lines) -> bool:
    """Return whether the first line that is neither blank nor a comment is `@relation`."""
    stripped = (line.strip() for line in lines)
    first = next((line for line in stripped if line and not line.startswith("%")), "")
    return bool(re.match(r"@relation\s", first, re.IGNORECASE))


def read_arff(lines: Lines, options: Options, like: FileSchema | None, remarks: Remarks) -> Dataset:
    """Return the rows of an ARFF file, with each column of the kind that its header declares."""
    kinds, date_formats, frame = _parse(lines)
    roles = choose_roles(list(kinds), len(kinds), options, like, remarks)
    declared = {}
    for position, kind in enumerate(kinds.values()):
        name, values = roles.names[position], frame[position]
        if kind == "REAL":
            frame[position] = values.astype(float)
        elif date_formats[position]:
            declared[name] = Date(name, pattern=_date_pattern(date_formats[position]))
        elif isinstance(kind, list):
            is_whole = all(re.fullmatch(r"0|[-+]?[1-9][0-9]{0,18}", str(value)) for value in kind)
            if not (position == roles.label and is_whole):
                frame[position] = values.astype("category")
        elif values.dropna().map(is_number).mean() >= 0.5:  # A string is never a number.
            roles.categorical.add(position)
    # The file lists its values, so two spellings are two values.
    options = replace(options, exact_text=True, decimal=".")
    return to_dataset(frame, roles, options, like, remarks, declared=declared)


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


def _parse(lines: Lines) -> tuple[dict[str, Any], list[str], pd.DataFrame]:
    """Return each attribute's kind by its name, its date format or "", and the rows by line number.

    A kind is the name of a type, or the list of a nominal attribute's values.
    """
    from sklearn.externals import _arff

    # The parser takes one line at a time, so these always say where it is.
    number, line = 0, ""
    date_formats: list[str] = []

    def tracked_lines() -> Iterator[str]:
        nonlocal number, line
        for text in lines:
            match = _BEFORE_COMMENT.match(text) if "%" in text else None
            number, line = number + 1, (match[0] if match else text).strip()
            yield _declaration(line, date_formats) if line.startswith("@") else line

    kinds, rows = {}, {}
    try:
        content = _arff.load(tracked_lines(), return_type=_arff.DENSE_GEN)
        kinds = dict(content["attributes"])
        n_filled = len(kinds) * len(re.findall(rb"\n[^\S\n]*\{", lines.content))
        for row in content["data"] if n_filled <= MAX_FILLED_CELLS else ():
            rows[number] = row
    except (_arff.ArffException, ValueError, IndexError) as error:
        cause = _cause(type(error).__name__, line, len(kinds))
        raise ValueError(f"line {number}, {quote(line)}: {cause}") from error
    if n_filled > MAX_FILLED_CELLS:
        raise ValueError(
            f"the limit is {MAX_FILLED_CELLS:,} cells in sparse rows, zeros included; "
            "wider data belongs in a LIBSVM file"
        )
    index = pd.Index(list(rows), name="line")
    return kinds, date_formats, pd.DataFrame(list(rows.values()), index, range(len(kinds)), object)


def _declaration(line: str, date_formats: list[str]) -> str:
    """Rewrite a line of the header for the parser, and append an attribute's date format or "".

    The parser wants single spaces and no range after a type. It would cut the fraction off an
    "integer", which Weka keeps, and it knows no dates.
    """
    if line.lower().startswith("@relation"):
        return "@relation unused"
    if not (match := _ATTRIBUTE.fullmatch(line)):
        return line
    name, kind = match.groups()
    word = re.split(r"\W", kind.lower())[0]
    date_formats.append(kind[len(word) :].strip() if word == "date" else "")
    if not kind.startswith("{"):
        kind = {"integer": "real", "numeric": "real", "date": "string"}.get(word, word)
    return f"@attribute {name} {kind}"


def _cause(error: str, line: str, n_attributes: int) -> str:
    """Say what is wrong with a line, given the name of the error that the parser raised."""
    if line.lower().startswith("@attribute") and error not in ("BadLayout", "BadAttributeName"):
        return "an attribute needs a name and a type: numeric, string, date, or values in {braces}"
    if not n_attributes and error != "BadAttributeName":
        return "an ARFF file has @relation, then each @attribute, then @data"
    if n_attributes and re.search(r",\s*\{[^,{}]*\}$", line):
        return "rows with weights are not supported"
    causes = {
        "BadAttributeName": "another attribute has this name",
        "BadNominalValue": "a value is not among those that its @attribute lists",
        "BadNumericalValue": "a value of a numeric attribute is not a number",
    }
    values = counted(n_attributes, "value")
    return causes.get(
        error, f"a row needs {values} between commas, with quotes round any that has a space"
    )
