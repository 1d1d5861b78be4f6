"""Why a row has its score: each column's part in it."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from jaxsvm.estimators.placement import Work
from jaxsvm.evaluation.baselines import as_numbers, sample_of, traced_back, typical
from jaxsvm.evaluation.chain import Chain
from jaxsvm.evaluation.lineage import Lineage, frame_or_none
from jaxsvm.evaluation.machines import Contest, Machine
from jaxsvm.evaluation.paths import Gradient, Score, integrated, walked
from jaxsvm.kernels import Kernel, Laplacian
from jaxsvm.kernels.traces import float64_enabled
from jaxsvm.kernels.tracing import flat_rows
from jaxsvm.models.fitted import FittedSVM
from jaxsvm.preprocessing.matrix import MAX_DENSE_CELLS
from jaxsvm.rows.matrix import Table, csr_of, stacked_rows, suits_dense, tidy, widened
from jaxsvm.runtime import sizes

# The baseline's rows from a model's own, and from a given background. Kinks make a path dearer, so
# a kernel that has them takes half as many of its own.
N_OWN_ROWS, N_GIVEN_ROWS = 32, 64
# A walk takes as many orders of the columns as fit in so many steps, and at least one.
WALK_STEPS = 24
# Quadrature is slow to settle on a Laplacian kernel's kinks. A walk is sooner up to this width.
MOST_COLUMNS_WALKED = 128


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each row's score, as `baseline` plus the sum of that row of `contributions`.

    `baseline` and `scores` have a number for each row. For a classifier, `classes` has for each row
    the class that a high score stands for, and the one that a low score does.
    """

    parts: sparse.csr_array  # rows × columns
    columns: pd.Index
    index: pd.Index
    baseline: np.ndarray
    scores: np.ndarray
    classes: list[tuple[object, object]] | None

    @functools.cached_property
    def contributions(self) -> pd.DataFrame:
        """Rows × the caller's columns. A very large frame has sparse columns."""
        if np.prod(self.parts.shape) <= MAX_DENSE_CELLS:
            return pd.DataFrame(self.parts.toarray(), self.index, self.columns)
        frame = pd.DataFrame.sparse.from_spmatrix(self.parts, self.index, self.columns)
        return frame.fillna(0.0)

    def largest(self, row: int, count: int) -> list[tuple[Any, float]]:
        """Up to `count` columns that move the row at this position most, with their parts."""
        own = slice(*self.parts.indptr[range(len(self.scores))[row] :][:2])
        places, parts = self.parts.indices[own], self.parts.data[own]
        order = np.argsort(-np.abs(parts), kind="stable")[:count]
        return [(self.columns[places[k]], float(parts[k])) for k in order]

    def __repr__(self) -> str:
        return "Explanation({} rows × {} columns)".format(*self.parts.shape)


def explain(model: Any, X: Any, background: Any = None) -> Explanation:
    """Each column's part in each row's score, by the model's gradient along paths to that row.

    `model` is a fitted SVM, search, pipeline or loaded model, or a fitting function's, and X are
    rows as it takes them. The score is the prediction or `decision_function`, or with more than two
    classes the predicted one's margin. The paths start at typical rows of `background`, and by
    default at typical ones of the training rows that the model keeps.
    """
    if isinstance(model, eqx.Module):
        machine, chain = Machine.of_pytree(model), Chain([], None, None)
    else:
        chain = Chain.of(model)
        if not hasattr(chain.svm, "_fitted"):
            raise TypeError(f"explain needs a jaxsvm model, got {type(chain.svm).__name__}.")
        machine = Machine(chain.svm._fitted, chain.svm)
    # The scores are many small predictions, which suit the CPU unless the model names a device.
    small = Work.of_prediction(np.empty((1, 1)), 1)
    with float64_enabled() if machine.svm is None else machine.svm._placed(small):
        explainer = _Explainer(machine, Lineage.of(chain, X), X, background)
        contests = machine.contests(scores := explainer.scores(explainer.rows))
        members = defaultdict(list)
        for row, contest in enumerate(contests):
            members[contest].append(row)
        parts = stacked_rows([explainer.parts(*pair) for pair in members.items()])
        at_starts = explainer.scores(explainer.starts).mean(axis=0, keepdims=True)
    baseline, own = np.empty((2, len(contests)))
    for contest, rows in members.items():
        baseline[rows], own[rows] = contest.of(at_starts), contest.of(scores[rows])
    parts = parts[np.argsort(np.concatenate(list(members.values())))]
    parts, columns = _in_columns_of(X, parts, explainer.columns.names)
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(own))
    classes = [contest.classes for contest in contests if contest.classes] or None
    return Explanation(parts, columns, index, baseline, own, classes)


def _in_columns_of(X: Any, parts: Table, names: list[str]) -> tuple[sparse.csr_array, pd.Index]:
    """A frame's columns may be in any order, and include some that the model never saw."""
    parts, frame = csr_of(parts), frame_or_none(X)
    parts.eliminate_zeros()
    given = pd.Index([] if frame is None else frame.columns)
    places = given.map(str).get_indexer(names) if len(given) else np.full(len(names), -1)
    if not len(given) or (places[parts.indices] < 0).any():
        return parts, pd.Index(names)
    shape = parts.shape[0], len(given)
    return sparse.csr_array((parts.data, places[parts.indices], parts.indptr), shape), given


class _Explainer:
    """It holds the rows and the paths' starts, as far as the steps keep their columns apart."""

    def __init__(self, machine: Machine, columns: Lineage, X: Any, background: Any) -> None:
        self.machine, self.columns = machine, columns
        self.table: pd.DataFrame | None = None
        rows, has_tail = columns.head.transform(X), bool(columns.tail.steps)
        read = as_numbers if has_tail else self._checked
        if background is not None:
            starts, count = sample_of(columns.head.transform(background)), N_GIVEN_ROWS
        else:
            starts = traced_back(self._own_rows(rows), columns.tail.steps)
            count = N_OWN_ROWS // 2 if _has_kinks(machine.fitted.kernel) else N_OWN_ROWS
        if has_tail and frame_or_none(rows) is not None:
            self.rows, self.starts = self._numbered(rows, starts, count)
            return
        rows, starts = read(rows), as_numbers(starts) if background is None else read(starts)
        if starts.shape[1] < rows.shape[1]:  # a LIBSVM file does not say how wide its data is
            assert isinstance(machine.fitted, FittedSVM)
            self.machine = machine._replace(fitted=machine.fitted.as_wide_as(rows)[0])
            starts = widened(starts, rows.shape[1])
        if len(columns.owners) < rows.shape[1]:
            self.columns = Lineage.of(columns.tail, rows)
        is_dense = not sparse.issparse(rows) if has_tail else suits_dense(csr_of(starts))
        self.rows, starts = (tidy(Z, dense=True) if is_dense else csr_of(Z) for Z in (rows, starts))
        self.starts = starts[typical(starts, self.scores(starts), count)]

    def _own_rows(self, rows: Any) -> Table:
        if (vectors := self.machine.vectors) is not None:
            return as_numbers(sample_of(vectors))
        # A linear model keeps no rows, but the command line's knows their mean.
        if (profile := getattr(self.columns.head.saved, "profile", None)) and not sparse.issparse(
            rows
        ):
            return profile.means[:1]
        return np.zeros((1, self._checked(self.columns.tail.transform(rows)).shape[1]))

    def _numbered(self, rows: Any, starts: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Cells may be of any type, so paths go through the numbers of their rows in one table."""
        rows, starts = (
            pd.DataFrame(part) if (frame := frame_or_none(part)) is None else frame.to_pandas()
            for part in (rows, starts[:count])
        )
        if not self.columns.head.steps and set(self.columns.names) <= set(rows):
            rows = rows[self.columns.names]
        is_named = set(rows) <= set(starts)
        starts = starts[rows.columns] if is_named else starts.set_axis(rows.columns, axis=1)
        self.table = pd.concat([starts, rows], ignore_index=True)
        numbers = np.repeat(np.arange(len(self.table))[:, None], rows.shape[1], axis=1)
        return numbers[len(starts) :], numbers[: len(starts)]

    def _checked(self, X: Any) -> Table:
        """The rows that the last step gives, as the model's record takes them."""
        fitted, last = self.machine.fitted, self.columns.tail.last
        X = flat_rows(fitted.kernel, X)
        if getattr(fitted, "function", None) is not None:
            return as_numbers(X)
        if last is None:
            width = (fitted.coef if fitted.vectors is None else fitted.vectors).shape[1]
            if (X := as_numbers(check_array(X, accept_sparse="csr"))).shape[1] != width:
                raise ValueError(f"X has {X.shape[1]} columns, but the model has {width}.")
            return X
        X = last._validate_rows(X)
        return fitted.as_wide_as(X)[1] if isinstance(fitted, FittedSVM) else X

    def scores(self, rows: Any) -> np.ndarray:
        """Rows × all the model's scores."""
        if self.table is not None:
            cells = (
                self.table[name].array.take(own)
                for name, own in zip(self.table, rows.T, strict=True)
            )
            rows = pd.DataFrame(dict(zip(self.table, cells, strict=True)))
        if self.columns.tail.steps:
            rows = self._checked(self.columns.tail.transform(rows))
        return self.machine.fitted.scores(rows)

    def parts(self, contest: Contest, members: list[int]) -> sparse.csr_array:
        """These rows × columns: the mean over the paths that end at each."""
        starts, width = self.starts, self.rows.shape[1]
        owners, n_starts, n_columns = self.columns.owners, starts.shape[0], len(self.columns.names)
        gather = sparse.csr_array((np.ones(width), (np.arange(width), owners)), (width, n_columns))
        along = self._route(contest, owners, gather)
        row_numbers = 64 * (starts.size // n_starts + 1) if sparse.issparse(starts) else 8 * width
        height, found = max(sizes.PREDICTION_BYTES // (8 * n_starts * row_numbers), 1), []
        for at in range(0, len(members), height):
            some = members[at : at + height]
            ends, firsts = np.repeat(some, n_starts), np.tile(np.arange(n_starts), len(some))
            mean = sparse.kron(sparse.eye_array(len(some)), np.full((1, n_starts), 1 / n_starts))
            found.append(csr_of(mean @ along(starts[firsts], self.rows[ends])))
        return stacked_rows(found)

    def _route(
        self, contest: Contest, owners: np.ndarray, gather: sparse.csr_array
    ) -> Callable[[Table, Table], Table]:
        """The function from the starts and ends of paths to their parts."""

        def score(rows: Table) -> np.ndarray:
            return contest.of(self.scores(rows))

        walk = functools.partial(_walks, score, owners, gather.shape[1], self.starts.shape[0])
        if self.columns.tail.steps or getattr(self.machine.fitted, "function", None) is not None:
            return walk
        kernel, vectors, coef = self.machine.expansion(contest)
        if vectors is None:
            weighted = sparse.diags_array(coef) @ gather
            return lambda starts, ends: (ends - starts) @ weighted
        is_kinked = _has_kinks(kernel) and gather.shape[1] <= MOST_COLUMNS_WALKED
        if is_kinked or sparse.issparse(self.starts) or not len(coef):
            return walk
        gradient = Gradient(kernel, tidy(vectors, dense=True), coef)

        def integrate(starts: Table, ends: Table) -> Table:
            parts = integrated(gradient, starts, ends, score(ends) - score(starts))
            is_left = np.isnan(parts[:, :1])
            found = np.where(is_left, 0, parts) @ gather
            # A path that is done has no length here, so it takes no step.
            return found + walk(starts, np.where(is_left, ends, starts)) if is_left.any() else found

        return integrate


def _walks(
    score: Score, owners: np.ndarray, n_columns: int, n_starts: int, starts: Table, ends: Table
) -> Table:
    """The mean of some walks on each path. Their orders depend only on the path's start."""
    n_orders, generator = max(WALK_STEPS // n_columns, 1), np.random.default_rng(0)
    # Each order is followed by its reverse, which shares the joint effect of two columns equally.
    drawn = [generator.permutation(n_columns) for _ in range(-(-n_starts * n_orders // 2))]
    orders = [own for places in drawn for own in (places, n_columns - 1 - places)]
    by_walk = (np.array(orders[k : n_starts * n_orders : n_orders]) for k in range(n_orders))
    return sum(walked(score, starts, ends, owners, places) for places in by_walk) / n_orders


def _has_kinks(kernel: Kernel) -> bool:
    parts = jax.tree.leaves(kernel, lambda node: isinstance(node, Laplacian))
    return any(isinstance(part, Laplacian) for part in parts)
