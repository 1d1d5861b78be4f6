"""What every tuner shares: it answers for new rows through the estimator that it chose."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm.estimators.base import Estimator
from jaxsvm.estimators.predictor import takes_new_rows
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.rows.matrix import MatrixLike, Table


def of_best(name: str) -> property:
    """Return a tuner's attribute that is `best_estimator_`'s of this name."""

    def get(tuner: "Tuner") -> object:
        check_is_fitted(tuner)
        return getattr(tuner.best_estimator_, name)

    return property(get, doc=f"The `{name}` of `best_estimator_`.")


class Tuner(Estimator):
    """An estimator that chooses another's hyperparameters, and then stands for it.

    Parameters
    ----------
    cv : int, splitter or iterable of index pairs, default=5
        The number of folds, a scikit-learn splitter, or pairs of training and held-out indices.
        With a number, the copies of a record share a fold.
    max_time : float or None, default=None
        The seconds that the search may take, compilation included. The final fit comes on top.
    random_state : int, RandomState or None, default=None
        The seed of the search's random choices. None is a fixed seed, so that a fit repeats.

    Attributes
    ----------
    best_estimator_ : estimator
        The chosen estimator, fitted on all the rows.
    best_params_ : dict
        The arguments with which that estimator was made.
    best_loss_ : float
        The loss of the chosen point on the held-out rows. It does not allow for the search.
    history_ : list of dict
        A record of each point that was tried, with its parameters and its "loss".
    """

    def _checked(self, X: MatrixLike) -> Table:
        """Check new rows. The chosen estimator saw an array, and does not know the columns."""
        check_is_fitted(self)
        X = flat_rows(getattr(self.best_estimator_, "kernel", None), X)
        return validate_data(self, X, reset=False, accept_sparse="csr")

    def _ask(self, method: str, X: MatrixLike, *others: object) -> Any:
        """Call a method of the chosen estimator on new rows."""
        rows = self._checked(X)
        return getattr(self.best_estimator_, method)(rows, *others)

    @takes_new_rows
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Predict with `best_estimator_`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The prediction for each row.
        """
        return self._ask("predict", X)
