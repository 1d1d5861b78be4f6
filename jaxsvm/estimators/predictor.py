"""The one way to fit and to predict of the estimators that hold a single model.

A subclass writes `_fit`, which leaves a record of the model in `_fitted`, and `_evaluate`, which
applies that record to new rows. The tuners are the estimators that do not come this way.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jax.typing import ArrayLike

from jaxsvm.estimators.arguments import COUNT, FINITE, NOT_NEGATIVE, among, argument
from jaxsvm.estimators.base import Estimator, all_or_nothing
from jaxsvm.fitting.docstrings import with_entries_of
from jaxsvm.fitting.kernel_choice import Gamma, gamma_value, named_kernel
from jaxsvm.kernel_names import KERNELS
from jaxsvm.kernels import Kernel
from jaxsvm.problem.inputs import own_copy
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.rows.moments import Moments

takes_new_rows = with_entries_of(
    """
    Parameters
    ----------
    X : array, sparse matrix or frame of shape (n_rows, n_features)
        New rows, with the columns of training. For a precomputed kernel, they are the kernel's
        values against the training rows.
    """
)


class Predictor(Estimator):
    """An estimator with fixed hyperparameters, whose answers all follow from its model's scores."""

    def fit(
        self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            The training rows. For a precomputed kernel, it is their Gram matrix.
        y : array of shape (n_rows,)
            The class or the target of each row.
        sample_weight : array of shape (n_rows,) or None, default=None
            A weight of k counts a row k times, and a weight of 0 leaves it out.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit_on_device(X, y, sample_weight)

    def _fit_on_device(self, X: MatrixLike, *arguments: object) -> Self:
        """Check the hyperparameters, choose the device, and call `_fit` on a draft."""
        self._validate_params()
        with self._placed(self._work(X)), all_or_nothing(self) as draft:
            draft._fit(X, *arguments)
        return self

    @takes_new_rows
    def predict(self, X: MatrixLike) -> np.ndarray:
        """Predict the class or the target of each row.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's class or target. For a ranking it is a score, of which higher is earlier.
        """
        return self._evaluate(X, self._predictions)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        """Turn the model's rows × scores into what `predict` returns."""
        return scores[:, 0]


class KernelPredictor(Predictor):
    """A predictor whose kernel is an object, or is named as in scikit-learn.

    Parameters
    ----------
    degree : int, default=3
        The degree of the "poly" kernel, (γ⟨x, z⟩ + coef0)^degree.
    gamma : {"scale", "auto"}, float or array of shape (n_features,), default="scale"
        The γ of a named kernel. "scale" is 1 / (n_features · the variance of X), and "auto" is
        1 / n_features. For "laplacian" and "exponential", "scale" is about 1 / a typical distance.
        Those two and "rbf" also take a γ for each feature.
    coef0 : float, default=0.0
        The constant term of the "poly" kernel, and of the "sigmoid" one, tanh(γ⟨x, z⟩ + coef0).
    """

    degree: int = argument(3, COUNT)
    gamma: str | Gamma = argument("scale", among("scale", "auto"), NOT_NEGATIVE, "array-like")
    coef0: float = argument(0.0, FINITE)

    def _kernel_and_gamma(
        self, kernel: str | Kernel, width: int, moments: Callable[[], Moments]
    ) -> tuple[Kernel, Any]:
        """Return the model's own kernel object, and the γ that it was made from, or else 0."""
        if isinstance(kernel, Kernel):
            return own_copy(self._traced(kernel)), 0.0
        # An array is checked even if the kernel takes no γ, so that it is refused.
        has_gamma = "gamma" in KERNELS[kernel].arguments or np.ndim(self.gamma) > 0
        gamma = gamma_value(kernel, self.gamma, width, moments) if has_gamma else 0.0
        return named_kernel(kernel, gamma, self.degree, self.coef0), gamma
