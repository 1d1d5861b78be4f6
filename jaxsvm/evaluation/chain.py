"""Any fitted model, as the steps that its rows go through and the estimator at their end."""

from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxsvm.selection.conformal import Intervals


class Chain(NamedTuple):
    """What a pipeline, a search or a model loaded from the command line's file is made of."""

    steps: list[Any]  # each has `transform`
    last: BaseEstimator  # an SVM or a tuner, which takes the rows that the steps give
    search: BaseEstimator | None  # a tuner or a grid search, if one chose the parameters

    @staticmethod
    def of(model: Any) -> "Chain":
        check_is_fitted(model)
        if isinstance(model, Pipeline):
            steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
            inner = Chain.of(model[-1])
            return inner._replace(steps=steps + inner.steps)
        if is_file_model(model):
            inner = Chain.of(model.estimator)
            return inner._replace(steps=[model, *inner.steps])
        if not hasattr(model, "cv_results_"):
            return Chain([], model, model if hasattr(model, "history_") else None)
        if not hasattr(model, "best_estimator_"):
            raise ValueError("A search with refit=False has no model to evaluate.")
        return Chain.of(model.best_estimator_)._replace(search=model)

    @property
    def svm(self) -> BaseEstimator:
        """The plain estimator at the end."""
        return getattr(self.last, "best_estimator_", self.last)

    @property
    def saved(self) -> Any:
        """The command line's model among the steps, if there is one."""
        return next(filter(is_file_model, self.steps), None)

    @property
    def intervals(self) -> Intervals | None:
        """What a tuned regression keeps for its prediction intervals."""
        return getattr(self.saved, "intervals", None) or getattr(self.last, "_intervals", None)

    def transform(self, X: Any) -> Any:
        """The caller's rows as `last` takes them."""
        for step in self.steps:
            X = step.transform(X)
        return X


def is_file_model(model: object) -> bool:
    """`FileModel` is of a higher layer, so it is known by its schema."""
    return hasattr(model, "schema")
