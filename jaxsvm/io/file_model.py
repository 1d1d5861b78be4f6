"""The command line's model: an estimator with all that turns a file's rows into its input."""

import dataclasses
import os
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from jaxsvm.io.data import read_data
from jaxsvm.io.dataset import Dataset, Schema
from jaxsvm.models.summaries import on_one_line
from jaxsvm.preprocessing.matrix import Matrix, MatrixSchema
from jaxsvm.preprocessing.profile import Profile
from jaxsvm.preprocessing.remarks import Remarks, TableWarning, listing
from jaxsvm.selection.conformal import Intervals, intervals_around
from jaxsvm.storage.pickles import Stored


def features_of(data: Dataset, schema: Schema) -> Matrix:
    """A file's rows under a fitted schema, with the warnings that reading it did not give."""
    matrix = schema.transform(data.features, remarks := Remarks())
    if isinstance(schema, MatrixSchema):  # a table's columns are checked as they are read
        remarks.issue_warnings()
    return matrix


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FileModel(Stored):
    """A fitted estimator with its preprocessing, as `--out` saves it.

    Its methods take a data file's path, a frame, or a matrix of the unscaled features.
    """

    estimator: BaseEstimator
    schema: Schema
    importances: dict[str, float] | None = None  # by column, as the command reported them
    intervals: Intervals | None = None  # of a regression from `tune`
    tested: dict[str, Any] | None = None  # the test error, and some other entries of the report
    profile: Profile | None = None  # of the training rows

    def __repr__(self) -> str:
        svm = getattr(self.estimator, "best_estimator_", self.estimator)
        lines = [f"estimator: {on_one_line(self.estimator)}", f"status: {svm.report_.status}"]
        lines.append(f"columns: {listing(self.schema.input_names)}")
        if hasattr(svm, "classes_"):
            lines.append(f"classes: {listing(svm.classes_.tolist())}")
        if self.tested and self.tested["test_error"] is not None:
            lines.append("test error: {test_error:.2%} on {n_test} rows".format(**self.tested))
        return "\n  ".join(["FileModel(", *lines]) + "\n)"

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, *_: object, **__: object) -> None:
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
        return np.array(self.schema.input_names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """`importances`, in the order of `feature_names_in_`."""
        if self.importances is None:
            raise AttributeError("This model has no importances; use permutation_importance.")
        return np.array([self.importances.get(name, 0.0) for name in self.feature_names_in_])

    def transform(self, data: object) -> Matrix:
        """The matrix that `estimator` takes."""
        if isinstance(data, str | os.PathLike):
            data = read_data(data, like=self.schema, label=False)
            for warning in data.warnings:
                warnings.warn(TableWarning(warning), stacklevel=2)
            return features_of(data, self.schema)
        X = data.features if isinstance(data, Dataset) else data
        matrix = self.schema.transform(X, remarks := Remarks())
        remarks.issue_warnings()
        return matrix

    def score(self, data: object, y: object, sample_weight: object = None) -> float:
        return self.estimator.score(self.transform(data), y, sample_weight)

    def predict(self, data: object) -> np.ndarray:
        return self.estimator.predict(self.transform(data))

    def predict_interval(self, data: object, level: float = 0.9) -> np.ndarray:
        """Rows × 2: the lower and upper ends between which `level` of the targets lie."""
        if self.intervals is None:
            raise ValueError(
                "This model has no intervals. `jaxsvm tune` gives them to a regression."
            )
        return intervals_around(self.intervals, self.estimator, self.transform(data), level)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, data: object) -> np.ndarray:
        return self.estimator.decision_function(self.transform(data))

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, data: object) -> np.ndarray:
        return self.estimator.predict_proba(self.transform(data))
