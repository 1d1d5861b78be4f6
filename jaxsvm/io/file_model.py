"""The command line's model: an estimator with all that turns a file's rows into its input."""

import dataclasses
import os
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from jaxsvm.io.data import read_data
from jaxsvm.io.dataset import Dataset, Schema
from jaxsvm.io.encoder import errors_in_python
from jaxsvm.io.frames import read_frame_like
from jaxsvm.io.preprocess import Preprocessor


@dataclasses.dataclass(frozen=True, eq=False)
class FileModel:
    """Its methods take a data file's path, a DataFrame, or a matrix of the unscaled features."""

    estimator: Any
    preprocessor: Preprocessor
    schema: Schema
    importances: dict[str, float] | None = None  # by column, as the command reported them

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, *_: Any, **__: Any) -> None:
        """It refuses, but scikit-learn's inspection tools take only objects that have it."""
        raise TypeError(
            "A FileModel is not refitted. Use make_pipeline(TableEncoder(), estimator) for that."
        )

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator.classes_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """A table's columns, or the indices that a LIBSVM file's model uses."""
        return np.array(self.preprocessor.input_names or self.preprocessor.sources, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """`importances`, in the order of `feature_names_in_`."""
        if self.importances is None:
            raise AttributeError("This model has no importances; use permutation_importance.")
        return np.array([self.importances.get(name, 0.0) for name in self.feature_names_in_])

    def transform(self, data: Any) -> Any:
        """The matrix that `estimator` takes."""
        if isinstance(data, str | os.PathLike):
            data = read_data(data, like=self.schema)
        elif not isinstance(data, Dataset) and self.schema["kind"] == "table":
            with errors_in_python():
                data = read_frame_like(data, self.schema)
        elif not isinstance(data, Dataset):
            data = Dataset(sparse.csr_matrix(data, dtype=float), None, self.schema)
        return self.preprocessor.transform(data)

    def score(self, data: Any, y: Any, sample_weight: Any = None) -> float:
        return self.estimator.score(self.transform(data), y, sample_weight)

    def predict(self, data: Any) -> Any:
        return self.estimator.predict(self.transform(data))

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, data: Any) -> Any:
        return self.estimator.decision_function(self.transform(data))

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, data: Any) -> Any:
        return self.estimator.predict_proba(self.transform(data))
