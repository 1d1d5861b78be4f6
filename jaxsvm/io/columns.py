"""Give each column of a file its role, or the one that it had in the training file, and read it."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from jaxsvm.io.dataset import FLAGS, Dataset, FileSchema, Options
from jaxsvm.io.labels import Label, read_queries
from jaxsvm.preprocessing.cells import MISSING, Cells, tidy
from jaxsvm.preprocessing.column import Column
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.drift import MIN_TELLING_ROWS
from jaxsvm.preprocessing.frames import EXACT_TEXT, find_columns, frame_of
from jaxsvm.preprocessing.kinds import Choices, read_columns
from jaxsvm.preprocessing.number import Number
from jaxsvm.preprocessing.remarks import Remarks, TableError, counted, listing, quote

C = TypeVar("C", bound=Column)

# Gene expression tables, the widest in common use, have about 60,000 columns.
MAX_COLUMNS = 100_000

_QUERY_NAME = re.compile(r"qid|query([ _.-]?id)?", re.IGNORECASE)


@dataclass(frozen=True)
class Roles:
    """What each column of a file is used for. A column is given by its position, from 0."""

    names: list[str]
    has_header: bool
    features: list[int]  # in the training file's order
    label: int | None
    query: int | None
    categorical: set[int]  # read as categories, whatever they hold
    kept: tuple[int, ...] = ()  # copied from new rows as text
    dropped: tuple[int, ...] = ()

    @property
    def used(self) -> list[int]:
        """The positions of all the columns that have a role, except the dropped ones."""
        others = (at for at in (self.label, self.query, *self.kept) if at is not None)
        return list(dict.fromkeys([*self.features, *others]))


def check_width(width: int) -> None:
    """Raise a ValueError if a table has too many columns."""
    if width > MAX_COLUMNS:
        raise ValueError(
            f"there are {width:,} columns and the limit is {MAX_COLUMNS:,}; "
            "wider data belongs in a LIBSVM file"
        )


def choose_roles(
    header: list[str] | None, width: int, options: Options, like: FileSchema | None
) -> Roles:
    """Return the roles of `width` columns: those in the schema `like`, or those in `options`."""
    check_width(width)
    names = _unique_names(header or [""] * width)
    if like:
        return _roles_like(names, header is not None, options, like)
    labelled = options.label is not False
    if width < 2 and labelled:
        raise ValueError(
            "there is only one column, but features and a label are needed; "
            "if there are more, give --separator"
        )
    dropped = {column_position(names, column, "--drop") for column in options.drop}
    text = {column_position(names, column, "--text") for column in options.text}
    query, label = _query_position(names, options.query), None
    if options.group is not None:
        query = column_position(names, options.group, "--group")
    remaining = sorted(set(range(width)) - {*dropped, query})
    if len(remaining) < 1 + labelled:
        raise ValueError("--drop must leave a feature and a label")
    if labelled:
        named = options.label
        label = remaining[-1] if named is None else column_position(names, named, "--label")
        if label not in remaining:
            query_flag = "--query" if options.group is None else "--group"
            other = query_flag if label == query else "--drop"
            raise ValueError(f"{quote(names[label])} is named by both --label and {other}")
    features = [position for position in remaining if position != label]
    return Roles(
        names, header is not None, features, label, query, text, dropped=tuple(sorted(dropped))
    )


def _query_position(names: list[str], query: str | int | None) -> int | None:
    """Return the position of the queries. If `query` is True, they are found by their name."""
    if query is not True:
        return None if query is None or query is False else column_position(names, query, "--query")
    found = [position for position, name in enumerate(names) if _QUERY_NAME.fullmatch(name)]
    if len(found) != 1:
        raise ValueError(f"name the column of queries with --query, as one of {listing(names)}")
    return found[0]


def _unique_names(header: list[str]) -> list[str]:
    """Return the header with a column's number in place of no name, or after a repeated one."""
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        name = tidy(name) or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def column_position(names: list[str], column: str | int, flag: str) -> int:
    """Return the position of a column that the option `flag` gives by its name or number."""
    if isinstance(column, str) and (found := find_columns([column], names, ())):
        return found[column]
    if re.fullmatch(r"-?\d{1,9}", str(column)) and 1 <= abs(number := int(column)) <= len(names):
        return number - 1 if number > 0 else len(names) + number
    raise ValueError(
        f"{flag} {quote(column)} is no column; give a number from 1 to {len(names)} "
        f"or one of {listing(names)}"
    )


def _roles_like(names: list[str], has_header: bool, options: Options, like: FileSchema) -> Roles:
    """Match columns to the training file's: by name if both have names, and else by position."""
    if not (has_header and like.has_header):
        if len(names) not in like.layouts:
            raise ValueError(
                f"found {counted(len(names), 'column')}, but the training file has "
                f"{len(like.file_names)}, of which {len(like.input_names)} are features"
            )
        names = like.layouts[len(names)]
    found = find_columns(like.file_names, names, like.file_names)
    if absent := [column.name for column in like.columns if column.name not in found]:
        raise ValueError(
            f"the header lacks {listing(absent)} of the training file; it has {listing(names)}. "
            "If those are data, give --no-header"
        )
    label = query = None
    if options.label is not False:
        label = found.get(like.label.column.name) if like.label else None
        query = found.get(like.query or "")
    trained = {position: name for name, position in found.items()}
    names = [trained.get(position, name) for position, name in enumerate(names)]
    features = [found[column.name] for column in like.columns]
    kept = tuple(column_position(names, column, "--keep") for column in options.keep)
    return Roles(names, has_header, features, label, query, set(), kept)


def to_dataset(
    frame: pd.DataFrame,
    roles: Roles,
    options: Options,
    like: FileSchema | None,
    decimal: str | None = ".",
    declared: Mapping[str, Column] = {},
    separator: str | None = None,
) -> Dataset:
    """Read each column of a file's frame in its role, by the schema `like` or by a new one.

    The frame's columns are positions, and its index is named "line" or "row", for messages.
    `decimal` and `separator` are the file's. `declared` has the columns whose kind is known.
    """
    if not len(frame):
        raise ValueError("there are no data rows")

    def cells(position: int) -> Cells:
        return Cells(roles.names[position], frame[position].array, frame.index)

    remarks, labels, queries = Remarks(), None, None
    noun = ("query", "queries") if options.group is None else ("group", "groups")
    if like:
        schema, features = like, {}
        for column, position in zip(like.columns, roles.features, strict=True):
            column = _as_given(column, options, declared.get(column.name))
            features[column.name] = column.read(cells(position), remarks)
    else:
        categorical = {roles.names[position] for position in roles.categorical}
        choices = Choices(
            categorical, options.exact_text, options.day_first, options.decimal, decimal, declared
        )
        columns, features = read_columns(map(cells, roles.features), choices, remarks)
        label = None if roles.label is None else Label.infer(cells(roles.label), choices, remarks)
        query = None if roles.query is None else roles.names[roles.query]
        schema = FileSchema(
            list(features), columns, False, roles.names, label, query, roles.has_header, separator
        )
        if label:
            remarks.notes.append(f"The label is {quote(label.column.name)}.")
        if query:
            remarks.notes.append(f"The {noun[1]} are {quote(query)}.")
    if schema.label and roles.label is not None:
        given = cells(roles.label)
        if not like or not MISSING.issuperset(given.words):
            column = _as_given(schema.label.column, options, None)
            labels = replace(schema.label, column=column).read(given, remarks)
    if roles.query is not None:
        queries = read_queries(given := cells(roles.query), options.exact_text)
        if not like and (missing := queries == "").any():
            raise given.error(missing, f"the {noun[0]} is missing; fill it in")

    used, trained = set(roles.used), set(like.file_names if like else ())
    unused = (name for position, name in enumerate(roles.names) if position not in used)
    if left := [name for name in unused if name not in trained]:
        remarks.notes.append(f"Left out {listing(left)}.")
    if like and not (roles.has_header and like.has_header):
        remarks.notes.append("Matched columns to the training file by position.")
    if labels is not None and not (like or roles.has_header) and options.header is None:
        _doubt_header(labels, frame.index, remarks)
    table = frame_of(features)
    table.attrs = {EXACT_TEXT: True} if options.exact_text else {}
    warnings = tuple(f"{warning.worded(FLAGS)}." for warning in remarks.warnings)
    kept = {roles.names[at]: cells(at).texts for at in roles.kept}
    for position in roles.dropped:
        with contextlib.suppress(TableError):  # It may have been dropped for holding lists.
            kept[roles.names[position]] = cells(position).texts
    notes = tuple(remarks.notes)
    return Dataset(
        table, labels, schema, notes, warnings, queries, pd.DataFrame(kept) if kept else None
    )


def _as_given(column: C, options: Options, declared: Column | None) -> C:
    """Return a trained column with any decimal mark or order of dates that the new file states."""
    if isinstance(column, Number) and options.decimal:
        return replace(column, decimal=options.decimal, is_settled=True)
    if isinstance(column, Date) and isinstance(declared, Date):
        return replace(column, pattern=declared.pattern)
    if isinstance(column, Date) and options.day_first is not None:
        return replace(column, day_first=options.day_first, pattern=None)
    return column


def _doubt_header(labels: np.ndarray, rows: pd.Index, remarks: Remarks) -> None:
    """Warn if only the first row has its label, since a header of wavelengths passes for data."""
    is_telling = labels.dtype.kind == "U" and rows.name == "line" and len(rows) >= MIN_TELLING_ROWS
    if is_telling and (labels == labels[0]).sum() == 1:
        remarks.warn(
            f"Line {rows[0]} is read as data, but no other row has the label "
            f"{quote(labels[0])}; if it names the columns, give --header"
        )
