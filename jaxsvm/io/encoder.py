"""The command line's preprocessing, as a scikit-learn transformer."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.training import keep_arguments
from jaxsvm.io.frames import read_frame, read_frame_like
from jaxsvm.io.preprocess import Preprocessor

# The reader's messages name the command line's flags.
_IN_PYTHON = {
    "--no-day-first": "day_first=False",
    "--day-first": "day_first=True",
    "--exact-text": "exact_text=True",
    "--text": "categorical=",
    "use --skip-lines": "drop the row",
    "give --decimal ',' or --decimal '.'": "convert the column to numbers",
    "give --decimal, ": "",
    " with --drop": ": it is column",
}


def _in_python(message: str) -> str:
    for flag, argument in _IN_PYTHON.items():
        message = message.replace(flag, argument)
    return message


@contextlib.contextmanager
def errors_in_python() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(_in_python(str(error))) from None


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a raw DataFrame of numbers, categories, dates and free text into an SVM's input.

    `categorical` names columns to take as categories, whatever they hold. `day_first` settles
    dates such as 03/04/2021. `exact_text` keeps apart words that differ in letter case.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "scale": ["boolean"],
        "categorical": [str, list, tuple],
        "day_first": ["boolean", None],
        "exact_text": ["boolean"],
    }

    def __init__(
        self,
        *,
        scale: bool = True,
        categorical: Any = (),
        day_first: bool | None = None,
        exact_text: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind and encoding. `notes_` says what was done."""
        self._validate_params()
        categorical = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        with errors_in_python():
            data = read_frame(X, categorical, self.exact_text)
            fitted = Preprocessor.fit(data, scale=self.scale, day_first=self.day_first)
        self._schema: Any = data.schema
        self._preprocessor, self.n_features_in_ = fitted, fitted.input_width
        self.notes_ = [_in_python(note) for note in (*data.warnings, *fitted.notes)]
        self.__dict__.pop("feature_names_in_", None)
        if list(getattr(X, "columns", ())) == fitted.input_names:
            self.feature_names_in_ = np.array(fitted.input_names, object)
        return self

    def transform(self, X: Any) -> Any:
        """A matrix, which is sparse if it is wide and mostly zeros. Columns are matched by name."""
        check_is_fitted(self)
        with errors_in_python():
            return self._preprocessor.transform(read_frame_like(X, self._schema))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Such as `age`, `colour=red` and `age is missing`."""
        check_is_fitted(self)
        return np.array(self._preprocessor.feature_names, object)

    @property
    def sources_(self) -> np.ndarray:
        """The name of the column that each output feature comes from."""
        check_is_fitted(self)
        return np.array(self._preprocessor.sources, object)
