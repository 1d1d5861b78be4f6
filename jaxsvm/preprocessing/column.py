"""The interface of every kind of column, and the encoding of numbers, dates and durations."""

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.cells import Cells, is_missing
from jaxsvm.preprocessing.drift import (
    MIN_TELLING_ROWS,
    Limits,
    far_values,
    is_clock,
    is_emptied,
    usual_limits,
)
from jaxsvm.preprocessing.remarks import Remarks, Remedy, TableError, quote

if TYPE_CHECKING:  # onnx is an optional package.
    from jaxsvm.onnx_graph import Graph, Value

Values: TypeAlias = np.ndarray | pd.Categorical
Submatrix: TypeAlias = np.ndarray | sparse.coo_matrix
# A NumPy array, or a `Value` of an ONNX graph, so that one formula serves both.
Numbers: TypeAlias = Any

# Larger numbers are refused, so that sums of squares cannot overflow float64.
MAX_MAGNITUDE = 1e100
OUT_OF_RANGE = f"is infinite or beyond ±{MAX_MAGNITUDE:g}"
# A tail is heavy past this kurtosis. The normal's is 3, and the exponential's 9. Taking such tails
# in logarithms cut an RBF model's RMSE by 30% on cpu_act, and cost at most 2% on five tables.
HEAVY_KURTOSIS = 12
# A column that is more skewed than this, or has a heavy tail, is averaged with its ranks. That
# lowered a tuned model's loss by 1.3% over 36 tables. It did not help columns of other shapes.
MUCH_SKEW = 1.3
# The ranks are interpolated between the means of this many equal shares of the training values.
RANK_BINS = 32
# A model keeps a category or a word only if this many rows have it, since one row's may be a name.
FEWEST_HOLDERS = 2


class Group(enum.IntEnum):
    """The groups of a table's features, in their order. Within a group, columns keep their order.

    Only quantities are standardised. Otherwise a rare category would dominate every distance.
    """

    QUANTITY = enum.auto()
    WORDS = enum.auto()
    GAP = enum.auto()
    CYCLES = enum.auto()


@dataclass(frozen=True)
class Column(ABC):
    """How one column of a table is read and encoded.

    A subclass's `infer` decides from the whole table how the cells are written, and `fit` then
    learns the encoding from the training rows alone. A column is immutable, so `fit` returns a new
    one. The fields are stored in model files under their names.
    """

    name: str
    # The share of training's cells that are missing, or None if it is not known.
    gap_share: float | None = field(default=None, kw_only=True)
    # Whether categories and words that training lacks get a feature, as a one-class model needs.
    marks_unseen: bool = field(default=False, kw_only=True)

    def __getstate__(self) -> dict[str, object]:
        """Return the fields, so that a pickle leaves out the cached properties."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @abstractmethod
    def recognises(self, word: str) -> bool:
        """Return whether a word is a value of this column, and so unlikely to be a heading."""

    @abstractmethod
    def parse(self, cells: Cells, remarks: Remarks) -> Values:
        """Return the values in their own type. Parsing those values again changes nothing."""

    def read(self, cells: Cells, remarks: Remarks) -> Values:
        """Parse the cells, and warn if most are missing although training's were not."""
        values = self.parse(cells, remarks)
        n_missing = int(pd.isna(values).sum())
        if self.gap_share is not None and is_emptied(n_missing, len(values), self.gap_share):
            remarks.warn(
                f"{quote(self.name)} is missing in {n_missing:,} of {len(values):,} rows, "
                f"against {self.gap_share:.0%} in training"
            )
        return values

    def for_novelty(self, values: Values, is_time: bool) -> Self:
        """Return the column as a one-class model needs it. `is_time` says that it is a clock."""
        return replace(self, marks_unseen=True)

    def with_ceiling(self, values: Values, reach: float, is_time: bool) -> Self:
        """Return the column, capped if it is a clock at `reach` times its span past the values."""
        return self

    @abstractmethod
    def fit(self, values: Values, scale: bool) -> Self | None:
        """Return the column fitted to training's values, or None if it has nothing to learn from.

        `scale` says whether quantities are standardised.
        """

    @property
    @abstractmethod
    def feature_names(self) -> dict[Group, list[str]]:
        """The names of the fitted column's features, for each group in which it has any."""

    @abstractmethod
    def transform(self, values: Values) -> dict[Group, Submatrix]:
        """Return a block of rows × features for at least each group of `feature_names`."""

    @abstractmethod
    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        """Add the column to the graph as an input, and return the blocks that `transform` gives."""


@dataclass(frozen=True)
class Quantity(Column):
    """A column whose values are numbers, or can be measured by numbers.

    A value x becomes one feature, in these steps:

    1. A missing x takes the `median`, and x is capped at any `ceiling`.
    2. With a heavy tail, x becomes sign(z) log(1 + |z|), where z = (x − median) / tail.
    3. With a heavy tail or a skew, the rank of x among training's values is added to it.
    4. The feature is (x − offset) / scale.

    If training had missing cells, a second feature marks them.
    """

    onnx_meaning: ClassVar[str] = "a number"  # This describes the column's input in an ONNX file.

    median: float | None = None  # It is None until the column is fitted.
    tail: float = 0.0  # It is 0 unless the tail is heavy.
    offset: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    limits: Limits | None = field(default=None, kw_only=True)
    # A one-class model leaves out a clock's value, since every later row would be unusual in it.
    is_clock: bool = field(default=False, kw_only=True)
    ceiling: float | None = field(default=None, kw_only=True)
    # The rank is linear between these points, and constant beyond them.
    knots: tuple[float, ...] = field(default=(), kw_only=True)
    ranks: tuple[float, ...] = field(default=(), kw_only=True)

    def numbers(self, values: Values) -> np.ndarray:
        """Return the parsed values as floats, with NaN for a missing cell."""
        return values

    def read(self, cells: Cells, remarks: Remarks) -> Values:
        """Parse the cells, and warn if most are missing or are far from training's values."""
        values = super().read(cells, remarks)
        if self.limits and len(far := far_values(self.numbers(values), self.limits)):
            remarks.warn(
                f"Most values of {quote(self.name)} are far from training's, such as "
                f"{np.sort(far)[len(far) // 2]:g} where the median was {self.median:g}; "
                "check their units"
            )
        return values

    def tells_time(self, values: Values) -> bool:
        """Return whether the column is a clock or a counter, given the values of rows in order."""
        return is_clock(self.name, self.numbers(values)[pd.notna(values)])

    def for_novelty(self, values: Values, is_time: bool) -> Self:
        return replace(self, is_clock=is_time or self.tells_time(values))

    def with_ceiling(self, values: Values, reach: float, is_time: bool) -> Self:
        if not (is_time or self.tells_time(values)):
            return self
        numbers = self.numbers(values)[pd.notna(values)]
        return replace(self, ceiling=float(numbers.max() + reach * np.ptp(numbers)))

    def unreadable(self, cells: Cells, code: int, noun: str) -> TableError:
        """Return the error for a distinct value that is not `noun`, such as "a date"."""
        problem = f"is not {noun} like the column's other values"
        # Once the column is fitted, it is too late to read it as categories.
        retype = [Remedy.CATEGORICAL] if self.median is None else []
        return cells.word_error(code, problem, Remedy.CORRECT, *retype, Remedy.DROP_ROW)

    def refuse_unread(self, cells: Cells, is_unread: np.ndarray, noun: str) -> None:
        """Raise a TableError if a distinct value was not read, and marks no missing cell."""
        for code in np.flatnonzero(is_unread).tolist():
            if not is_missing(cells.words[code]):
                raise self.unreadable(cells, code, noun)

    def fit(self, values: Values, scale: bool) -> Self | None:
        numbers = self.numbers(values)
        if not len(present := numbers[~np.isnan(numbers)]):
            return None
        fitted = replace(
            self,
            median=float(np.median(present)),
            has_gaps=len(present) < len(numbers),
            gap_share=1 - len(present) / len(numbers),
            limits=usual_limits(self.name, present),
        )
        if not scale:
            return fitted

        deviations = present - fitted.median
        fitted = replace(fitted, tail=_tail_unit(deviations))
        is_skewed = len(present) >= MIN_TELLING_ROWS and _moment_exceeds(deviations, 3, MUCH_SKEW)
        if (fitted.tail or is_skewed) and not self.tells_time(values):
            knots, ranks = _rank_line(fitted._unscaled(numbers))
            fitted = replace(fitted, knots=knots, ranks=ranks)

        unscaled = fitted._unscaled(numbers)
        mean, spread = float(unscaled.mean()), float(unscaled.std())
        # Rounding in the mean gives even a constant column a tiny spread.
        is_constant = spread <= len(unscaled) * np.finfo(float).eps * abs(mean)
        return replace(fitted, offset=mean, scale=1.0 if is_constant else spread)

    def _unscaled(self, numbers: Numbers) -> Numbers:
        """Return the numbers after steps 1 to 3 of the encoding."""
        numbers = np.where(np.isnan(numbers), self.median or 0.0, numbers)
        if self.ceiling is not None:
            numbers = np.minimum(numbers, self.ceiling)
        if self.tail:
            deviations = (numbers - self.median) / self.tail
            numbers = np.sign(deviations) * np.log1p(np.abs(deviations))
        return numbers + np.interp(numbers, self.knots, self.ranks) if self.knots else numbers

    @property
    def feature_names(self) -> dict[Group, list[str]]:
        gap = {Group.GAP: [f"{self.name} is missing"]} if self.has_gaps else {}
        return {} if self.is_clock else {Group.QUANTITY: [self.name], **gap}

    def features(self, numbers: Numbers) -> dict[Group, Numbers]:
        """Return the blocks of features for numbers of shape (rows, 1)."""
        gap = {Group.GAP: np.where(np.isnan(numbers), 1.0, 0.0)} if self.has_gaps else {}
        return {Group.QUANTITY: (self._unscaled(numbers) - self.offset) / self.scale, **gap}

    def transform(self, values: Values) -> dict[Group, Submatrix]:
        return self.features(self.numbers(values)[:, None])

    def onnx_numbers(self, graph: "Graph") -> "Value":
        """Add the column to the graph as an input, and return what `numbers` would."""
        given = graph.input(self.name, float, 1, f"{self.onnx_meaning}; NaN if missing")
        return given.refusing(given.Abs() > MAX_MAGNITUDE, f"{self.name} {OUT_OF_RANGE}")

    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        return self.features(self.onnx_numbers(graph))


def _moment_exceeds(deviations: np.ndarray, order: int, limit: float) -> bool:
    """Return whether the size of the skew (order 3) or the kurtosis (order 4) is over `limit`."""
    # Dividing by the largest value keeps the fourth powers from overflowing.
    centred = (deviations - deviations.mean()) / (np.abs(deviations).max() or 1.0)
    squares = centred**2
    moment = (squares * centred ** (order - 2)).mean()
    return bool(abs(moment) > limit * squares.mean() ** (order / 2))


def _tail_unit(deviations: np.ndarray) -> float:
    """Return the typical size of the deviations from the median if the tail is heavy, or else 0."""
    if not _moment_exceeds(deviations, 4, HEAVY_KURTOSIS):
        return 0.0
    sizes = np.abs(deviations[deviations != 0])
    typical = float(np.median(sizes))
    # A rare flag has a large kurtosis too, but all its deviations are of one size.
    return typical if typical < sizes.max() else 0.0


def _rank_line(numbers: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the knots and the ranks between which a value's rank is interpolated, or none.

    The ranks are centred, and scaled to vary as much as the numbers do. Each knot is the mean of
    several rows' values, so that a model file gives none of them away.
    """
    distinct, counts = np.unique(numbers, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2) / len(numbers)
    centred = quantiles - 0.5
    ranks = centred * numbers.std() / np.average(centred**2, weights=counts) ** 0.5

    bins = (RANK_BINS * quantiles).astype(int)
    sizes = np.bincount(bins, counts)
    is_kept = sizes >= FEWEST_HOLDERS
    knots = np.bincount(bins, counts * distinct)[is_kept] / sizes[is_kept]
    ranks = np.bincount(bins, counts * ranks)[is_kept] / sizes[is_kept]
    # Ranks would change nothing in a column of two values.
    has_line = len(distinct) > 2 and len(knots) > 1 and (np.diff(knots) > 0).all()
    return (tuple(knots.tolist()), tuple(ranks.tolist())) if has_line else ((), ())
