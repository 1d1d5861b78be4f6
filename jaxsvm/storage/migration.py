"""The conversion of what earlier releases stored, in files or pickles, to the present fields."""

import dataclasses
import sys
import types
from collections import defaultdict

from sklearn.base import ClassifierMixin, OutlierMixin

from jaxsvm.models.fitted import FittedSVM, MatrixFunction
from jaxsvm.models.votes import Votes
from jaxsvm.rows.matrix import tidy
from jaxsvm.storage.classes import ESTIMATORS, RECORDS, class_named
from jaxsvm.storage.fields import Fields

# Before version 4, a table's model had records of these names beside a dictionary of its columns.
Preprocessor, Categories, Gap, Cycle, Words = (
    type(name, (types.SimpleNamespace,), {})
    for name in ("Preprocessor", "Categories", "Gap", "Cycle", "Words")
)


def upgraded(kind: type, fields: Fields, version: int) -> Fields:
    """Return the fields of an object of this class and version, after every migration since."""
    for first_without, name, migrate in MIGRATIONS:
        if version < first_without and any(base.__name__ == name for base in kind.__mro__):
            fields = migrate(kind, dict(fields))
    return fields


def _with_costs(_: type, fields: Fields) -> Fields:
    """Add costs of 1, since version 1 had the class weights inside its probabilities."""
    return {"_costs": 1.0} | fields if "probA_" in fields else fields


def _with_record(kind: type, fields: Fields) -> Fields:
    """Gather an exact fit's attributes, which had scikit-learn's signs, into a `FittedSVM`."""
    if "support_" not in fields:
        return fields
    take, votes, reports = fields.pop, None, fields.pop("report_")
    if issubclass(kind, ClassifierMixin):
        parts = map(take, ("_vote_order", "probA_", "probB_", "_costs"))
        votes, reports = Votes(fields["classes_"], *parts), take("_pair_reports")
    sign = -1 if votes and len(votes.classes) == 2 else 1
    function, rows = take("_function"), take("_function_rows")
    fields["_fitted"] = FittedSVM(
        kernel=take("_kernel"),
        vectors=take("support_vectors_"),
        coef=sign * tidy(take("dual_coef_"), dense=True),
        bias=sign * take("intercept_"),
        support=take("support_"),
        counts=take("n_support_"),
        training_shape=take("shape_fit_"),
        coef_unit=take("_coef_unit"),
        reports=reports,
        votes=votes,
        finds_outliers=issubclass(kind, OutlierMixin),
        function=function and MatrixFunction(function, rows),
    )
    derived = ("n_iter_", "fit_status_", "offset_")
    return {name: value for name, value in fields.items() if name not in derived}


def _with_file_schema(_: type, fields: Fields) -> Fields:
    """Turn a command line model's preprocessor and dictionary of columns into a schema."""
    if isinstance(fields["schema"], dict):
        fields["schema"] = _file_schema(fields.pop("preprocessor"), fields["schema"])
    return fields


def _with_table_schema(_: type, fields: Fields) -> Fields:
    """Turn a `TableEncoder`'s preprocessor and dictionary of columns into a schema."""
    if isinstance(fields.get("_schema"), dict):
        old = fields.pop("_preprocessor")
        columns = _columns(old, fields["_schema"], usual_decimal=".")
        fields["_schema"] = _build("TableSchema", old.input_names, columns, old.sparse_output)
    return fields


def _with_training_shares(kind: type, fields: Fields) -> Fields:
    """Add what a schema now records of its training rows, as defaults that keep its encoding."""
    added = ("gap_share", "marks_unseen", "limits", "is_clock", "ceiling", "knows_scripts")
    defaults = {own.name: own.default for own in dataclasses.fields(kind) if own.name in added}
    return defaults | ({"rare_share": 0.0} if kind.__name__ == "Text" else {}) | fields


def _file_schema(old: types.SimpleNamespace, described: Fields) -> object:
    """Return the schema of a file's model, from its `Preprocessor` and the file's description."""
    if described["kind"] == "sparse":
        offsets = 0.0 if old.sparse_output else old.offsets
        return _build(
            "MatrixSchema",
            old.first_index,
            old.input_width,
            old.columns,
            offsets,
            old.scales,
            old.sparse_output,
        )
    by_role = {column["role"]: column for column in described["columns"]}
    label = None
    if found := by_role.get("label"):
        words = _build(
            "Category", found["name"], found.get("values", []), is_exact=described["exact_text"]
        )
        label = _build("Label", words if "values" in found else _build("Number", found["name"]), {})
    return _build(
        "FileSchema",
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
) -> list[object]:
    """Return a record for each column in use, from a `Preprocessor` and the table's description."""
    if hasattr(old, "categories"):  # Before version 3, a missing word counted as the commonest.
        old.tails, old.day_first = 0 * old.medians, {}
        old.encodings = [
            Categories(column=name, words=words, other=-1, missing=0)
            for name, words in old.categories.items()
        ]
    parts = defaultdict(list)
    for part in old.encodings:
        parts[part.column, type(part).__name__].append(part)
    # The preprocessor had arrays over the numbers and the dates, and `parts` for all the rest.
    columns: dict[str, object] = {}
    for k, position in enumerate(old.columns):
        name = old.input_names[position]
        numbers = (float(array[k]) for array in (old.medians, old.tails, old.offsets, old.scales))
        shared: Fields = dict(zip(("median", "tail", "offset", "scale"), numbers, strict=True))
        shared["has_gaps"] = (name, "Gap") in parts
        columns[name] = _build("Number", name, **shared, decimal=usual_decimal)
        if name in old.day_first:
            cycles = tuple(cycle.name for cycle in parts[name, "Cycle"])
            columns[name] = _build(
                "Date", name, **shared, day_first=old.day_first[name], cycles=cycles
            )
    for column in described["columns"]:
        name = column["name"]
        for part in parts[name, "Words"]:
            columns[name] = _build("Text", name, part.vocabulary, part.weights.tolist())
        for part in parts[name, "Categories"]:
            # The share of rows was not kept, so that of the distinct values stands in for it.
            seen = max(len(column.get("values", ())), len(part.words), 1)
            share = 1 - len(part.words) / seen if part.other >= 0 else 0.0
            exact = described["exact_text"]
            columns[name] = _build(
                "Category", name, part.words, [], exact, part.other, part.missing, share
            )
    return [columns[name] for name in old.input_names if name in columns]


def _build(name: str, *fields: object, **named: object) -> object:
    """Build a record by its stored name, since its class may be in a higher layer."""
    return class_named(name)(*fields, **named)


# A row has the first version that does not need the migration, the class that it is for, and the
# migration. Pickles from before version 5 do not say their version, so each migration must leave
# newer fields as they are.
MIGRATIONS = [
    (2, "BaseSVM", _with_costs),
    (4, "FileModel", _with_file_schema),
    (4, "TableEncoder", _with_table_schema),
    (5, "BaseSVM", _with_record),
    (6, "Column", _with_training_shares),
    (6, "MatrixSchema", _with_training_shares),
]


class _FormerModule(types.ModuleType):
    """A stand-in for a module that is gone, whose classes pickles before version 5 still name."""

    def __getattr__(self, name: str) -> type:
        if name not in ESTIMATORS | RECORDS:
            raise AttributeError(name)
        return class_named(name)


for _name in ("jaxsvm.io.encoder", "jaxsvm.io.encodings", "jaxsvm.io.preprocess"):
    sys.modules[_name] = _FormerModule(_name)
