"""Give each column of a file its role: a feature, the label, the queries, or none."""

import re
from typing import NamedTuple

from jaxsvm.io.dataset import FileSchema, Options
from jaxsvm.preprocessing.cells import tidy
from jaxsvm.preprocessing.frames import find_columns
from jaxsvm.preprocessing.remarks import Remarks, counted, listing, quote

# Gene expression tables, the widest in common use, have about 60,000 columns.
MAX_COLUMNS = 100_000


class Roles(NamedTuple):
    """What each column of a file is used for. A column is given by its position, from 0.

    Attributes
    ----------
    features
        The features, in the training file's order.
    query
        The column of queries or of groups, if there is one.
    categorical
        The columns that are read as categories, whatever they hold.
    kept
        The columns that are copied as text: those dropped in training, or kept from new rows.
    """

    names: list[str]
    has_header: bool
    features: list[int]
    label: int | None
    query: int | None
    categorical: set[int]
    kept: list[int]

    @property
    def used(self) -> set[int]:
        """The positions of all the columns that have a role."""
        return {at for at in (*self.features, self.label, self.query, *self.kept) if at is not None}


def check_width(width: int) -> None:
    """Raise a ValueError if a table has too many columns."""
    if width > MAX_COLUMNS:
        raise ValueError(
            f"there are {width:,} columns and the limit is {MAX_COLUMNS:,}; "
            "wider data belongs in a LIBSVM file"
        )


def choose_roles(
    header: list[str] | None,
    width: int,
    options: Options,
    like: FileSchema | None,
    remarks: Remarks,
) -> Roles:
    """Return the roles of `width` columns: those in the schema `like`, or those in `options`."""
    check_width(width)
    names = _unique_names(header or [""] * width)
    if like:
        return _trained_roles(names, header is not None, options, like, remarks)
    is_labelled = options.label is not False
    if width < 2 and is_labelled:
        raise ValueError(
            "there is only one column, but features and a label are needed; "
            "if there are more, give --separator"
        )
    dropped = sorted({column_position(names, column, "--drop") for column in options.drop})
    text = {column_position(names, column, "--text") for column in options.text}
    query, label = _query_position(names, options), None
    features = sorted(set(range(width)) - {*dropped, query})
    if len(features) < 1 + is_labelled:
        raise ValueError("--drop must leave a feature and a label")
    if is_labelled:
        named = options.label
        label = features[-1] if named is None else column_position(names, named, "--label")
        if label not in features:
            other = f"--{options.query_noun}" if label == query else "--drop"
            raise ValueError(f"{quote(names[label])} is named by both --label and {other}")
        features.remove(label)
        remarks.notes.append(f"The label is {quote(names[label])}.")
    if query is not None:
        plural = "queries" if options.group is None else "groups"
        remarks.notes.append(f"The {plural} are {quote(names[query])}.")
    if left := [names[position] for position in dropped if position != query]:
        remarks.notes.append(f"Left out {listing(left)}.")
    return Roles(names, header is not None, features, label, query, text, dropped)


def _query_position(names: list[str], options: Options) -> int | None:
    """Return the position of the groups or the queries. A `query` of True finds them by name."""
    if options.group is not None:
        return column_position(names, options.group, "--group")
    if options.query is None or options.query is False:
        return None
    if options.query is not True:
        return column_position(names, options.query, "--query")
    found = [name for name in names if re.fullmatch(r"qid|query([ _.-]?id)?", name, re.IGNORECASE)]
    if len(found) != 1:
        raise ValueError(f"name the column of queries with --query, as one of {listing(names)}")
    return names.index(found[0])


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


def _trained_roles(
    names: list[str], has_header: bool, options: Options, like: FileSchema, remarks: Remarks
) -> Roles:
    """Match columns to the training file's: by name if both have names, and else by position."""
    if not (has_header and like.has_header):
        if len(names) not in like.layouts:
            raise ValueError(
                f"found {counted(len(names), 'column')}, but the training file has "
                f"{len(like.file_names)}, of which {len(like.input_names)} are features"
            )
        names = like.layouts[len(names)]
        remarks.notes.append("Matched columns to the training file by position.")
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
    kept = [column_position(names, column, "--keep") for column in options.keep]
    if left := [name for at, name in enumerate(names) if at not in trained and at not in kept]:
        remarks.notes.append(f"Left out {listing(left)}.")
    return Roles(names, has_header, features, label, query, set(), kept)
