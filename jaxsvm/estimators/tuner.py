"""What every tuner shares: it answers for new rows through the estimator that it chose."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm.estimators.base import Estimator
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.rows.matrix import MatrixLike, Table


class Tuner(Estimator):
    """A subclass's `fit` sets `best_estimator_`, `best_params_`, `best_loss_` and `history_`."""

    def _checked(self, X: MatrixLike) -> Table:
        """The chosen estimator was fitted on an array, so only the tuner knows the columns."""
        check_is_fitted(self)
        X = flat_rows(getattr(self.best_estimator_, "kernel", None), X)
        return validate_data(self, X, reset=False, accept_sparse="csr")

    def _ask(self, method: str, X: MatrixLike, *others: object) -> Any:
        rows = self._checked(X)
        return getattr(self.best_estimator_, method)(rows, *others)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return `best_estimator_`'s prediction for each row of X."""
        return self._ask("predict", X)
