"""What every kind of column does, and what numbers, dates and durations share."""

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.drift import (
    MIN_TELLING_ROWS,
    Limits,
    far_values,
    is_clock,
    is_emptied,
    usual_limits,
)
from jaxsvm.preprocessing.remarks import Remarks, Remedy, TableError, quote

if TYPE_CHECKING:  # onnx is an optional package
    from jaxsvm.onnx_graph import Graph, Value

Values: TypeAlias = np.ndarray | pd.Categorical
Submatrix: TypeAlias = np.ndarray | sparse.coo_matrix

# Sums of squares must not overflow float64.
MAX_MAGNITUDE = 1e100
OUT_OF_RANGE = f"is infinite or beyond ±{MAX_MAGNITUDE:g}"
# A tail is heavy past this kurtosis. The normal's is 3, and the exponential's 9.
# Taming such tails cut an RBF model's RMSE by 30% on cpu_act, and cost at most 2% on five tables.
HEAVY_KURTOSIS = 12
# A column that is more skewed than this, or has a heavy tail, is averaged with its ranks. That
# lowered a tuned model's loss by 1.3% over 36 tables. It did not help columns of other shapes.
MUCH_SKEW = 1.3
# The ranks are interpolated between the means of so many equal shares of the training values.
RANK_BINS = 32
# A model keeps a category or a word only if this many rows have it. One row's may be a name.
FEWEST_HOLDERS = 2


class Group(enum.IntEnum):
    """A table's features come in this order, and within a group in the order of the columns.

    Only quantities are standardised. Otherwise a rare category would dominate every distance.
    """

    QUANTITY = enum.auto()
    WORDS = enum.auto()
    GAP = enum.auto()
    CYCLES = enum.auto()


@dataclass(frozen=True)
class Column(ABC):
    """How to read a column is decided from a whole table, and the rest from its training rows."""

    name: str
    # The share of training's cells that are missing, or None if it is not known.
    gap_share: float | None = field(default=None, kw_only=True)
    # Whether categories and words that training lacks get a feature, as a one-class model needs.
    marks_unseen: bool = field(default=False, kw_only=True)

    def __getstate__(self) -> dict[str, object]:
        """Without what it has cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @abstractmethod
    def recognises(self, word: str) -> bool:
        """Whether a cell is a value of this column."""

    @abstractmethod
    def parse(self, cells: Cells, remarks: Remarks) -> Values:
        """The values in their own type. Parsing those again changes nothing."""

    def read(self, cells: Cells, remarks: Remarks) -> Values:
        """The parsed values, with a warning if they are mostly missing and training's were not."""
        values = self.parse(cells, remarks)
        n_missing = int(pd.isna(values).sum())
        if self.gap_share is not None and is_emptied(n_missing, len(values), self.gap_share):
            remarks.warn(
                f"{quote(self.name)} is missing in {n_missing:,} of {len(values):,} rows, "
                f"against {self.gap_share:.0%} in training"
            )
        return values

    def for_novelty(self, values: Values, is_time: bool) -> Self:
        """The column as a one-class model needs it. `is_time` says that it orders the rows."""
        return replace(self, marks_unseen=True)

    def with_ceiling(self, values: Values, reach: float, is_time: bool) -> Self:
        """If it is a clock, the column that stops `reach` times its span past these values."""
        return self

    @abstractmethod
    def fit(self, values: Values, scale: bool) -> Self | None:
        """None if the column has nothing to learn from."""

    @property
    @abstractmethod
    def feature_names(self) -> dict[Group, list[str]]: ...

    @abstractmethod
    def transform(self, values: Values) -> dict[Group, Submatrix]: ...

    @abstractmethod
    def to_onnx(self, graph: "Graph") -> dict[Group, "Value"]:
        """Add the column as an input, and the nodes that do what `transform` does."""


@dataclass(frozen=True)
class Quantity(Column):
    """Becomes (x − offset) / scale, and a mark for a missing cell if training had any."""

    median: float | None = None  # for a missing cell; None until it is fitted
    tail: float = 0.0  # the unit in which a heavy tail is taken in logarithms, or else 0
    offset: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    limits: Limits | None = field(default=None, kw_only=True)
    # A one-class model leaves out a clock's value, since every later row would be unusual in it.
    is_clock: bool = field(default=False, kw_only=True)
    ceiling: float | None = field(default=None, kw_only=True)  # what any larger value counts as
    # A skewed value is raised by its rank, which is a line through these points and flat past them.
    knots: tuple[float, ...] = field(default=(), kw_only=True)
    ranks: tuple[float, ...] = field(default=(), kw_only=True)

    def numbers(self, values: Values) -> np.ndarray:
        """NaN for a missing cell."""
        return values

    def read(self, cells: Cells, remarks: Remarks) -> Values:
        """It also warns if most of the values are far from training's."""
        values = super().read(cells, remarks)
        if self.limits and len(far := far_values(self.numbers(values), self.limits)):
            remarks.warn(
                f"Most values of {quote(self.name)} are far from training's, such as "
                f"{np.sort(far)[len(far) // 2]:g} where the median was {self.median:g}; "
                "check their units"
            )
        return values

    def tells_time(self, values: Values) -> bool:
        """Whether later rows will have ever larger values. These are in the rows' own order."""
        return is_clock(self.name, self.numbers(values)[pd.notna(values)])

    def for_novelty(self, values: Values, is_time: bool) -> Self:
        return replace(self, is_clock=is_time or self.tells_time(values))

    def with_ceiling(self, values: Values, reach: float, is_time: bool) -> Self:
        if not (is_time or self.tells_time(values)):
            return self
        numbers = self.numbers(values)[pd.notna(values)]
        return replace(self, ceiling=float(numbers.max() + reach * np.ptp(numbers)))

    def unreadable(self, cells: Cells, code: int, noun: str) -> TableError:
        problem = f"is not {noun} like the column's other values"
        retype = [Remedy.CATEGORICAL] if self.median is None else []
        return cells.word_error(code, problem, Remedy.CORRECT, *retype, Remedy.DROP_ROW)

    def fit(self, values: Values, scale: bool) -> Self | None:
        numbers = self.numbers(values)
        if not len(present := numbers[~np.isnan(numbers)]):
            return None
        median, gap_share = float(np.median(present)), 1 - len(present) / len(numbers)
        limits = usual_limits(self.name, present)
        fitted = replace(
            self, median=median, has_gaps=gap_share > 0, gap_share=gap_share, limits=limits
        )
        if not scale:
            return fitted
        fitted = replace(fitted, tail=_tail(present - median))
        if (fitted.tail or _is_skewed(present - median)) and not self.tells_time(values):
            knots, ranks = _rank_line(fitted._unscaled(numbers))
            fitted = replace(fitted, knots=knots, ranks=ranks)
        unscaled = fitted._unscaled(numbers)
        mean, spread = float(unscaled.mean()), float(unscaled.std())
        is_constant = spread <= len(unscaled) * np.finfo(float).eps * abs(mean)  # but for rounding
        return replace(fitted, offset=mean, scale=1.0 if is_constant else spread)

    def _unscaled(self, numbers: np.ndarray) -> np.ndarray:
        """Fill the gaps, apply any ceiling, take a heavy tail in logarithms, and add any ranks."""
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

    def transform(self, values: Values) -> dict[Group, Submatrix]:
        numbers = self.numbers(values)[:, None]
        gap = {Group.GAP: np.isnan(numbers)} if self.has_gaps else {}
        return {Group.QUANTITY: (self._unscaled(numbers) - self.offset) / self.scale, **gap}

    def onnx_input(self, graph: "Graph", meaning: str) -> "Value":
        given = graph.input(self.name, float, 1, f"{meaning}; NaN if missing")
        return given.refusing(given.Abs() > MAX_MAGNITUDE, f"{self.name} {OUT_OF_RANGE}")

    def onnx_features(self, numbers: "Value") -> dict[Group, "Value"]:
        gap = {Group.GAP: numbers.IsNaN().as_numbers()} if self.has_gaps else {}
        median = self.median or 0.0
        numbers = numbers.IsNaN().Where(median, numbers)
        if self.ceiling is not None:
            numbers = numbers.Min(self.ceiling)
        if self.tail:
            deviations = (numbers - median) / self.tail
            numbers = deviations.Sign() * (deviations.Abs() + 1.0).Log()
        if self.knots:
            passed = ((numbers - self.knots[:-1]) / np.diff(self.knots)).Clip(0.0, 1.0)
            numbers = numbers + passed @ np.diff(self.ranks)[:, None] + self.ranks[0]
        return {Group.QUANTITY: (numbers - self.offset) / self.scale, **gap}


def _is_skewed(deviations: np.ndarray) -> bool:
    if len(deviations) < MIN_TELLING_ROWS or not (largest := np.abs(deviations).max()):
        return False
    centred = (deviations - deviations.mean()) / largest
    return bool(abs((centred**3).mean()) > MUCH_SKEW * (centred**2).mean() ** 1.5)


def _rank_line(numbers: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return some values and their ranks, which are scaled to vary as much as the numbers do.

    Each value is the mean of several rows', so that it gives none of them away.
    """
    distinct, counts = np.unique(numbers, return_counts=True)
    ranks = (counts.cumsum() - counts / 2) / len(numbers)
    bins = (RANK_BINS * ranks).astype(int)
    ranks = (ranks - 0.5) * numbers.std() / np.average((ranks - 0.5) ** 2, weights=counts) ** 0.5
    sizes, *totals = (np.bincount(bins, counts * values) for values in (1, distinct, ranks))
    knots, ranks = np.compress(sizes >= FEWEST_HOLDERS, totals / sizes.clip(1), axis=1)
    # Ranks would change nothing in a column of two values.
    has_line = len(distinct) > 2 and len(knots) > 1 and (np.diff(knots) > 0).all()
    return (tuple(knots.tolist()), tuple(ranks.tolist())) if has_line else ((), ())


def _tail(deviations: np.ndarray) -> float:
    """The typical size of a deviation from the median if a few are far larger, or else 0."""
    if not (largest := np.abs(deviations).max()):
        return 0.0
    squares = ((deviations - deviations.mean()) / largest) ** 2
    if (squares**2).mean() <= HEAVY_KURTOSIS * squares.mean() ** 2:
        return 0.0
    sizes: np.ndarray = abs(deviations[deviations != 0])
    typical = float(np.median(sizes))
    return typical if typical < largest else 0.0  # a rare flag has no tail
