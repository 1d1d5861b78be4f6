"""Turn a dataset into a matrix of numbers, using only what the training rows show."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from jaxsvm.io.dataset import Dataset
from jaxsvm.io.wording import counted, listing

# Data stays sparse if it is mostly zeros, and also wide or too large to hold densely (1 GiB).
MAX_SPARSE_DENSITY = 0.25
MAX_DENSE_WIDTH = 500
MAX_DENSE_CELLS = 2**27


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Imputation, one-hot encoding and standardisation.

    The output has the number columns, as (x − offset) / scale, and then a 0/1 column for each
    category. Those are not standardised, which would let a rare category dominate every distance.
    Every field is a NumPy array of numbers or a JSON-able value.
    """

    columns: np.ndarray  # positions of the number columns among the dataset's features
    medians: np.ndarray
    offsets: np.ndarray
    scales: np.ndarray
    categories: dict[str, list[str]]  # by text column, the most frequent first
    input_names: list[str]  # empty for sparse input, whose columns are named by index
    input_width: int
    first_index: int
    sparse_output: bool
    notes: tuple[str, ...]

    @classmethod
    def fit(cls, dataset: Dataset, *, scale: bool = True) -> "Preprocessor":
        features = dataset.features
        height, input_width = features.shape
        if height == 0:
            raise ValueError("there are no training rows")
        categories: dict[str, list[str]] = {}
        if sparse.issparse(features):
            names, notes = [], []
            sparse_output = _stays_sparse(height, input_width, features.nnz)
            # Keeping only the columns in use makes memory independent of the largest index.
            columns = np.unique(features.indices) if sparse_output else np.arange(input_width)
            medians = np.zeros(len(columns))
            if sparse_output:
                notes.append(
                    f"Kept the data sparse, with {counted(len(columns), 'feature')} in use."
                )
        else:
            names = list(features.columns)
            columns, medians, categories, notes = _survey(features)
            width = len(columns) + sum(map(len, categories.values()))
            stored = height * (len(columns) + len(categories))
            sparse_output = _stays_sparse(height, width, stored)
        if not len(columns) and not categories:
            raise ValueError("no feature has a value in the training rows")

        offsets, scales = np.zeros(len(columns)), np.ones(len(columns))
        if scale and len(columns):
            scaler = StandardScaler(with_mean=not sparse_output)
            scales = scaler.fit(_numbers(features, columns, medians, sparse_output)).scale_
            if sparse_output:
                notes.append("Scaled numbers to unit variance without centring, to keep zeros.")
            else:
                offsets = scaler.mean_
                notes.append("Standardised numbers to zero mean and unit variance.")
        return cls(
            columns=columns,
            medians=medians,
            offsets=offsets,
            scales=scales,
            categories=categories,
            input_names=names,
            input_width=int(input_width),
            first_index=dataset.schema["first_index"] if dataset.schema["kind"] == "sparse" else 1,
            sparse_output=sparse_output,
            notes=tuple(notes),
        )

    @property
    def feature_names(self) -> list[str]:
        """A name for each output column: `age`, `colour=red`, or a LIBSVM index."""
        if not self.input_names:
            return [str(column + self.first_index) for column in self.columns.tolist()]
        names = [self.input_names[column] for column in self.columns]
        return names + [
            f"{name}={word}" for name, words in self.categories.items() for word in words
        ]

    def transform(self, dataset: Dataset) -> np.ndarray | sparse.csr_matrix:
        features = dataset.features
        names = [] if sparse.issparse(features) else list(features.columns)
        if names != list(self.input_names) or features.shape[1] != self.input_width:
            raise ValueError("the columns differ from those in training; read the file with like=")
        numbers = _numbers(features, self.columns, self.medians, self.sparse_output)
        indicators = [_one_hot(features[name], words) for name, words in self.categories.items()]
        if not isinstance(numbers, np.ndarray):
            numbers.data /= self.scales[numbers.indices]
            return sparse.hstack([numbers, *indicators], format="csr") if indicators else numbers
        numbers -= self.offsets
        numbers /= self.scales
        blocks = [numbers, *(block.toarray() for block in indicators)]
        return np.ascontiguousarray(np.hstack(blocks) if indicators else numbers)


def _stays_sparse(height: int, width: int, stored: int) -> bool:
    large = width > MAX_DENSE_WIDTH or height * width > MAX_DENSE_CELLS
    return bool(large and stored < MAX_SPARSE_DENSITY * height * width)


def _survey(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, dict[str, list[str]], list[str]]:
    """The number columns with their medians, the text columns' categories, and notes."""
    missing = frame.isna().sum()
    empty = missing == len(frame)
    is_text = np.array([isinstance(dtype, pd.CategoricalDtype) for dtype in frame.dtypes])
    columns = np.flatnonzero(~empty & ~is_text)
    medians = np.nanmedian(frame.iloc[:, columns].to_numpy(np.float64), axis=0)
    categories = {}
    for name in frame.columns[~empty & is_text]:
        counts = frame[name].value_counts(sort=False).sort_values(ascending=False, kind="stable")
        categories[name] = list(counts.index[counts > 0])

    notes = []
    if empty.any():
        notes.append(
            f"Left out {listing(list(frame.columns[empty]))}: no training row has a value."
        )
    for chosen, filler in ((~is_text, "median"), (is_text, "most frequent value")):
        if len(gaps := missing[chosen & ~empty & (missing > 0)]):
            notes.append(
                f"Filled {counted(gaps.sum(), 'missing cell')} of {listing(list(gaps.index))} "
                f"with the training rows' {filler}."
            )
    if categories:
        width = counted(sum(map(len, categories.values())), "column")
        notes.append(f"One-hot encoded {listing(list(categories))} as {width}.")
    return columns, medians, categories, notes


def _numbers(
    features: pd.DataFrame | sparse.csr_matrix,
    columns: np.ndarray,
    medians: np.ndarray,
    sparse_output: bool,
) -> np.ndarray | sparse.csr_matrix:
    """A fresh matrix of the number columns, with no missing cells."""
    if not sparse.issparse(features):
        values = features.iloc[:, columns].to_numpy(np.float64)
        values = np.where(np.isnan(values), medians, values)
        return sparse.csr_matrix(values) if sparse_output else values
    if not sparse_output:
        return features.toarray()
    # SciPy's column indexing would allocate by the input's width.
    entries = features.tocoo()
    places = np.searchsorted(columns, entries.col).clip(max=len(columns) - 1)
    used = columns[places] == entries.col
    return sparse.csr_matrix(
        (entries.data[used], (entries.row[used], places[used])),
        shape=(features.shape[0], len(columns)),
    )


def _one_hot(values: pd.Series, categories: list[str]) -> sparse.csr_matrix:
    """A missing cell counts as the first category; an unseen value gives a row of zeros."""
    known = pd.Index(categories).get_indexer(values.cat.categories)
    codes = np.append(known, 0)[values.cat.codes]
    rows = np.flatnonzero(codes >= 0)
    return sparse.csr_matrix(
        (np.ones(len(rows)), (rows, codes[rows])), shape=(len(values), len(categories))
    )
