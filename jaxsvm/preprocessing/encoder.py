"""`TableEncoder`, which offers a table's schema as a scikit-learn transformer."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pandas as pd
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
    """Turn a raw table of numbers, categories, dates, durations and free text into features.

    `fit` finds each column's kind from its type or its text. Numbers, dates and durations are
    standardised, categories are one-hot encoded, and free text becomes the TF-IDF of its words.
    Missing cells are allowed in any column.

    Parameters
    ----------
    scale : bool, default=True
        Whether to standardise numbers, and to even out those with a heavy tail or a skew.
    categorical : str or sequence of str or int, default=()
        The columns to read as categories, whatever they hold.
    day_first : bool, optional
        Whether a date such as 03/04/2021 has the day first, if no date in its column shows that.
    exact_text : bool, default=False
        Whether to keep apart categories that differ only in letter case or a final full stop.
    novelty : bool, default=False
        Whether the features are for a one-class model. Clocks and counters are then left out, and
        unseen categories and words get features of their own.

    Attributes
    ----------
    notes_ : list of str
        Sentences that say what was done with the columns.
    sources_ : ndarray of shape (n_features_out,)
        The name of the column that each output feature comes from.
    n_features_in_ : int
        The number of columns in the training table.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if they are all strings.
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
        """Learn each column's kind and encoding.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_rows, n_columns)
            The training rows.
        y : object, optional
            Ignored. It is accepted for the sake of pipelines.

        Returns
        -------
        TableEncoder
            This encoder, fitted.
        """
        self._fit(X)
        return self

    def fit_transform(self, X: object, y: object = None) -> Matrix | pd.DataFrame:
        """Fit the encoder and encode the training rows, parsing their text only once.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_rows, n_columns)
            The training rows.
        y : object, optional
            Ignored. It is accepted for the sake of pipelines.

        Returns
        -------
        ndarray or CSR matrix of shape (n_rows, n_features_out)
            The features, as `transform` gives them.
        """
        values = self._fit(X)
        return self._for_output(self._schema.transform(values, Remarks()), X)

    def _fit(self, X: object) -> pd.DataFrame:
        """Fit the encoder, and return the parsed values of X."""
        self._validate_params()
        frame, remarks = Frame(X), Remarks()
        table = [frame.cells(position, name) for position, name in enumerate(frame.names)]
        choices = Choices(
            categorical=self._categorical_among(frame.names),
            exact_text=self.exact_text or frame.is_exact,
            day_first=None if self.day_first is None else bool(self.day_first),
            usual_decimal=usual_decimal(table),
        )
        columns, by_name = read_columns(table, choices, remarks)
        values = frame_of(by_name)
        schema = TableSchema(frame.names, columns, is_sparse=False)
        if self.novelty:
            schema = schema.for_novelty(values)
        schema = schema.fit(values, self.scale, remarks)
        remarks.issue_warnings()

        self._schema, self.n_features_in_, self.notes_ = schema, len(table), remarks.notes
        self.__dict__.pop("feature_names_in_", None)
        if list(frame.table.columns) == frame.names:
            self.feature_names_in_ = np.array(frame.names, object)
        return values

    def _categorical_among(self, names: list[str]) -> set[str]:
        """Return the table's own names of the columns that `categorical` gives."""
        given = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        wanted = [str(name) for name in given]
        found = find_columns(wanted, names, wanted)
        if absent := [name for name in wanted if name not in found]:
            raise TableError(f"X has no column {listing(absent)}.")
        return {names[position] for position in found.values()}

    def transform(self, X: object) -> Matrix | pd.DataFrame:
        """Encode rows as the training rows were, and warn of a column that is unlike training's.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_rows, n_columns)
            The rows. Their columns are matched by name, or by position if either side has no names.

        Returns
        -------
        ndarray or CSR matrix of shape (n_rows, n_features_out)
            The features. They are sparse if training's were many and mostly zeros. After
            `set_output`, they are a frame.
        """
        check_is_fitted(self)
        matrix = self._schema.transform(X, remarks := Remarks())
        remarks.issue_warnings()
        return self._for_output(matrix, X)

    def _for_output(self, matrix: Matrix, X: object) -> Matrix | pd.DataFrame:
        """Convert a sparse matrix if `set_output` asks for a frame, as scikit-learn does not."""
        chosen = getattr(self, "_sklearn_output_config", {})
        container = chosen.get("transform", get_config()["transform_output"])
        if container == "default" or isinstance(matrix, np.ndarray):
            return matrix
        if container == "pandas" and np.prod(matrix.shape) > MAX_DENSE_CELLS:
            index = X.index if isinstance(X, pd.DataFrame) else None
            # pandas 3 takes the entries that are not stored for NaN.
            return pd.DataFrame.sparse.from_spmatrix(matrix, index).fillna(0.0)
        return matrix.toarray()

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the output features.

        Parameters
        ----------
        input_features : object, optional
            Ignored. The names come from the training table's columns.

        Returns
        -------
        ndarray of shape (n_features_out,)
            Names such as `age`, `colour=red` and `age is missing`. A name that repeats is numbered.
        """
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
