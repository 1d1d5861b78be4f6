"""The command line's model: an estimator with all that turns a file's rows into its input."""

import dataclasses
import os
from typing import Any

import pandas as pd
from scipy import sparse

from jaxsvm.io.data import read_data
from jaxsvm.io.dataset import Dataset, Schema
from jaxsvm.io.preprocess import Preprocessor


@dataclasses.dataclass(frozen=True, eq=False)
class FileModel:
    """Its methods take a data file's path, a DataFrame, or a matrix of the unscaled features."""

    estimator: Any
    preprocessor: Preprocessor
    schema: Schema

    def transform(self, data: Any) -> Any:
        """The matrix that `estimator` takes."""
        if isinstance(data, str | os.PathLike):
            data = read_data(data, like=self.schema)
        if not isinstance(data, Dataset):
            data = Dataset(self._features(data), None, self.schema)
        return self.preprocessor.transform(data)

    def _features(self, X: Any) -> Any:
        names = self.preprocessor.input_names
        if not names:
            return sparse.csr_matrix(X, dtype=float)
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        if not all(isinstance(name, str) for name in frame.columns):
            if frame.shape[1] != len(names):
                raise ValueError(f"X has {frame.shape[1]} columns, but the model has {len(names)}.")
            frame = frame.set_axis(names, axis=1)
        if absent := [name for name in names if name not in frame]:
            raise ValueError(f"X has no column {absent[0]!r}.")
        text = self.preprocessor.categories
        frame = frame[names].astype({name: "string" if name in text else float for name in names})
        return frame.astype(dict.fromkeys(text, "category"))

    def predict(self, data: Any) -> Any:
        return self.estimator.predict(self.transform(data))

    def decision_function(self, data: Any) -> Any:
        return self.estimator.decision_function(self.transform(data))

    def predict_proba(self, data: Any) -> Any:
        return self.estimator.predict_proba(self.transform(data))
