"""The model that `fit_linear` returns."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxsvm.models.model import signs_of
from jaxsvm.models.summaries import model_summary
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import full_precision
from jaxsvm.solvers.report import Report


class LinearModel(eqx.Module):
    """A fitted linear model, with the score f(x) = ⟨weights, x⟩ + bias.

    Attributes
    ----------
    weights : array of shape (n_features,)
        The weight of each feature.
    bias : scalar
        The constant term of f.
    report : Report
        How the solve ended.
    is_classifier : bool
        Whether it was fitted with a loss for two classes.
    """

    weights: Array
    bias: Array
    report: Report
    is_classifier: bool = eqx.field(static=True)

    def __repr__(self) -> str:
        return model_summary(self)

    def decision_function(self, X: ArrayLike) -> Array:
        """Compute the score f(x) of each row.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, dense or sparse.

        Returns
        -------
        array of shape (n_new,)
            The scores.
        """
        rows = as_matrix(X, "X")
        if self.weights.ndim != 1:
            raise ValueError("This is a batch of models; evaluate it under jax.vmap.")
        if rows.shape[1] != len(self.weights):
            raise ValueError(
                f"X has {rows.shape[1]} columns, but the model has {len(self.weights)}."
            )
        dtype = jax.dtypes.canonicalize_dtype(np.promote_types(rows.dtype, self.weights.dtype))
        w, bias = jnp.asarray(self.weights, dtype), jnp.asarray(self.bias, dtype)
        with full_precision():
            if isinstance(rows, SparseRows):
                return bias + rows.astype(dtype).times(w)
            return bias + jnp.asarray(rows, dtype) @ w

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class or the target of each row.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, dense or sparse.

        Returns
        -------
        array of shape (n_new,)
            For a classifier, +1 where f > 0 and −1 elsewhere. For a regression, f itself.
        """
        scores = self.decision_function(X)
        return signs_of(scores, at_zero=-1) if self.is_classifier else scores
