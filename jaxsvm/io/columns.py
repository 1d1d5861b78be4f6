"""Give each column of a table its role and its kind, or those it had in the training file."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxsvm.io import cells
from jaxsvm.io.dataset import Column, Dataset, Options, TableSchema
from jaxsvm.io.encodings import kind_of
from jaxsvm.io.wording import counted, listing, quote

# Distinct values of a text label. More than this means names or free text.
MAX_LABELS = 1_000
# Enough cells to tell numbers from words.
KIND_SAMPLE = 2_000
# With fewer rows, distinct or rare values are no sign of anything.
MIN_TELLING_ROWS = 20
# Ids repeat a little: the Wisconsin breast cancer file has 645 in 699 rows.
ID_DISTINCT_SHARE = 0.9

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row|unnamed: 0)|.*[a-z]I[dD]")
_QUERY_NAME = re.compile(r"qid|query([ _.-]?id)?", re.IGNORECASE)
_NUMBER_WITH_UNIT = re.compile(r"\D{0,4}\d[\d.,]*+\D{0,6}")
_UNIT_SIGNS = "$€£¥%"


def choose_columns(
    header: list[str] | None, width: int, options: Options, like: TableSchema | None
) -> dict[int, Column]:
    """The columns by position in the file, in the order of the training file."""
    names = _unique_names(header or [""] * width)
    if like:
        by_name = header and like["header"]
        return _match_names(names, like) if by_name else _match_positions(width, like)
    labelled = options.label is not False
    if width < 2 and labelled:
        raise ValueError(
            "there is only one column, but features and a label are needed; "
            "if there are more, give --separator"
        )
    dropped = {_position(names, column, "--drop") for column in options.drop}
    text = {_position(names, column, "--text") for column in options.text}
    query = _query_position(names, options.query)
    kept = [position for position in range(width) if position not in {*dropped, query}]
    if len(kept) < 1 + labelled:
        raise ValueError("--drop must leave a feature and a label")
    columns = {}
    for position, name in enumerate(names):
        columns[position] = Column(name=name, role="dropped" if position in dropped else "feature")
        if position in text:
            columns[position]["values"] = []
    if query is not None:
        columns[query] = Column(name=names[query], role="query")
    if labelled:
        label = kept[-1] if options.label is None else _position(names, options.label, "--label")
        if label not in kept:
            other = "--query" if label == query else "--drop"
            raise ValueError(f"{quote(names[label])} is named by both --label and {other}")
        columns[label]["role"] = "label"
    return columns


def _query_position(names: list[str], query: str | int | None) -> int | None:
    if query is not True:
        return None if query is None or query is False else _position(names, query, "--query")
    found = [position for position, name in enumerate(names) if _QUERY_NAME.fullmatch(name)]
    if len(found) != 1:
        raise ValueError(f"name the column of queries with --query, as one of {listing(names)}")
    return found[0]


def _unique_names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        name = name or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def _position(names: list[str], column: str | int, flag: str) -> int:
    if isinstance(column, str):
        if column in names:
            return names.index(column)
        keys = [cells.fold(name) for name in names]
        if (key := cells.fold(cells.tidy(column))) in keys:
            return keys.index(key)
    if re.fullmatch(r"-?\d{1,9}", str(column)) and 1 <= abs(number := int(column)) <= len(names):
        return number - 1 if number > 0 else len(names) + number
    raise ValueError(
        f"{flag} {quote(column)} is no column; give a number from 1 to {len(names)} "
        f"or one of {listing(names)}"
    )


def _match_names(names: list[str], like: TableSchema) -> dict[int, Column]:
    exact = {name: position for position, name in enumerate(names)}
    trained = {column["name"] for column in like["columns"]}
    folded = {cells.fold(name): position for name, position in exact.items() if name not in trained}
    columns, absent = {}, []
    for column in like["columns"]:
        name = column["name"]
        position = exact[name] if name in exact else folded.pop(cells.fold(name), None)
        if position is not None:
            columns[position] = column.copy()
        elif column["role"] == "feature":
            absent.append(name)
    if absent:
        raise ValueError(
            f"the header lacks {listing(absent)} of the training file; it has {listing(names)}"
        )
    extra = {i: Column(name=name, role="dropped") for i, name in enumerate(names)}
    return columns | {i: column for i, column in extra.items() if i not in columns}


def accepted_widths(like: TableSchema) -> dict[int, list[Column]]:
    """What a file without a header holds, by its number of columns."""
    columns = like["columns"]
    features = [column for column in columns if column["role"] == "feature"]
    unlabelled = [column for column in columns if column["role"] != "label"]
    return {len(choice): choice for choice in (features, unlabelled, columns)}


def _match_positions(width: int, like: TableSchema) -> dict[int, Column]:
    choices = accepted_widths(like)
    if width not in choices:
        raise ValueError(
            f"found {counted(width, 'column')}, but the training file has "
            f"{len(like['columns'])} with its label and {len(like['columns']) - 1} without"
        )
    return {position: column.copy() for position, column in enumerate(choices[width])}


def to_dataset(
    frame: pd.DataFrame,
    columns: dict[int, Column],
    header: bool,
    options: Options,
    like: TableSchema | None,
    decimal: str | None = ".",
) -> Dataset:
    """Convert the chosen columns. The frame's index is named "line" or "row", for messages."""
    exact_text = like["exact_text"] if like else options.exact_text
    features, labels, queries = {}, None, None
    notes: list[str] = []
    warnings: list[str] = []
    for position, column in columns.items():
        name, is_label = column["name"], column["role"] == "label"
        values = frame[position].rename(name)
        if column["role"] == "dropped" or (like and is_label and values.isna().all()):
            continue
        if column["role"] == "query":
            queries = _to_queries(values, exact_text, bool(like))
            notes += [] if like else [f"The queries are {quote(name)}."]
            continue
        if not like and "values" not in column and values.dtype.kind not in "iuf":
            if not is_label and (kind := kind_of(values)):
                column["kind"] = kind
            if "kind" in column or _holds_text(values, warnings):
                column["values"] = []
        if "values" in column:
            values = _to_text(values, column, exact_text, bool(like), warnings)
        else:
            values = _to_numbers(values, options.decimal, decimal, bool(like))
        if is_label:
            labels = _to_labels(values)
            if not header and not like and options.header is None:
                warnings += _header_doubts(values)
        else:
            features[name] = values.array
            if not like and "kind" not in column and _looks_like_id(values, position):
                warnings.append(
                    f"{quote(name)} looks like a row id, which a model cannot learn from; "
                    f"leave it out with --drop {position + 1}."
                )
    if dropped := [column["name"] for column in columns.values() if column["role"] == "dropped"]:
        notes.append(f"Left out {listing(dropped)}.")
    if not like:
        named = [column["name"] for column in columns.values() if column["role"] == "label"]
        notes[:0] = [f"The label is {quote(label)}." for label in named]
    elif not (header and like["header"]):
        found = "without" if labels is None else "with"
        notes.append(f"Matched columns to the training file by position, {found} the label.")
    schema = like or TableSchema(
        kind="table", columns=list(columns.values()), header=header, exact_text=exact_text
    )
    table = pd.DataFrame(features, copy=False)
    return Dataset(table, labels, schema, tuple(notes), tuple(warnings), queries)


def _place(values: pd.Series, wrong: Sequence[bool] | np.ndarray) -> str:
    return f"{values.index.name} {values.index[np.argmax(wrong)]}, {quote(values.name)}"


def _without_unit(words: list[str]) -> list[str]:
    """Strip a currency or per cent sign, provided that every value has it."""
    for sign in _UNIT_SIGNS:
        if all(sign in word or word in cells.MISSING for word in words):
            return [word.replace(sign, "").strip() for word in words]
    return words


def _holds_text(values: pd.Series, warnings: list[str]) -> bool:
    present = values.dropna()
    sample = present.iloc[:: len(present) // KIND_SAMPLE + 1]
    words = _without_unit([word.strip() for word in sample])
    numbers = [word for word in words if cells.is_number(word)]
    if len(numbers) >= max(1, sum(map(cells.is_word, words))):
        return False
    with_units = [word for word in words if _NUMBER_WITH_UNIT.fullmatch(word)]
    # Codes such as A11 and A12 are categories; quantities start with a digit or a sign.
    with_units = [word for word in with_units if not word[0].isalpha() or " " in word]
    if numbers or len(with_units) > len(words) / 2:
        warnings.append(
            f"{quote(values.name)} is read as text, although it holds values such as "
            f"{quote((numbers or with_units)[0])}; correct the file if they are numbers, "
            "or confirm with --text."
        )
    return True


def _to_numbers(
    values: pd.Series, chosen_decimal: str | None, file_decimal: str | None, trained: bool
) -> pd.Series:
    if values.dtype.kind not in "iuf":
        codes, distinct = pd.factorize(values)
        words = _without_unit([word.strip() for word in distinct])
        decimal = chosen_decimal or cells.decimal_mark(words) or file_decimal
        numbers = [cells.to_number(word, decimal or ".") for word in words]
        for code, (word, number) in enumerate(zip(words, numbers, strict=True)):
            if number is None:
                remedy = "" if trained else "read the column as categories with --text, "
                remedy = "give --decimal, " if cells.is_number(word) else remedy
                raise ValueError(
                    f"{_place(values, codes == code)}: {quote(word)} is not a number like the "
                    f"column's other values; correct it, {remedy}or use --skip-lines"
                )
            if decimal is None and "," in word:
                raise ValueError(
                    f"{_place(values, codes == code)}: the comma in {quote(word)} may mark "
                    "decimals or thousands; give --decimal ',' or --decimal '.'"
                )
        # A missing cell has code -1, which picks the final NaN.
        values = pd.Series(np.array([*numbers, np.nan])[codes], values.index, name=values.name)
    values = values.astype(np.float64)
    if (huge := np.abs(values.to_numpy()) > cells.MAX_MAGNITUDE).any():
        raise ValueError(f"{_place(values, huge)}: {values[huge].iloc[0]:g} {cells.OUT_OF_RANGE}")
    return values


def _to_text(
    values: pd.Series, column: Column, exact: bool, trained: bool, warnings: list[str]
) -> pd.Series:
    """A categorical with one spelling of each value. In training, `column` records them."""
    name = quote(values.name)
    codes, distinct = pd.factorize(values)
    if not trained and column["role"] == "label" and len(distinct) > MAX_LABELS:
        raise ValueError(
            f"{name} has {len(distinct):,} different text values and the limit is "
            f"{MAX_LABELS:,}; choose another with --label"
        )
    words = [cells.tidy(w) if isinstance(w, str) else f"{w:.15g}" for w in distinct]
    counts: Counter[str] = Counter()
    for word, count in zip(words, np.bincount(codes[codes >= 0]), strict=True):
        if word not in cells.MISSING:
            counts[word] += count
    known, exact = column["values"], exact or "kind" in column
    spelling = {word: word for word in counts} if exact else cells.common_spellings(counts, known)
    categories = sorted(set(spelling.values()))
    if "kind" in column:
        pass  # dates and sentences are not expected to repeat
    elif trained:
        if unseen := sorted(set(categories) - set(known)):
            warnings.append(f"{name} has values that the training file lacks: {listing(unseen)}.")
    else:
        column["values"] = categories
        if changed := [word for word in spelling if spelling[word] != word]:
            warnings.append(
                f"In {name}, {listing(changed)} counted as "
                f"{listing([spelling[word] for word in changed])}; --exact-text keeps them apart."
            )
    code_of = {category: code for code, category in enumerate(categories)}
    recoded = np.array([*(code_of[spelling[w]] if w in spelling else -1 for w in words), -1])
    categorical = pd.Categorical.from_codes(recoded[codes], categories)
    return pd.Series(categorical, values.index, name=values.name)


def _to_labels(values: pd.Series) -> np.ndarray:
    if (missing := values.isna().to_numpy()).any():
        raise ValueError(
            f"{_place(values, missing)}: the label is missing ({counted(missing.sum(), 'row')} "
            "in all); fill it in, use --skip-lines, or choose another column with --label"
        )
    if values.dtype == "category":
        return np.array(list(values.cat.categories), dtype=str)[values.cat.codes]
    return cells.as_labels(values.to_numpy())


def _to_queries(values: pd.Series, exact: bool, trained: bool) -> np.ndarray | None:
    """None if some are missing from rows that are only to be scored."""
    if values.dtype.kind not in "iuf":
        values = values.map(lambda word: cells.tidy(str(word)), na_action="ignore")
        values = values.mask(values.isin(cells.MISSING))
        values = values if exact else values.map(cells.fold, na_action="ignore")
    if not (missing := values.isna().to_numpy()).any():
        return values.to_numpy(None if values.dtype.kind in "iuf" else str)
    if trained:
        return None
    raise ValueError(f"{_place(values, missing)}: the query is missing; fill it in")


def _header_doubts(labels: pd.Series) -> list[str]:
    """A header of years or wavelengths passes for data, except for its label."""
    if labels.dtype != "category" or labels.index.name != "line" or len(labels) < MIN_TELLING_ROWS:
        return []
    if (labels == labels.iloc[0]).sum() > 1:
        return []
    return [
        f"Line {labels.index[0]} is read as data, but no other row has the label "
        f"{quote(labels.iloc[0])}; if it names the columns, give --header."
    ]


def _looks_like_id(values: pd.Series, position: int) -> bool:
    named = bool(_ID_NAME.fullmatch(str(values.name)))
    if not named and len(values) < MIN_TELLING_ROWS:
        return False
    if values.dtype != "category":
        numbers = values.to_numpy()
        if numbers[-1] - numbers[0] == len(numbers) - 1 and (np.diff(numbers) == 1).all():
            return True
        if not (named or position == 0) or (numbers != np.round(numbers)).any():
            return False
    return values.nunique() >= ID_DISTINCT_SHARE * len(values)
