"""The model that `fit_linear` returns."""

import equinox as eqx
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsvm.models.summaries import model_summary
from jaxsvm.rows.matrix import as_matrix
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import full_precision
from jaxsvm.solvers.report import Report


class LinearModel(eqx.Module):
    """f(x) = ⟨weights, x⟩ + bias."""

    weights: Array
    bias: Array
    report: Report
    is_classifier: bool = eqx.field(static=True)

    def __repr__(self) -> str:
        return model_summary(self)

    def decision_function(self, X: ArrayLike) -> Array:
        """f(x) for each row of X."""
        rows = as_matrix(X, "X")
        if self.weights.ndim != 1:
            raise ValueError("This is a batch of models; evaluate it under jax.vmap.")
        if rows.shape[1] != len(self.weights):
            raise ValueError(
                f"X has {rows.shape[1]} columns, but the model has {len(self.weights)}."
            )
        with full_precision():
            w = jnp.asarray(self.weights)
            return self.bias + (rows.times(w) if isinstance(rows, SparseRows) else jnp.dot(rows, w))

    def predict(self, X: ArrayLike) -> Array:
        """A classifier's +1 where f > 0 and −1 elsewhere; f itself for a regression."""
        scores = self.decision_function(X)
        return jnp.where(scores == 0, -1, jnp.sign(scores)) if self.is_classifier else scores
