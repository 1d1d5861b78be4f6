"""Read each column of a file's frame in its role. Every format of table ends here."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxsvm.io.dataset import Dataset, FileSchema, Options
from jaxsvm.io.labels import Label, read_queries
from jaxsvm.io.roles import Roles
from jaxsvm.preprocessing.cells import MISSING, Cells
from jaxsvm.preprocessing.column import Column
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.drift import MIN_TELLING_ROWS
from jaxsvm.preprocessing.frames import EXACT_TEXT, frame_of
from jaxsvm.preprocessing.kinds import Choices, read_columns
from jaxsvm.preprocessing.number import Number
from jaxsvm.preprocessing.remarks import Remarks, TableError, quote


def to_dataset(
    frame: pd.DataFrame,
    roles: Roles,
    options: Options,
    like: FileSchema | None,
    remarks: Remarks,
    decimal: str | None = ".",
    declared: Mapping[str, Column] = {},
    separator: str | None = None,
) -> Dataset:
    """Return the rows of a file's frame, read by the schema `like` or by a new one.

    The frame's columns are positions, and its index is named "line" or "row", for messages.
    `decimal` and `separator` are the file's. `declared` has the columns whose kind is known.
    """
    if not len(frame):
        raise ValueError("there are no data rows")

    def cells(position: int) -> Cells:
        return Cells(roles.names[position], frame[position].array, frame.index)

    label_cells = None if roles.label is None else cells(roles.label)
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
        label = Label.infer(label_cells, choices, remarks) if label_cells else None
        query = None if roles.query is None else roles.names[roles.query]
        schema = FileSchema(
            list(features), columns, False, roles.names, label, query, roles.has_header, separator
        )
    table = frame_of(features)
    table.attrs = {EXACT_TEXT: True} if options.exact_text else {}

    labels = queries = None
    # New rows may have a column for the label with nothing in it.
    if schema.label and label_cells and not (like and MISSING.issuperset(label_cells.words)):
        column = _as_given(schema.label.column, options, None)
        labels = replace(schema.label, column=column).read(label_cells, remarks)
        if not (like or roles.has_header) and options.header is None:
            _doubt_header(labels, frame.index, remarks)
    if roles.query is not None:
        queries = read_queries(cells(roles.query), options.exact_text)
        if not like and (is_missing := queries == "").any():
            problem = f"the {options.query_noun} is missing; fill it in"
            raise cells(roles.query).error(is_missing, problem)
    kept = _as_text([cells(position) for position in roles.kept], is_required=bool(like))
    return Dataset(table, labels, schema, queries=queries, kept=kept)


def _as_given(column: Any, options: Options, declared: Column | None) -> Any:
    """Return a trained column with any decimal mark or order of dates that the new file states."""
    if isinstance(column, Number) and options.decimal:
        return replace(column, decimal=options.decimal, is_settled=True)
    if isinstance(column, Date) and isinstance(declared, Date):
        return replace(column, pattern=declared.pattern)
    if isinstance(column, Date) and options.day_first is not None:
        return replace(column, day_first=options.day_first, pattern=None)
    return column


def _as_text(columns: list[Cells], is_required: bool) -> pd.DataFrame | None:
    """Return a frame of the columns as text, or None if there are none."""
    texts = {}
    for cells in columns:
        try:
            texts[cells.name] = cells.texts
        except TableError:  # The column holds lists, which may be why it was dropped.
            if is_required:
                raise
    return pd.DataFrame(texts) if texts else None


def _doubt_header(labels: np.ndarray, rows: pd.Index, remarks: Remarks) -> None:
    """Warn if only the first row has its label, since a header of wavelengths passes for data."""
    is_telling = labels.dtype.kind == "U" and rows.name == "line" and len(rows) >= MIN_TELLING_ROWS
    if is_telling and (labels == labels[0]).sum() == 1:
        remarks.warn(
            f"Line {rows[0]} is read as data, but no other row has the label "
            f"{quote(labels[0])}; if it names the columns, give --header"
        )
