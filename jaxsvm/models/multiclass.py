"""One-vs-one classification: an SVM for every pair of classes, and a vote among them."""

from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.gram.operator import kernel_matrix
from jaxsvm.models.model import Classifier, KernelMachine, rows_for, scoring
from jaxsvm.models.pairs import Pairs, against_each, class_pairs, signed_sums
from jaxsvm.problem.inputs import one_of
from jaxsvm.rows.matrix import Matrix, MatrixLike, dense
from jaxsvm.runtime.arrays import Array, constant, namespace
from jaxsvm.runtime.compiling import compiled, compiled_unless_numpy, full_precision
from jaxsvm.solvers.report import Report

# A class's score against one that had no rows. It is finite, so that losses and gradients are.
UNOPPOSED = 1e9


class MulticlassModel(KernelMachine):
    """A score for each pair of classes, positive for its first class.

    `dual_coef` is LIBSVM's (classes − 1) × rows: for a row of class c, entry j is its coefficient
    against the j-th of the other classes. `bias` and `pair_reports` have an entry for each pair.
    """

    PER_ROW: ClassVar[tuple[str, ...]] = ("dual_coef", "labels")

    labels: Array
    pair_reports: Report

    @property
    def n_classes(self) -> int:
        return self.dual_coef.shape[-2] + 1

    @property
    def support(self) -> Array:
        """A mask of the rows that are a support vector of any pair."""
        return (self.dual_coef != 0).any(axis=-2)

    @property
    def report(self) -> Report:
        """All the pairs' reports in one: their total of iterations, and otherwise the worst."""
        return self.pair_reports.worst()

    @property
    def weights(self) -> Array:
        """Pairs × features: the normals of a linear kernel's hyperplanes."""
        pairs = class_pairs(self.n_classes)
        return lax.map(lambda pair: self._hyperplane(self.pair_coef(*pair)), pairs)

    @property
    def margin(self) -> Array:
        """1 / ‖w‖ for each pair."""

        def of_pair(pair: tuple[Array, Array]) -> Array:
            coef = self.pair_coef(*pair)
            return jnp.maximum(coef @ self._expand(self.X, coef, coef != 0), 0) ** -0.5

        with full_precision():
            return lax.map(of_pair, class_pairs(self.n_classes))

    def as_binary(self) -> Classifier:
        """A model of two classes as `fit_svc` would give it, with class 1 as +1."""
        if self.n_classes != 2:
            raise ValueError(f"This model has {self.n_classes} classes, not two.")
        coef, bias, unit = -self.dual_coef[0], -self.bias[0], self.coef_unit[0]
        return Classifier(self.kernel, self.X, coef, bias, unit, self.report)

    def pair_coef(self, first: Array | int, second: Array | int) -> Array:
        """Every row's coefficient in the pair of classes first < second."""
        xp = namespace(self.dual_coef, first)
        coef = xp.asarray(self.dual_coef)
        of_second = xp.where(self.labels == second, coef[first], 0)
        return xp.where(self.labels == first, coef[second - 1], of_second)

    def decision_function(self, X: MatrixLike, shape: str = "ovr") -> Array:
        """Rows × pairs of scores for "ovo". For "ovr", rows × classes of votes.

        To break ties, each class's summed scores are squashed into (−⅓, ⅓) and added to its votes.
        Votes jump, so differentiate "margin" instead: each class's least score against another.
        """
        one_of("shape", shape, ("ovr", "ovo", "margin"))
        scores = _pairwise_scores(self, rows_for(self, X))
        if shape == "margin":
            return _margins(scores, self.n_classes)
        return scores if shape == "ovo" else tally(scores, self.n_classes, break_ties=True)

    def predict(self, X: MatrixLike, break_ties: bool = True) -> Array:
        """The class with most votes; −1 where a score is NaN.

        Without `break_ties`, a tie goes to the first class, as in LIBSVM.
        """
        return winner(tally(self.decision_function(X, "ovo"), self.n_classes, break_ties))


@compiled()
def winner(scores: Array) -> Array:
    return jnp.where(jnp.isnan(scores).any(axis=1), -1, jnp.argmax(scores, axis=1))


@partial(compiled_unless_numpy, static="n_classes break_ties")
def tally(scores: Array, n_classes: int, break_ties: bool) -> Array:
    """Each class's votes from the pairs' scores; NaN where one of them is."""
    xp = namespace(scores)
    signs = xp.sign(constant(scores))
    if not break_ties:
        return (signed_sums(xp.where(signs == 0, -1, signs), n_classes) + (n_classes - 1)) / 2
    # A score of 0 is half a vote for each, or the order of the classes would matter.
    votes = (signed_sums(signs, n_classes) + (n_classes - 1)) / 2
    confidence = signed_sums(scores * (xp.abs(scores) != UNOPPOSED).astype(scores.dtype), n_classes)
    return votes + confidence / (3 * (xp.abs(confidence) + 1))


@compiled("n_classes")
def _margins(scores: Array, n_classes: int) -> Array:
    is_itself = np.eye(n_classes, dtype=bool)[None]
    return jnp.where(is_itself, jnp.inf, against_each(scores, n_classes, -scores)).min(axis=2)


@scoring
def _pairwise_scores(model: MulticlassModel, X: Matrix) -> Array:
    """Each kernel value is computed once, and used by every pair that its row is in."""
    if model.dual_coef.shape[:-1] == (1,):
        return model._expand(X, model.dual_coef[0], model.support)[:, None] + model.bias[None, :]

    shares = _shares_by_class(model, X)
    first, second = class_pairs(model.n_classes)
    return (shares[first, :, second - 1] + shares[second, :, first]).T + model.bias[None, :]


def _shares_by_class(model: MulticlassModel, X: Matrix) -> Array:
    """Classes × rows × (classes − 1): what each class's support vectors add to its pairs."""
    if model.dual_coef.ndim != 2:
        raise ValueError("This is a batch of models; evaluate it under jax.vmap.")
    dtype = jnp.result_type(X.dtype, model.X.dtype)
    X, Z = (rows if rows.dtype == dtype else rows.astype(dtype) for rows in (X, model.X))
    coef, labels = model.dual_coef.T.astype(dtype), model.labels
    order, _, counts, _ = Pairs.of(labels, model.support, model.n_classes)
    if model.kernel.is_precomputed:
        return _by_class_of_matrix(dense(X), coef, labels, n_classes=model.n_classes)
    return kernel_matrix(model.kernel, X, model._vectors(Z)).times_by_class(coef, order, counts)


def _by_class_of_matrix(K: Array, coef: Array, labels: Array, n_classes: int) -> Array:
    if isinstance(K, np.ndarray):
        return np.stack([K[:, labels == c] @ coef[labels == c] for c in range(n_classes)])
    return lax.map(
        lambda c: K @ jnp.where((labels == c)[:, None], coef, 0),
        jnp.arange(n_classes, dtype=labels.dtype),
    )
