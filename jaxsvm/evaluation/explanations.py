"""Why a row has its score: each column's part in it."""

import dataclasses
import functools
from collections import defaultdict
from typing import Any

import equinox as eqx
import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.estimators.placement import Work
from jaxsvm.evaluation.chain import Chain, best_of
from jaxsvm.evaluation.explainer import Explainer
from jaxsvm.evaluation.lineage import Lineage, frame_or_none
from jaxsvm.evaluation.margins import margins_of, record_of
from jaxsvm.kernels.traces import float64_enabled
from jaxsvm.preprocessing.matrix import MAX_DENSE_CELLS
from jaxsvm.rows.matrix import Table, csr_of, stacked_rows


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each row's score, as its `baseline` plus the sum of its `contributions`.

    Attributes
    ----------
    parts : sparse array of shape (n_rows, n_columns)
        Each column's part in each row's score. `contributions` has the same as a frame.
    columns, index : pandas.Index
        The names of the caller's columns and rows.
    baseline : ndarray of shape (n_rows,)
        The mean score of the baseline rows. With more than two classes it differs by row.
    scores : ndarray of shape (n_rows,)
        The score that is explained.
    classes : list of tuple or None
        For a classifier, the classes that a high and a low score stand for in each row.
    """

    parts: sparse.csr_array
    columns: pd.Index
    index: pd.Index
    baseline: np.ndarray
    scores: np.ndarray
    classes: list[tuple[object, object]] | None

    @functools.cached_property
    def contributions(self) -> pd.DataFrame:
        """The parts, as a frame of the caller's rows and columns. A very large one is sparse."""
        if np.prod(self.parts.shape) <= MAX_DENSE_CELLS:
            return pd.DataFrame(self.parts.toarray(), self.index, self.columns)
        return pd.DataFrame.sparse.from_spmatrix(self.parts, self.index, self.columns).fillna(0.0)

    def largest(self, row: int, count: int) -> list[tuple[Any, float]]:
        """List the columns that move one row's score most.

        Parameters
        ----------
        row : int
            The row's position.
        count : int
            The most columns to list. Those whose part is zero are left out.

        Returns
        -------
        list of tuple
            The name and the part of each column, the largest in size first.
        """
        stored = slice(self.parts.indptr[:-1][row], self.parts.indptr[1:][row])
        columns, parts = self.parts.indices[stored], self.parts.data[stored]
        order = np.argsort(-np.abs(parts), kind="stable")[:count]
        return [(self.columns[columns[k]], float(parts[k])) for k in order]

    def __repr__(self) -> str:
        return "Explanation({} rows × {} columns)".format(*self.parts.shape)


def explain(model: Any, X: Any, background: Any = None) -> Explanation:
    """Find each column's part in each row's score, by integrated gradients.

    The score is the prediction or `decision_function`. With more than two classes, it is the
    predicted class's margin over its nearest rival. The parts say how the row differs from a few
    typical baseline rows, and they add up exactly. Where no gradient serves, they are sampled
    Shapley values.

    Parameters
    ----------
    model : estimator or Model
        A fitted SVM, tuner, search or pipeline, a loaded model, or a fitting function's model.
    X : array-like, sparse matrix or frame
        The rows to explain, as `model` takes them.
    background : array-like, sparse matrix or frame, optional
        The rows among which the baseline rows are chosen, in the same form. By default they are
        the training rows that the model keeps, which are its support vectors or landmarks.

    Returns
    -------
    Explanation
        Its frame `contributions` has the rows and columns of X. With `baseline`, each row of it
        adds up to that row's entry in `scores`.
    """
    if isinstance(model, eqx.Module):
        chain, fitted, placement = Chain([], None), record_of(model), float64_enabled()
    else:
        chain = Chain.of(model)
        model = best_of(chain.last)
        if not hasattr(model, "_fitted"):
            raise TypeError(f"explain needs a jaxsvm model, got {type(model).__name__}.")
        # The work is many small predictions, which suit the CPU unless the model names a device.
        fitted, placement = model._fitted, model._placed(Work.of_prediction(np.empty((1, 1)), 1))
    with placement:
        explainer = Explainer(fitted, Lineage.of(chain, X), X, background)
        all_scores = explainer.scores(explainer.rows)
        at_baseline = explainer.scores(explainer.starts).mean(axis=0, keepdims=True)
        margins, members = margins_of(model, all_scores), defaultdict(list)
        for row, margin in enumerate(margins):
            members[margin].append(row)
        parts = stacked_rows([explainer.parts(margin, rows) for margin, rows in members.items()])
    baseline, scores = np.empty((2, len(margins)))
    for margin, rows in members.items():
        baseline[rows], scores[rows] = margin.of(at_baseline), margin.of(all_scores[rows])
    parts = parts[np.argsort(np.concatenate(list(members.values())))]
    parts, columns = _in_columns_of(X, parts, explainer.lineage.names)
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(scores))
    classes = [margin.classes for margin in margins if margin.classes] or None
    return Explanation(parts, columns, index, baseline, scores, classes)


def _in_columns_of(X: Any, parts: Table, names: list[str]) -> tuple[sparse.csr_array, pd.Index]:
    """Move the parts from the model's columns to those of X, if it is a frame that has them.

    A frame's columns may be in any order, and may include some that the model never saw.
    """
    parts, frame = csr_of(parts), frame_or_none(X)
    parts.eliminate_zeros()
    if frame is not None:
        columns = pd.Index(frame.columns)
        indices = columns.map(str).get_indexer(names)[parts.indices]
        if (indices >= 0).all():
            shape = parts.shape[0], len(columns)
            return sparse.csr_array((parts.data, indices, parts.indptr), shape), columns
    return parts, pd.Index(names)
