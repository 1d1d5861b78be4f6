"""The paths of an explanation: where they start and end, and which method follows them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from jaxsvm.evaluation import paths
from jaxsvm.evaluation.baselines import as_numbers, sample_of, traced_back, typical_rows
from jaxsvm.evaluation.lineage import Lineage, frame_or_none
from jaxsvm.evaluation.margins import Margin
from jaxsvm.kernels import Kernel, Laplacian
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.models.fitted import Fitted, FittedSVM
from jaxsvm.rows.matrix import Table, csr_of, stacked_rows, suits_dense, tidy, widened
from jaxsvm.runtime import sizes

# The time grows with the number of baseline rows, which is this for a given background. A model's
# own rows only stand in for training, so half as many do, and a quarter if the kernel has kinks.
N_BASELINE_ROWS = 64
# Quadrature is slow to settle on a Laplacian kernel's kinks. A walk is quicker up to this width.
MOST_COLUMNS_WALKED = 128


class Explainer:
    """The rows to explain and the baseline rows, with a path from each of those to each row.

    Both are held as the head of the `lineage` gives them, where each feature still belongs to one
    column. Any steps of its tail count as part of the model.
    """

    def __init__(self, fitted: Fitted, lineage: Lineage, X: Any, background: Any) -> None:
        self.fitted, self.lineage = fitted, lineage
        # A kernel that is a function of two sets of rows has no gradient.
        self.function = getattr(fitted, "function", None)
        self.table: pd.DataFrame | None = None
        rows, has_tail = lineage.head.transform(X), bool(lineage.tail.steps)
        if background is None:
            starts = traced_back(self._kept_rows(rows), lineage.tail.steps)
            count = N_BASELINE_ROWS // (4 if _has_kinks(fitted.kernel) else 2)
        else:
            starts, count = sample_of(lineage.head.transform(background)), N_BASELINE_ROWS
        if has_tail and frame_or_none(rows) is not None:
            self.rows, self.starts = self._as_row_numbers(rows, starts[:count])
            return
        checked = as_numbers if has_tail else self._checked
        rows, starts = checked(rows), as_numbers(starts) if background is None else checked(starts)
        # A LIBSVM model does not say how wide its data is, so either side may lack some columns.
        if starts.shape[1] < rows.shape[1] and isinstance(fitted, FittedSVM):
            self.fitted, starts = fitted.as_wide_as(rows)[0], widened(starts, rows.shape[1])
        if len(lineage.owners) < rows.shape[1]:
            self.lineage = Lineage.of(lineage.tail, rows)
        is_dense = not sparse.issparse(rows) if has_tail else suits_dense(csr_of(starts))
        self.rows, starts = (tidy(Z, dense=True) if is_dense else csr_of(Z) for Z in (rows, starts))
        self.starts = typical_rows(starts, self.scores(starts), count)

    def _kept_rows(self, rows: Any) -> Table:
        """Return some of the model's training rows, or one row that stands for them."""
        kept = self.fitted.vectors if self.function is None else self.function.training_rows
        if kept is not None and np.shape(kept)[0]:
            return as_numbers(sample_of(kept))
        # A linear model keeps no rows, but the command line's knows their mean.
        profile = getattr(self.lineage.head.saved, "profile", None)
        if profile and not sparse.issparse(rows):
            return profile.means[:1]
        return np.zeros((1, self._checked(self.lineage.tail.transform(rows)).shape[1]))

    def _as_row_numbers(self, rows: Any, starts: Any) -> tuple[np.ndarray, np.ndarray]:
        """Put two frames in one `table`, and return them with each cell as its row's number there.

        Cells may be of any type, and in this form a walk can mix them as it does numbers.
        """
        rows, starts = (
            pd.DataFrame(part) if (frame := frame_or_none(part)) is None else frame.to_pandas()
            for part in (rows, starts)
        )
        if not self.lineage.head.steps and set(self.lineage.names) <= set(rows):
            rows = rows[self.lineage.names]
        is_named = set(rows) <= set(starts)
        starts = starts[rows.columns] if is_named else starts.set_axis(rows.columns, axis=1)
        self.table = pd.concat([starts, rows], ignore_index=True)
        numbers = np.indices(self.table.shape)[0]
        return numbers[len(starts) :], numbers[: len(starts)]

    def _checked(self, X: Any) -> Table:
        """Validate the rows that the last step gives, and return them as the record takes them."""
        fitted, estimator = self.fitted, self.lineage.tail.last
        X = flat_rows(fitted.kernel, X)
        if self.function is not None:
            return as_numbers(X)
        if estimator is not None:
            X = estimator._validate_rows(X)
            return fitted.as_wide_as(X)[1] if isinstance(fitted, FittedSVM) else X
        X = as_numbers(check_array(X, accept_sparse="csr"))
        width = (fitted.coef if fitted.vectors is None else fitted.vectors).shape[1]
        if X.shape[1] != width:
            raise ValueError(f"X has {X.shape[1]} columns, but the model has {width}.")
        return X

    def scores(self, rows: Any) -> np.ndarray:
        """Return all the model's scores, for rows in the form of `self.rows`."""
        if (table := self.table) is not None:
            columns = zip(table, rows.T, strict=True)
            rows = pd.DataFrame({name: table[name].array.take(at) for name, at in columns})
        if self.lineage.tail.steps:
            rows = self._checked(self.lineage.tail.transform(rows))
        return self.fitted.scores(rows)

    def parts(self, margin: Margin, members: list[int]) -> sparse.csr_array:
        """Return these rows × columns: the mean of the parts over the paths that end at each."""
        starts, n_starts, follow = self.starts, self.starts.shape[0], self._method(margin)
        # A dense path has about eight arrays of its width. A sparse one has more for each value.
        stored = starts.size // n_starts
        per_path = 64 * (stored + 1) if sparse.issparse(starts) else 8 * stored
        height, found = max(sizes.PREDICTION_BYTES // (8 * n_starts * per_path), 1), []
        for first in range(0, len(members), height):
            batch = members[first : first + height]
            by_path = follow(
                starts[np.tile(np.arange(n_starts), len(batch))],
                self.rows[np.repeat(batch, n_starts)],
            )
            mean = sparse.kron(sparse.eye_array(len(batch)), np.full((1, n_starts), 1 / n_starts))
            found.append(csr_of(mean @ by_path))
        return stacked_rows(found)

    def _method(self, margin: Margin) -> Callable[[Table, Table], Table]:
        """Return the function from the starts and ends of paths to paths × columns of parts."""
        fitted, owners, n_columns = self.fitted, self.lineage.owners, len(self.lineage.names)
        # A column's part is the sum of those of its features.
        by_column = sparse.eye_array(n_columns, format="csr")[owners]

        def score(rows: Table) -> np.ndarray:
            return margin.of(self.scores(rows))

        walk = functools.partial(paths.walk, score, owners, n_columns, self.starts.shape[0])
        if self.lineage.tail.steps or self.function is not None:
            return walk
        if fitted.has_normals:
            weights = sparse.diags_array(margin.combine(fitted.normals())) @ by_column
            return lambda starts, ends: (ends - starts) @ weights
        coef = margin.combine(fitted.coef_by_score())
        is_kinked = _has_kinks(fitted.kernel) and n_columns <= MOST_COLUMNS_WALKED
        if is_kinked or sparse.issparse(self.starts) or fitted.vectors is None or not coef.any():
            return walk
        vectors = tidy(fitted.vectors[coef != 0], dense=True)
        gradient = paths.Gradient(fitted.kernel, vectors, coef[coef != 0])

        def integrate(starts: Table, ends: Table) -> Table:
            parts = paths.integrate(gradient, starts, ends, score(ends) - score(starts))
            has_failed = np.isnan(parts[:, :1])
            found = np.where(has_failed, 0, parts) @ by_column
            if not has_failed.any():
                return found
            # The failed paths are walked. The others are given no length, so they take no step.
            return found + walk(starts, np.where(has_failed, ends, starts))

        return integrate


def _has_kinks(kernel: Kernel) -> bool:
    """Return whether the kernel has a Laplacian part, whose gradient jumps at every vector."""
    parts = jax.tree.leaves(kernel, lambda node: isinstance(node, Laplacian))
    return any(isinstance(part, Laplacian) for part in parts)
