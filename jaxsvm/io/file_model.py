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
from jaxsvm.selection.conformal import Intervals
from jaxsvm.storage.pickles import Stored


def features_of(data: Dataset, schema: Schema) -> Matrix:
    """Encode a file's rows by a fitted schema, and issue the warnings that reading it did not."""
    remarks = Remarks()
    matrix = schema.transform(data.features, remarks)
    if isinstance(schema, MatrixSchema):  # A table's columns are checked as they are read.
        remarks.issue_warnings()
    return matrix


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FileModel(Stored):
    """A fitted estimator with its preprocessing, as `--out` saves it and `jaxsvm.load` returns it.

    Its methods take a data file's path, a frame, or a matrix of the unscaled features.

    Attributes
    ----------
    estimator : estimator
        The fitted SVM or tuner, which takes the encoded features.
    schema : FileSchema or MatrixSchema
        How the training file was read and encoded. `read_data` takes it as `like`.
    importances : dict or None
        Each column's importance by its name, as the command reported it.
    intervals : Intervals or None
        What `predict_interval` needs. Only a regression from `tune` has it.
    tested : dict or None
        The test error, and some other entries of the command's report.
    profile : Profile or None
        A summary of the training rows, with which `evaluate` compares new ones.
    """

    estimator: BaseEstimator
    schema: Schema
    importances: dict[str, float] | None = None
    intervals: Intervals | None = None
    tested: dict[str, Any] | None = None
    profile: Profile | None = None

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
        """Raise a TypeError. scikit-learn's inspection tools take only objects that have `fit`."""
        raise TypeError(
            "A FileModel is not refitted. Use make_pipeline(TableEncoder(), estimator) for that."
        )

    @property
    def classes_(self) -> np.ndarray:
        """The classes of a classifier, in the order of the columns of `predict_proba`."""
        return self.estimator.classes_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of a table's columns, or the indices that a LIBSVM file's model uses."""
        return np.array(self.schema.input_names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """The values of `importances`, in the order of `feature_names_in_`."""
        if self.importances is None:
            raise AttributeError("This model has no importances; use permutation_importance.")
        return np.array([self.importances.get(name, 0.0) for name in self.feature_names_in_])

    def transform(self, data: object) -> Matrix:
        """Encode rows as training's were, and warn if they are unlike those.

        Parameters
        ----------
        data : path, DataFrame or matrix
            A data file's path, a frame, or a matrix of the unscaled features.

        Returns
        -------
        ndarray or csr_matrix of shape (n_samples, n_encoded_features)
            The matrix that `estimator` takes.
        """
        if isinstance(data, str | os.PathLike):
            data = read_data(data, like=self.schema, label=False)
            for warning in data.warnings:
                warnings.warn(TableWarning(warning), stacklevel=2)
            return features_of(data, self.schema)
        X = data.features if isinstance(data, Dataset) else data
        remarks = Remarks()
        matrix = self.schema.transform(X, remarks)
        remarks.issue_warnings()
        return matrix

    def score(self, data: object, y: object, sample_weight: object = None) -> float:
        """Return the estimator's own score of labelled rows, such as its accuracy or R².

        Parameters
        ----------
        data : path, DataFrame or matrix
            A data file's path, a frame, or a matrix of the unscaled features.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
            The score, which is higher for a better model.
        """
        return self.estimator.score(self.transform(data), y, sample_weight)

    def predict(self, data: object) -> np.ndarray:
        """Predict the label of each row.

        Parameters
        ----------
        data : path, DataFrame or matrix
            A data file's path, a frame, or a matrix of the unscaled features.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted class or value of each row, in order.
        """
        return self.estimator.predict(self.transform(data))

    def predict_interval(self, data: object, level: float = 0.9) -> np.ndarray:
        """Predict an interval for each row's target. It needs a regression from `tune`.

        Parameters
        ----------
        data : path, DataFrame or matrix
            A data file's path, a frame, or a matrix of the unscaled features.
        level : float, default=0.9
            The share of the targets that should lie in their intervals.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper ends.
        """
        if self.intervals is None:
            raise ValueError(
                "This model has no intervals. `jaxsvm tune` gives them to a regression."
            )
        return self.intervals.around(self.estimator, self.transform(data), level)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, data: object) -> np.ndarray:
        """Return the estimator's scores of each row.

        Parameters
        ----------
        data : path, DataFrame or matrix
            A data file's path, a frame, or a matrix of the unscaled features.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_scores)
            What the estimator's `decision_function` gives for the encoded rows.
        """
        return self.estimator.decision_function(self.transform(data))

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, data: object) -> np.ndarray:
        """Return each class's probability, if the model was fitted with `--probability`.

        Parameters
        ----------
        data : path, DataFrame or matrix
            A data file's path, a frame, or a matrix of the unscaled features.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self.estimator.predict_proba(self.transform(data))
