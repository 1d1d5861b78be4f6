"""Any model's scores in one form, and the single score that explains each row's answer."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier

from jaxsvm.kernels import Kernel, Linear, Precomputed
from jaxsvm.models.calibration import Calibrated
from jaxsvm.models.fitted import Fitted, FittedSVM
from jaxsvm.models.linear import LinearModel
from jaxsvm.models.multiclass import MulticlassModel, tally
from jaxsvm.models.pairs import class_pairs, pair_numbers
from jaxsvm.rows.matrix import Table, tidy
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import in_numpy


class Contest(NamedTuple):
    """A score: `factors` times the model's scores at `places`, plus `offset`."""

    places: tuple[int, ...]
    factors: tuple[float, ...]
    offset: float = 0.0
    classes: tuple[object, object] | None = None  # that a high and a low score stand for

    def of(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, self.places] @ np.array(self.factors) + self.offset


class Machine(NamedTuple):
    """The record of an estimator or of a fitting function's model."""

    fitted: Fitted
    svm: BaseEstimator | None = None
    n_classes: int = 0  # of a `MulticlassModel`

    @staticmethod
    def of_pytree(model: Any) -> "Machine":
        model = in_numpy(model.model if isinstance(model, Calibrated) else model)
        if np.ndim(model.bias) != isinstance(model, MulticlassModel):
            raise ValueError("This is a batch of models; take one of them with jax.tree.map.")
        bias = np.asarray(model.bias, float)
        if not np.isfinite(bias).all():
            raise ValueError(f"The model has no scores, since its status is {model.report.status}.")
        if isinstance(model, LinearModel):
            return Machine(Fitted(Linear(), None, model.weights[None].astype(float), bias))
        n_classes = getattr(model, "n_classes", 0)
        pairs = zip(*class_pairs(n_classes), strict=True)
        coef = np.array([model.pair_coef(*pair) for pair in pairs] or [model.dual_coef], float)
        X = model.X.to_scipy() if isinstance(model.X, SparseRows) else model.X
        if isinstance(model.kernel, Precomputed) or not len(used := np.flatnonzero(model.support)):
            weights = coef if isinstance(model.kernel, Precomputed) else np.zeros((1, X.shape[1]))
            return Machine(Fitted(Linear(), None, weights, bias), None, n_classes)
        fitted = Fitted(model.kernel, X[used].astype(float), coef[:, used], bias)
        return Machine(fitted, None, n_classes)

    @property
    def vectors(self) -> "Table | None":
        """The training rows that it keeps, if any."""
        function = getattr(self.fitted, "function", None)
        vectors = self.fitted.vectors if function is None else function.training_rows
        return vectors if vectors is not None and np.shape(vectors)[0] else None

    def contests(self, scores: np.ndarray) -> list[Contest]:
        """For each row of the model's scores, `decision_function`, or with more classes a margin.

        A margin is the predicted class's score against its nearest rival.
        """
        svm, n_rows = self.svm, len(scores)
        has_classes = self.n_classes or (svm is not None and is_classifier(svm))
        if not has_classes:
            return [Contest((0,), (1.0,))] * n_rows
        classes = np.arange(self.n_classes) if svm is None else svm.classes_
        names = classes.tolist()
        if len(classes) == 2:
            # Calibration and class weights only shift and stretch the score of two classes.
            zero, one = (0, -1) if svm is None else svm._decisions(np.array([[0.0], [1.0]]))
            return [Contest((0,), (one - zero,), zero, (names[1], names[0]))] * n_rows
        if svm is None:
            winners = tally(scores, len(classes), True).argmax(axis=1)
        else:
            order = np.argsort(classes)
            winners = order[np.searchsorted(classes, svm._predictions(scores), sorter=order)]
        by_pairs = svm is None or isinstance(self.fitted, FittedSVM)
        numbers, found = pair_numbers(len(classes)), []
        for own, winner in zip(scores, winners.tolist(), strict=True):
            signs = np.sign(np.arange(len(classes)) - winner)
            leads = signs * own[numbers[winner]] if by_pairs else own[winner] - own
            rival = int(np.argmin(np.where(signs, leads, np.inf)))
            places = (int(numbers[winner, rival]),) if by_pairs else (winner, rival)
            factors = (float(signs[rival]),) if by_pairs else (1.0, -1.0)
            found.append(Contest(places, factors, 0.0, (names[winner], names[rival])))
        return found

    def expansion(self, contest: Contest) -> tuple[Kernel, "Table | None", np.ndarray]:
        """A contest's kernel, vectors and coefficients. A linear one has weights and no vectors."""
        fitted = self.fitted
        kernel, vectors = fitted.kernel, fitted.vectors
        coef = fitted._coef_by_pair() if isinstance(fitted, FittedSVM) else fitted.coef
        if type(kernel) is Linear:
            coef, vectors = fitted.normals(), None
        own = np.array(contest.factors) @ tidy(coef[list(contest.places)], dense=True)
        if isinstance(kernel, Precomputed) and isinstance(fitted, FittedSVM):
            weights = sparse.coo_array((own, (fitted.support,)), (fitted.width,))
            return Linear(), None, weights.toarray()
        return (
            (kernel, None, own) if vectors is None else (kernel, vectors[own != 0], own[own != 0])
        )
