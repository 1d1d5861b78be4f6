"""What every kind of column does, and what numbers, dates and durations share."""

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.remarks import Remarks, Remedy, TableError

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

    def __getstate__(self) -> dict[str, object]:
        """Without what it has cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @abstractmethod
    def recognises(self, word: str) -> bool:
        """Whether a cell is a value of this column."""

    @abstractmethod
    def read(self, cells: Cells, remarks: Remarks) -> Values:
        """The values in their own type. Reading those again changes nothing."""

    @abstractmethod
    def fit(self, values: Values, scale: bool) -> Self | None:
        """None if the column gives no feature."""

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

    def numbers(self, values: Values) -> np.ndarray:
        """NaN for a missing cell."""
        return values

    def unreadable(self, cells: Cells, code: int, noun: str) -> TableError:
        problem = f"is not {noun} like the column's other values"
        retype = [Remedy.CATEGORICAL] if self.median is None else []
        return cells.word_error(code, problem, Remedy.CORRECT, *retype, Remedy.DROP_ROW)

    def fit(self, values: Values, scale: bool) -> Self | None:
        numbers = self.numbers(values)
        if not len(present := numbers[~np.isnan(numbers)]):
            return None
        median = float(np.median(present))
        fitted = replace(self, median=median, has_gaps=len(present) < len(numbers))
        if not scale:
            return fitted
        fitted = replace(fitted, tail=_tail(present - median))
        unscaled = fitted._unscaled(numbers)
        mean, spread = float(unscaled.mean()), float(unscaled.std())
        is_constant = spread <= len(unscaled) * np.finfo(float).eps * abs(mean)  # but for rounding
        return replace(fitted, offset=mean, scale=1.0 if is_constant else spread)

    def _unscaled(self, numbers: np.ndarray) -> np.ndarray:
        """With gaps filled, and a heavy tail in logarithms."""
        numbers = np.where(np.isnan(numbers), self.median or 0.0, numbers)
        if not self.tail:
            return numbers
        deviations = (numbers - self.median) / self.tail
        return np.sign(deviations) * np.log1p(np.abs(deviations))

    @property
    def feature_names(self) -> dict[Group, list[str]]:
        gap = {Group.GAP: [f"{self.name} is missing"]} if self.has_gaps else {}
        return {Group.QUANTITY: [self.name], **gap}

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
        if self.tail:
            deviations = (numbers - median) / self.tail
            numbers = deviations.Sign() * (deviations.Abs() + 1.0).Log()
        return {Group.QUANTITY: (numbers - self.offset) / self.scale, **gap}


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
