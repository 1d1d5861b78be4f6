"""The single score that is explained for each row, out of all that a model computes."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from jaxsvm.kernels import Linear
from jaxsvm.models.calibration import Calibrated
from jaxsvm.models.fitted import Fitted, FittedSVM
from jaxsvm.models.linear import LinearModel
from jaxsvm.models.multiclass import MulticlassModel, tally
from jaxsvm.models.pairs import class_pairs, pair_numbers
from jaxsvm.rows.matrix import Table, tidy
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime.arrays import in_numpy


class Margin(NamedTuple):
    """A linear combination of a model's scores: Σₖ factors[k] · scores[indices[k]] + offset.

    For a classifier, `classes` are those that a high and a low value stand for.
    """

    indices: tuple[int, ...] = (0,)
    factors: tuple[float, ...] = (1.0,)
    offset: float = 0.0
    classes: tuple[object, object] | None = None

    def of(self, scores: np.ndarray) -> np.ndarray:
        """Return the margin of each row of `scores`."""
        return scores[:, self.indices] @ np.array(self.factors) + self.offset

    def combine(self, coef: Table) -> np.ndarray:
        """Return the margin's coefficients, from a matrix with a row of them for each score."""
        return np.array(self.factors) @ tidy(coef[list(self.indices)], dense=True)


def record_of(model: Any) -> Fitted:
    """Return a fitting function's model as the record that an estimator would keep."""
    model = in_numpy(model.model if isinstance(model, Calibrated) else model)
    if np.ndim(model.bias) != isinstance(model, MulticlassModel):
        raise ValueError("This is a batch of models; take one of them with jax.tree.map.")
    bias = np.asarray(model.bias, float)
    if not np.isfinite(bias).all():
        raise ValueError(f"The model has no scores, since its status is {model.report.status}.")
    if isinstance(model, LinearModel):
        return Fitted(Linear(), None, model.weights[None].astype(float), bias)
    pairs = zip(*class_pairs(getattr(model, "n_classes", 0)), strict=True)
    coef = np.array([model.pair_coef(*pair) for pair in pairs] or [model.dual_coef], float)
    if model.kernel.is_precomputed:
        return Fitted(Linear(), None, coef, bias)
    X = model.X.to_scipy() if isinstance(model.X, SparseRows) else model.X
    if not len(support := np.flatnonzero(model.support)):
        return Fitted(Linear(), None, np.zeros((1, X.shape[1])), bias)
    return Fitted(model.kernel, X[support].astype(float), coef[:, support], bias)


def margins_of(model: Any, scores: np.ndarray) -> list[Margin]:
    """Return the margin to explain for each row of the `scores` of an SVM or a function's model.

    It is the prediction or the decision function. With more than two classes, it is the predicted
    class's lead over its nearest rival.
    """
    if isinstance(model, BaseEstimator) and is_classifier(model):
        classes, is_one_vs_one = model.classes_.tolist(), isinstance(model._fitted, FittedSVM)
        if len(classes) == 2:
            # Calibration and class weights only shift and stretch the score of two classes.
            zero, one = model._decisions(np.array([[0.0], [1.0]]))
            return [Margin((0,), (one - zero,), zero, (classes[1], classes[0]))] * len(scores)
        winners = pd.Index(classes).get_indexer(model._predictions(scores))
    elif n_classes := getattr(getattr(model, "model", model), "n_classes", 0):
        if n_classes == 2:
            return [Margin(factors=(-1.0,), classes=(1, 0))] * len(scores)
        classes, is_one_vs_one = list(range(n_classes)), True
        winners = tally(scores, n_classes, True).argmax(axis=1)
    else:
        return [Margin()] * len(scores)
    pairs, margins = pair_numbers(len(classes)), []
    for row, winner in zip(scores, winners.tolist(), strict=True):
        # A pair's score is positive for its earlier class.
        signs = np.sign(np.arange(len(classes)) - winner)
        leads = signs * row[pairs[winner]] if is_one_vs_one else row[winner] - row
        rival = int(np.argmin(np.where(signs, leads, np.inf)))
        indices = (int(pairs[winner, rival]),) if is_one_vs_one else (winner, rival)
        factors = (float(signs[rival]),) if is_one_vs_one else (1.0, -1.0)
        margins.append(Margin(indices, factors, 0.0, (classes[winner], classes[rival])))
    return margins
