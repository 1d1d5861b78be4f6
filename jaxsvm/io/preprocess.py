"""Turn a dataset into a matrix of numbers, using only what the training rows show."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from jaxsvm.io import dates
from jaxsvm.io.dataset import Dataset
from jaxsvm.io.encodings import Categories, Cycle, Encoding, Gap, Words
from jaxsvm.io.wording import counted, listing

# Data stays sparse if it is mostly zeros, and also wide or too large to hold densely (1 GiB).
MAX_SPARSE_DENSITY = 0.25
MAX_DENSE_WIDTH = 500
MAX_DENSE_CELLS = 2**27
# A tail is heavy past this kurtosis. The normal's is 3, and the exponential's 9.
HEAVY_KURTOSIS = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Preprocessor:
    """The output has the numbers and dates, as (x − offset) / scale, and then `encodings`.

    Those are not standardised, which would let a rare category dominate every distance.
    """

    columns: np.ndarray  # positions of the number and date columns among the dataset's features
    medians: np.ndarray  # for a missing cell
    tails: np.ndarray  # the unit in which a heavy tail is taken in logarithms, or else 0
    offsets: np.ndarray
    scales: np.ndarray
    day_first: dict[str, bool | None]  # by date column
    encodings: list[Encoding]
    input_names: list[str]  # empty for sparse input, whose columns are named by index
    input_width: int
    first_index: int
    sparse_output: bool
    notes: tuple[str, ...]

    @staticmethod
    def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
        """Before version 3 there were only categories, and a missing one counted as the first."""
        if "categories" not in fields:
            return fields
        fields = fields | {"tails": np.zeros(len(fields["columns"])), "day_first": {}}
        columns = fields.pop("categories").items()
        return fields | {"encodings": [Categories(name, words, -1, 0) for name, words in columns]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(self.upgraded(state))

    @classmethod
    def fit(
        cls, dataset: Dataset, *, scale: bool = True, day_first: bool | None = None
    ) -> "Preprocessor":
        features, schema = dataset.features, dataset.schema
        if features.shape[0] == 0:
            raise ValueError("there are no training rows")
        if sparse.issparse(features):
            fitted = _of_matrix(
                features, schema["first_index"] if schema["kind"] == "sparse" else 1
            )
        else:
            assert schema["kind"] == "table"
            kinds = {column["name"]: column.get("kind") for column in schema["columns"]}
            fitted = _of_table(features, kinds, day_first, tames=scale)
        if not len(fitted.columns) and not fitted.encodings:
            raise ValueError("no feature has a value in the training rows")
        if not scale or not len(fitted.columns):
            return fitted

        numbers = fitted._numbers(_with_days(features, fitted.day_first))
        scaler = StandardScaler(with_mean=not sparse.issparse(numbers)).fit(numbers)
        offsets, note = scaler.mean_, "Standardised numbers to zero mean and unit variance."
        if sparse.issparse(numbers):
            offsets = fitted.offsets
            note = "Scaled numbers to unit variance without centring, to keep zeros."
        notes = (*fitted.notes, note)
        return dataclasses.replace(fitted, offsets=offsets, scales=scaler.scale_, notes=notes)

    @property
    def categories(self) -> dict[str, list[str]]:
        return {e.column: e.words for e in self.encodings if isinstance(e, Categories)}

    @property
    def feature_names(self) -> list[str]:
        """A name for each output column: `age`, `colour=red`, or a LIBSVM index."""
        return self._number_names + [name for part in self.encodings for name in part.names]

    @property
    def sources(self) -> list[str]:
        """The input column that each output column comes from."""
        return self._number_names + [part.column for part in self.encodings for _ in part.names]

    @property
    def _number_names(self) -> list[str]:
        if not self.input_names:
            return [str(column + self.first_index) for column in self.columns.tolist()]
        return [self.input_names[column] for column in self.columns]

    def transform(self, dataset: Dataset) -> np.ndarray | sparse.csr_matrix:
        features = dataset.features
        names = [] if sparse.issparse(features) else list(features.columns)
        if names != list(self.input_names) or features.shape[1] != self.input_width:
            raise ValueError("the columns differ from those in training; read the file with like=")
        numbers = self._numbers(features := _with_days(features, self.day_first))
        if not isinstance(numbers, np.ndarray):
            numbers.data /= self.scales[numbers.indices]
            return numbers
        numbers -= self.offsets
        numbers /= self.scales
        blocks = [numbers, *(part.encode(features[part.column]) for part in self.encodings)]
        if self.sparse_output:
            return sparse.hstack([sparse.csr_matrix(block) for block in blocks], format="csr")
        blocks = [block.toarray() if sparse.issparse(block) else block for block in blocks]
        return np.ascontiguousarray(np.hstack(blocks) if self.encodings else numbers)

    def _numbers(self, features: Any) -> np.ndarray | sparse.csr_matrix:
        """A fresh matrix of the number columns, with no missing cells and no heavy tails."""
        if sparse.issparse(features):
            return _in_use(features, self.columns) if self.sparse_output else features.toarray()
        values = features.iloc[:, self.columns].to_numpy(np.float64)
        values, heavy = np.where(np.isnan(values), self.medians, values), self.tails > 0
        deviations = (values[:, heavy] - self.medians[heavy]) / self.tails[heavy]
        values[:, heavy] = np.sign(deviations) * np.log1p(np.abs(deviations))
        return values


def _unscaled(columns: np.ndarray, **fields: Any) -> Preprocessor:
    zeros = np.zeros(len(columns))
    plain = {"medians": zeros, "tails": zeros, "offsets": zeros, "scales": zeros + 1}
    empty: Any = {"day_first": {}, "encodings": [], "input_names": [], "first_index": 1}
    return Preprocessor(columns, **plain | empty | fields)


def _stays_sparse(height: int, width: int, stored: int) -> bool:
    large = width > MAX_DENSE_WIDTH or height * width > MAX_DENSE_CELLS
    return bool(large and stored < MAX_SPARSE_DENSITY * height * width)


def _of_matrix(X: sparse.csr_matrix, first_index: int) -> Preprocessor:
    is_sparse, width = _stays_sparse(X.shape[0], X.shape[1], X.nnz), int(X.shape[1])
    # Keeping only the columns in use makes memory independent of the largest index.
    columns = np.unique(X.indices) if is_sparse else np.arange(width)
    notes = (f"Kept the data sparse, with {counted(len(columns), 'feature')} in use.",) * is_sparse
    return _unscaled(
        columns, input_width=width, first_index=first_index, sparse_output=is_sparse, notes=notes
    )


def _in_use(X: sparse.csr_matrix, columns: np.ndarray) -> sparse.csr_matrix:
    """SciPy's column indexing would allocate by the input's width."""
    entries = X.tocoo()
    places = np.searchsorted(columns, entries.col).clip(max=len(columns) - 1)
    used = columns[places] == entries.col
    shape = (X.shape[0], len(columns))
    return sparse.csr_matrix((entries.data[used], (entries.row[used], places[used])), shape)


def _with_days(features: Any, day_first: dict[str, bool | None]) -> Any:
    features = features.copy(deep=False) if day_first else features
    for name, order in day_first.items():
        features[name] = dates.as_days(features[name], order)
    return features


def _of_table(
    frame: pd.DataFrame, kinds: dict[str, Any], day_first: bool | None, tames: bool
) -> Preprocessor:
    orders = {
        name: dates.is_day_first(frame[name].cat.categories, name, day_first)
        for name in frame
        if kinds[name] == "date"
    }
    frame = _with_days(frame, orders)
    n_missing = frame.isna().sum()
    is_used = n_missing < len(frame)
    is_text = np.array([isinstance(dtype, pd.CategoricalDtype) for dtype in frame.dtypes], bool)
    columns = np.flatnonzero(is_used & ~is_text)
    values = frame.iloc[:, columns].to_numpy(np.float64)
    medians = np.nanmedian(values, axis=0)

    encodings: list[Encoding] = [
        (Words if kinds[name] == "text" else Categories).fit(frame[name])
        for name in frame.columns[is_used & is_text]
    ]
    encodings += map(Gap, frame.columns[is_used & ~is_text & (n_missing > 0)])
    encodings += [cycle for name in orders if is_used[name] for cycle in Cycle.all_in(frame[name])]
    encodings = [part for part in encodings if part.names]
    width = len(columns) + sum(len(part.names) for part in encodings)
    fitted = _unscaled(
        columns,
        medians=medians,
        tails=np.array([tames and _tail(column) for column in (values - medians).T], float),
        day_first=orders,
        encodings=encodings,
        input_names=list(frame.columns),
        input_width=frame.shape[1],
        sparse_output=_stays_sparse(len(frame), width, len(frame) * frame.shape[1]),
        notes=(),
    )
    return dataclasses.replace(fitted, notes=tuple(_notes(fitted, n_missing)))


def _tail(deviations: np.ndarray) -> float:
    """The typical size of a deviation from the median if a few are far larger, or else 0."""
    deviations = deviations[~np.isnan(deviations)]
    if not (largest := np.abs(deviations).max()):
        return 0.0
    squares = ((deviations - deviations.mean()) / largest) ** 2
    if (squares**2).mean() <= HEAVY_KURTOSIS * squares.mean() ** 2:
        return 0.0
    typical = float(np.median(np.abs(deviations[deviations != 0])))
    return typical if typical < largest else 0.0  # a rare flag has no tail


def _notes(fitted: Preprocessor, n_missing: pd.Series) -> Iterator[str]:
    def of_kind(kind: type) -> list[Any]:
        return [part for part in fitted.encodings if isinstance(part, kind)]

    def named(parts: list[Any]) -> str:
        return listing([part.column for part in parts])

    used = set(fitted.sources)
    if unused := [name for name in fitted.input_names if name not in used]:
        yield f"Left out {listing(unused)}: no training row has a value."
    if gaps := of_kind(Gap):
        count = counted(sum(n_missing[gap.column] for gap in gaps), "missing cell")
        yield f"Marked {count} of {named(gaps)}, and filled in the training rows' median."
    for kind, action in ((Categories, "One-hot encoded"), (Words, "Took TF-IDF of the words in")):
        if parts := of_kind(kind):
            width = counted(sum(len(part.names) for part in parts), "column")
            yield f"{action} {named(parts)} as {width}."
    if pooled := [part for part in of_kind(Categories) if part.other >= 0]:
        yield f"Pooled the rare values of {named(pooled)}."
    if fitted.day_first:
        yield f"Read {listing(list(fitted.day_first))} as dates."
    if heavy := [fitted.input_names[column] for column in fitted.columns[fitted.tails > 0]]:
        yield f"Took logarithms of the heavy tails of {listing(heavy)}."
