"""The columns of a table that could be groups or times, which the leak check tries as splits."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsvm.preprocessing.cells import Cells
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.frames import Frame
from jaxsvm.preprocessing.remarks import Remarks, TableError
from jaxsvm.rows.matrix import suits_dense

# A column needs two values for each of the check's folds, and a group must fit well within a fold.
FEWEST_VALUES, LARGEST_GROUP = 8, 0.2
# Fewer whole numbers than this are taken for a count if one is twice as common as the average.
# Holding out the commonest values of a count would test extrapolation, and not new groups.
COUNT_VALUES = 30


class Suspect(NamedTuple):
    """A column that could be groups or times."""

    kind: str  # It is "group" or "time".
    column: str
    keys: np.ndarray  # These are the rows' groups or times.
    priority: float


def suspects_in(
    columns: Any, y: np.ndarray, is_regression: bool
) -> tuple[list[Suspect], dict[str, str]]:
    """Return the suspects, the likeliest to leak first, and why any column could not be read."""
    if sparse.issparse(columns):
        if not suits_dense(sparse.csr_array(columns)):
            return [], {"every column": "X is wide and sparse, so give the likely ones as columns"}
        columns = columns.toarray()
    table, found, unread = Frame(columns), [], {}
    for position, name in enumerate(table.names):
        try:
            cells = table.cells(position, name)
            if (groups := _as_groups(cells)) is not None:
                priority = _between_groups(groups, y, is_regression)
                found.append(Suspect("group", name, groups, priority))
            if (times := _as_times(cells)) is not None:
                # Dates in text that repeat are tried as times, and not also as groups.
                found = [other for other in found if other.column != name or cells.is_typed]
                found.append(Suspect("time", name, times, np.inf))
        except TableError as error:  # For one, the order of day and month may be unclear.
            unread[f"time {name}"] = str(error)
    return sorted(found, key=lambda suspect: -suspect.priority), unread


def _as_times(cells: Cells) -> np.ndarray | None:
    """Return a column as times, if it has dates or numbers that never fall down the table."""
    if cells.values.dtype.kind in "iuf":
        times = cells.values.to_numpy(float, na_value=np.nan)
        if not (np.diff(times) >= 0).all():
            return None
    elif not cells.is_listed and (column := Date.infer(cells, day_first=None)):
        times = column.numbers(column.read(cells, Remarks()))
    else:
        return None
    # A row with no date counts as the earliest, so it is only trained on.
    return np.nan_to_num(times, nan=-np.inf) if len(np.unique(times)) >= FEWEST_VALUES else None


def _as_groups(cells: Cells) -> np.ndarray | None:
    """Return a column as groups, if it has many words or whole numbers and most rows share one."""
    is_number = cells.values.dtype.kind in "iuf"
    if is_number and (cells.values.to_numpy(float, na_value=0) % 1).any():
        return None
    codes = cells.codes + 1  # The missing cells, whose code is −1, are one group.
    sizes = np.bincount(codes)
    n_groups, largest = np.count_nonzero(sizes), sizes.max() / len(codes)
    can_split = n_groups >= FEWEST_VALUES and largest <= LARGEST_GROUP
    is_count = is_number and n_groups < COUNT_VALUES and largest * n_groups > 2
    is_repeated = (sizes[codes] > 1).mean() >= 0.5
    return codes if can_split and is_repeated and not is_count else None


def _between_groups(groups: np.ndarray, y: np.ndarray, is_regression: bool) -> float:
    """Return the targets' mean square between the groups, as in an analysis of variance.

    Groups can leak only if the targets within each are alike, which makes this large.
    """
    targets = pd.DataFrame(y) if is_regression else pd.get_dummies(y)
    by_group = (targets - targets.mean()).groupby(groups)
    return float((by_group.sum() ** 2).sum(axis=1).div(by_group.size()).mean())
