"""One-vs-one classification: an SVM for every pair of classes, and a vote among them."""

from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsvm.gram.operator import kernel_matrix
from jaxsvm.models.model import Classifier, KernelMachine, margin_of, rows_for, scoring
from jaxsvm.models.pairs import against_each, class_pairs, signed_sums
from jaxsvm.problem.inputs import one_of
from jaxsvm.rows.matrix import Matrix, MatrixLike
from jaxsvm.runtime.arrays import Array, namespace, stop_gradient
from jaxsvm.runtime.compiling import compiled, compiled_unless_numpy
from jaxsvm.solvers.report import Report

# A class's score against one that had no rows. It is finite, so that losses and gradients are.
UNOPPOSED = 1e9


class MulticlassModel(KernelMachine):
    """A fitted classifier with a score for each pair of classes, positive for the pair's first.

    The pairs are in LIBSVM's order: (0, 1), (0, 2), …, (1, 2), and so on.

    Attributes
    ----------
    kernel : Kernel
        The kernel of the fit.
    X : matrix of shape (n_rows, n_features)
        The training rows.
    dual_coef : array of shape (n_classes − 1, n_rows)
        The coefficients, in LIBSVM's layout. For a row of class c, entry j is its coefficient
        against the j-th of the other classes.
    bias : array of shape (n_pairs,)
        The constant term of each pair's score.
    labels : array of shape (n_rows,)
        The class of each training row, numbered from 0.
    pair_reports : Report
        How the solves ended, with an entry for each pair.
    """

    PER_ROW: ClassVar[tuple[str, ...]] = ("dual_coef", "labels")

    labels: Array
    pair_reports: Report

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return self.dual_coef.shape[-2] + 1

    @property
    def support(self) -> Array:
        """A mask of the rows that are a support vector of any pair."""
        return (self.dual_coef != 0).any(axis=-2)

    @property
    def report(self) -> Report:
        """One report for all the pairs, with their total of iterations and otherwise the worst."""
        return self.pair_reports.worst()

    @property
    def weights(self) -> Array:
        """The normals of a linear kernel's hyperplanes, as pairs × features."""
        pairs = class_pairs(self.n_classes)
        return lax.map(lambda pair: self._hyperplane(self.pair_coef(*pair)), pairs)

    @property
    def margin(self) -> Array:
        """The margin 1 / ‖w‖ of each pair."""
        pairs = class_pairs(self.n_classes)
        return lax.map(lambda pair: margin_of(self, self.pair_coef(*pair)), pairs)

    def as_binary(self) -> Classifier:
        """Convert a model of two classes to the form that `fit_svc` gives.

        Returns
        -------
        Classifier
            The same model, with class 1 as +1 and class 0 as −1.
        """
        if self.n_classes != 2:
            raise ValueError(f"This model has {self.n_classes} classes, not two.")
        coef, bias, unit = -self.dual_coef[0], -self.bias[0], self.coef_unit[0]
        return Classifier(self.kernel, self.X, coef, bias, unit, self.report)

    def pair_coef(self, first: Array | int, second: Array | int) -> Array:
        """Give the coefficients of one pair of classes.

        Parameters
        ----------
        first, second : int
            The two classes, with `first < second`.

        Returns
        -------
        array of shape (n_rows,)
            The coefficient of each training row, which is 0 for the rows of other classes.
        """
        xp = namespace(self.dual_coef, first)
        coef = xp.asarray(self.dual_coef)
        of_second = xp.where(self.labels == second, coef[first], 0)
        return xp.where(self.labels == first, coef[second - 1], of_second)

    def decision_function(self, X: MatrixLike, shape: str = "ovr") -> Array:
        """Compute the scores of each row.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, dense or sparse. For a precomputed kernel, they hold the kernel's values
            against the training rows.
        shape : {"ovr", "ovo", "margin"}, default="ovr"
            "ovo" gives the score of each pair. "ovr" gives each class's votes, plus its summed
            scores squashed into (−⅓, ⅓) to break ties. "margin" gives each class's least score
            against another. Votes jump, so differentiate "margin" rather than "ovr".

        Returns
        -------
        array of shape (n_new, n_pairs) for "ovo", and otherwise (n_new, n_classes)
            The scores.
        """
        one_of("shape", shape, ("ovr", "ovo", "margin"))
        scores = _pairwise_scores(self, rows_for(self, X))
        if shape == "margin":
            return _margins(scores, self.n_classes)
        return scores if shape == "ovo" else tally(scores, self.n_classes, break_ties=True)

    def predict(self, X: MatrixLike, break_ties: bool = True) -> Array:
        """Predict the class of each row.

        Parameters
        ----------
        X : matrix of shape (n_new, n_features)
            New rows, as for `decision_function`.
        break_ties : bool, default=True
            Whether the summed scores settle a tie. If not, the first class wins, as in LIBSVM.

        Returns
        -------
        array of shape (n_new,)
            The class with the most votes, or −1 where a score is NaN.
        """
        return winner(tally(self.decision_function(X, "ovo"), self.n_classes, break_ties))


@compiled()
def winner(scores: Array) -> Array:
    """Return the column of each row's highest score, or −1 where a score is NaN."""
    return jnp.where(jnp.isnan(scores).any(axis=1), -1, jnp.argmax(scores, axis=1))


@partial(compiled_unless_numpy, static="n_classes break_ties")
def tally(scores: Array, n_classes: int, break_ties: bool) -> Array:
    """Return rows × classes of votes from the pairs' scores. A score of NaN gives NaN."""
    xp = namespace(scores)
    signs = xp.sign(stop_gradient(scores))
    if not break_ties:
        return (signed_sums(xp.where(signs == 0, -1, signs), n_classes) + (n_classes - 1)) / 2
    # A score of 0 is half a vote for each, or the order of the classes would matter.
    votes = (signed_sums(signs, n_classes) + (n_classes - 1)) / 2
    confidence = signed_sums(scores * (xp.abs(scores) != UNOPPOSED).astype(scores.dtype), n_classes)
    return votes + confidence / (3 * (xp.abs(confidence) + 1))


@compiled("n_classes")
def _margins(scores: Array, n_classes: int) -> Array:
    """Return each class's least score against another class."""
    is_itself = np.eye(n_classes, dtype=bool)[None]
    return jnp.where(is_itself, jnp.inf, against_each(scores, n_classes, -scores)).min(axis=2)


@scoring
def _pairwise_scores(model: MulticlassModel, X: Matrix) -> Array:
    """Return rows × pairs. Each kernel value is computed once, for all the pairs of its row."""
    n_classes, support = model.n_classes, model.support
    if n_classes == 2:
        return model._with_bias(model._expand(X, model.dual_coef[0], support)[:, None])
    X, Z = model._operands(X, support)
    labels = namespace(support, model.labels).where(support, model.labels, n_classes)
    # This is classes × rows × (classes − 1): what each class's support vectors add to its pairs.
    shares = kernel_matrix(model.kernel, X, Z).times_by_class(
        model.dual_coef.T.astype(X.dtype), labels, n_classes
    )
    first, second = class_pairs(n_classes)
    return model._with_bias((shares[first, :, second - 1] + shares[second, :, first]).T)
