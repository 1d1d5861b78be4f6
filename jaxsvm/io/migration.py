"""Tables' models as files before version 4, and pickles of their time, hold them.

They have a `Preprocessor` of arrays and encodings, and beside it a dictionary of the columns.
"""

import sys
import types
from collections import defaultdict
from typing import Any

from jaxsvm.io.dataset import FileSchema, Schema
from jaxsvm.io.labels import Label
from jaxsvm.preprocessing.category import Category
from jaxsvm.preprocessing.column import Column
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.encoder import TableEncoder
from jaxsvm.preprocessing.matrix import MatrixSchema
from jaxsvm.preprocessing.number import Number
from jaxsvm.preprocessing.schema import TableSchema
from jaxsvm.preprocessing.text import Text

Fields = dict[str, Any]
# They are only fields, so one class stands for each.
RETIRED = {
    name: type(name, (types.SimpleNamespace,), {})
    for name in ("Preprocessor", "Categories", "Gap", "Cycle", "Words")
}


def upgraded_model(fields: Fields) -> Fields:
    """Of a `FileModel`."""
    if not isinstance(fields["schema"], dict):
        return fields
    fields = dict(fields)
    fields["schema"] = _file_schema(fields.pop("preprocessor"), fields["schema"])
    return fields


def upgraded_encoder(fields: Fields) -> Fields:
    if not isinstance(fields.get("_schema"), dict):
        return fields
    fields = dict(fields)
    old = fields.pop("_preprocessor")
    columns = _columns(old, fields["_schema"], usual_decimal=".")
    fields["_schema"] = TableSchema(old.input_names, columns, old.sparse_output)
    return fields


def _file_schema(old: types.SimpleNamespace, described: Fields) -> Schema:
    if described["kind"] == "sparse":
        offsets = 0.0 if old.sparse_output else old.offsets
        return MatrixSchema(
            old.first_index, old.input_width, old.columns, offsets, old.scales, old.sparse_output
        )
    by_role = {column["role"]: column for column in described["columns"]}
    label = None
    if found := by_role.get("label"):
        words = Category(found["name"], found.get("values", []), is_exact=described["exact_text"])
        label = Label(words if "values" in found else Number(found["name"]), {})
    return FileSchema(
        old.input_names,
        _columns(old, described, usual_decimal=None),
        old.sparse_output,
        file_names=[column["name"] for column in described["columns"]],
        label=label,
        query=by_role.get("query", {}).get("name"),
        has_header=described["header"],
        separator=None,
    )


def _columns(
    old: types.SimpleNamespace, described: Fields, usual_decimal: str | None
) -> list[Column]:
    if hasattr(old, "categories"):  # before version 3; a missing word counted as the commonest
        old.tails, old.day_first = 0 * old.medians, {}
        old.encodings = [
            RETIRED["Categories"](column=name, words=words, other=-1, missing=0)
            for name, words in old.categories.items()
        ]
    parts = defaultdict(list)
    for part in old.encodings:
        parts[part.column, type(part).__name__].append(part)
    columns: dict[str, Column] = {}
    for k, position in enumerate(old.columns):
        name = old.input_names[position]
        numbers = (float(array[k]) for array in (old.medians, old.tails, old.offsets, old.scales))
        shared: Fields = dict(zip(("median", "tail", "offset", "scale"), numbers, strict=True))
        shared["has_gaps"] = (name, "Gap") in parts
        columns[name] = Number(name, **shared, decimal=usual_decimal)
        if name in old.day_first:
            cycles = tuple(cycle.name for cycle in parts[name, "Cycle"])
            columns[name] = Date(name, **shared, day_first=old.day_first[name], cycles=cycles)
    for column in described["columns"]:
        name = column["name"]
        for part in parts[name, "Words"]:
            columns[name] = Text(name, part.vocabulary, part.weights.tolist())
        for part in parts[name, "Categories"]:
            # The share of rows was not kept, so that of the distinct values stands in for it.
            seen = max(len(column.get("values", ())), len(part.words), 1)
            share = 1 - len(part.words) / seen if part.other >= 0 else 0.0
            exact = described["exact_text"]
            columns[name] = Category(name, part.words, [], exact, part.other, part.missing, share)
    return [columns[name] for name in old.input_names if name in columns]


class _PickledEncoder(TableEncoder):
    def __setstate__(self, state: Fields) -> None:
        self.__class__ = TableEncoder
        self.__setstate__(upgraded_encoder(state))


# A pickle names each class by the module that it was in.
_retired = types.ModuleType("jaxsvm.io.retired")
vars(_retired).update(RETIRED, TableEncoder=_PickledEncoder)
sys.modules.update(
    {f"jaxsvm.io.{name}": _retired for name in ("encoder", "encodings", "preprocess")}
)
