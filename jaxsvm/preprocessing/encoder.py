"""A table's schema as a scikit-learn transformer."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxsvm.preprocessing.frames import Frame, find_columns, frame_of
from jaxsvm.preprocessing.kinds import Choices, read_columns, usual_decimal
from jaxsvm.preprocessing.matrix import MAX_DENSE_CELLS, Matrix
from jaxsvm.preprocessing.remarks import Remarks, TableError, listing
from jaxsvm.preprocessing.schema import TableSchema
from jaxsvm.storage.pickles import Stored


class TableEncoder(Stored, TransformerMixin, BaseEstimator):
    """Turns a raw table of numbers, categories, dates, durations and free text into features.

    The table is a pandas, polars or Arrow frame, or an array. `categorical` names columns to take
    as categories, whatever they hold. `day_first` settles dates such as 03/04/2021. `exact_text`
    keeps apart words that differ in letter case. `novelty` is for a one-class model: it leaves out
    clocks and counters, and gives unseen categories and words features of their own.
    """

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "scale": ["boolean"],
        "categorical": [str, list, tuple],
        "day_first": ["boolean", None],
        "exact_text": ["boolean"],
        "novelty": ["boolean"],
    }

    def __init__(
        self,
        *,
        scale: bool = True,
        categorical: str | Sequence[str | int] = (),
        day_first: bool | None = None,
        exact_text: bool = False,
        novelty: bool = False,
    ) -> None:
        self.scale, self.categorical = scale, categorical
        self.day_first, self.exact_text, self.novelty = day_first, exact_text, novelty

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def fit(self, X: object, y: object = None) -> Self:
        """Learn each column's kind and encoding. `notes_` says what was done."""
        self._fit(X)
        return self

    def fit_transform(self, X: object, y: object = None) -> Matrix | pd.DataFrame:
        values = self._fit(X)
        return self._for_output(self._schema.transform(values, Remarks()), X)

    def _fit(self, X: object) -> pd.DataFrame:
        """Returns the values that were read, so that no text is parsed twice."""
        self._validate_params()
        frame, remarks = Frame(X), Remarks()
        table = [frame.cells(position, name) for position, name in enumerate(frame.names)]
        given = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        found = find_columns(wanted := list(map(str, given)), frame.names, wanted)
        if absent := [name for name in wanted if name not in found]:
            raise TableError(f"X has no column {listing(absent)}.")
        choices = Choices(
            categorical={frame.names[position] for position in found.values()},
            exact_text=self.exact_text or frame.is_exact,
            day_first=None if self.day_first is None else bool(self.day_first),
            usual_decimal=usual_decimal(table),
        )
        columns, by_name = read_columns(table, choices, remarks)
        values = frame_of(by_name)
        schema = TableSchema(frame.names, columns, False)
        if self.novelty:
            schema = schema.for_novelty(values)
        schema = schema.fit(values, self.scale, remarks)
        remarks.issue_warnings()
        self._schema, self.n_features_in_, self.notes_ = schema, len(table), remarks.notes
        self.__dict__.pop("feature_names_in_", None)
        if list(frame.table.columns) == frame.names:
            self.feature_names_in_ = np.array(frame.names, object)
        return values

    def transform(self, X: object) -> Matrix | pd.DataFrame:
        """A matrix, which is sparse if it is wide and mostly zeros. Columns are matched by name."""
        check_is_fitted(self)
        matrix = self._schema.transform(X, remarks := Remarks())
        remarks.issue_warnings()
        return self._for_output(matrix, X)

    def _for_output(self, matrix: Matrix, X: object) -> Matrix | pd.DataFrame:
        """`set_output` makes a frame of an array, but not of a sparse matrix."""
        chosen = getattr(self, "_sklearn_output_config", {})
        container = chosen.get("transform", get_config()["transform_output"])
        if container == "default" or isinstance(matrix, np.ndarray):
            return matrix
        if container == "pandas" and np.prod(matrix.shape) > MAX_DENSE_CELLS:
            columns = sparse.csc_matrix(matrix)
            parts = (columns[:, k] for k in range(columns.shape[1]))
            arrays = dict(enumerate(map(pd.arrays.SparseArray.from_spmatrix, parts)))
            return pd.DataFrame(arrays, X.index if isinstance(X, pd.DataFrame) else None)
        return matrix.toarray()

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Such as `age`, `colour=red` and `age is missing`. One that repeats is numbered."""
        check_is_fitted(self)
        seen: Counter[str] = Counter()
        names = []
        for name in self._schema.feature_names:
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
        return np.array(names, object)

    @property
    def sources_(self) -> np.ndarray:
        """The name of the column that each output feature comes from."""
        check_is_fitted(self)
        return np.array(self._schema.sources, object)
