"""Taking any fitted model apart, into the steps that its rows go through and the SVM at the end."""

from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxsvm.kernels import Kernel
from jaxsvm.selection.conformal import Intervals


class Chain(NamedTuple):
    """The parts of an estimator, a pipeline, a search or a model from the command line's file.

    Attributes
    ----------
    steps : list
        The transformers, in order. A `FileModel` is a step, since it encodes its rows.
    last : estimator
        The SVM or tuner that takes the rows which the steps give.
    search : estimator or None
        The tuner or grid search that chose the parameters, if there is one.
    saved : FileModel or None
        The command line's model, if it is among the steps.
    """

    steps: list[Any]
    last: BaseEstimator
    search: BaseEstimator | None = None
    saved: Any = None

    @staticmethod
    def of(model: Any) -> "Chain":
        """Take a fitted model apart."""
        check_is_fitted(model)
        if isinstance(model, Pipeline):
            steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
            inner = Chain.of(model[-1])
            return inner._replace(steps=steps + inner.steps)
        if is_file_model(model):
            inner = Chain.of(model.estimator)
            return inner._replace(steps=[model, *inner.steps], saved=model)
        if not hasattr(model, "cv_results_"):
            return Chain([], model, model if hasattr(model, "history_") else None)
        if not hasattr(model, "best_estimator_"):
            raise ValueError("A search with refit=False has no model to evaluate.")
        return Chain.of(model.best_estimator_)._replace(search=model)

    @property
    def intervals(self) -> Intervals | None:
        """What a tuned regression keeps for its prediction intervals."""
        return getattr(self.saved, "intervals", None) or getattr(self.last, "_intervals", None)

    def transform(self, X: Any) -> Any:
        """Return the caller's rows as `last` takes them."""
        for step in self.steps:
            X = step.transform(X)
        return X


def best_of(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator that a tuner or a search chose, or else the estimator itself."""
    return getattr(estimator, "best_estimator_", estimator)


def kernel_of(estimator: BaseEstimator) -> Kernel:
    """Return the kernel of a fitted SVM, or of the one that a search chose."""
    return best_of(estimator)._fitted.kernel


def is_file_model(model: object) -> bool:
    """Return whether this is a `FileModel`, which is of a higher layer and cannot be imported."""
    return hasattr(model, "schema")
