"""The notes that tell a user what was done with each column.

A model keeps these notes, so they name columns and never quote a cell.
"""

from collections.abc import Mapping, Sequence

import pandas as pd

from jaxsvm.preprocessing.category import Category
from jaxsvm.preprocessing.column import Column, Group, Quantity, Values
from jaxsvm.preprocessing.date import Date
from jaxsvm.preprocessing.duration import Duration
from jaxsvm.preprocessing.matrix import STANDARDISED
from jaxsvm.preprocessing.remarks import counted, listing
from jaxsvm.preprocessing.text import Text


def notes_on_omissions(
    given: list[Column], used: list[Column], values: Mapping[str, Values]
) -> list[str]:
    """Return notes on the columns that give no feature, and on dates that give only cycles."""
    empty = [column for column in given if pd.isna(values[column.name]).all()]
    explained = {column.name for column in used + empty}
    unused = [column for column in given if column.name not in explained]
    texts = [column for column in unused if isinstance(column, Text)]
    clocks = [column for column in unused if isinstance(column, Quantity)]
    cyclic = [column for column in used if isinstance(column, Date) and column.is_clock]
    return _filled_in(
        ("Left out {}: no training row has a value.", empty),
        ("Left out {}: no two training rows share a word.", texts),
        ("Left out {}: a clock or counter would make every later row unusual.", clocks),
        ("Kept only the cycles of {}, so that later rows are not unusual.", cyclic),
    )


def notes_on_encodings(used: list[Column], values: Mapping[str, Values], scale: bool) -> list[str]:
    """Return notes on how the fitted columns are encoded, given their training values."""
    quantities = [c for c in used if isinstance(c, Quantity) and not c.is_clock]
    categories = [c for c in used if isinstance(c, Category)]
    texts = [c for c in used if isinstance(c, Text)]
    with_gaps = [c for c in quantities if c.has_gaps]
    gaps = counted(sum(pd.isna(values[c.name]).sum() for c in with_gaps), "missing cell")
    return _filled_in(
        (f"Marked {gaps} of {{}}, and filled in the training rows' median.", with_gaps),
        (f"One-hot encoded {{}} as {_width(categories)}.", categories),
        (f"Took TF-IDF of the words in {{}} as {_width(texts)}.", texts),
        ("Pooled the rare values of {}.", [c for c in categories if c.rare_share]),
        ("Read {} as dates.", [c for c in quantities if isinstance(c, Date)]),
        ("Read {} as durations.", [c for c in quantities if isinstance(c, Duration)]),
        ("Took logarithms of the heavy tails of {}.", [c for c in quantities if c.tail]),
        ("Averaged the skewed values of {} with their ranks.", [c for c in quantities if c.knots]),
        (STANDARDISED, quantities if scale else []),
    )


def _width(columns: Sequence[Column]) -> str:
    """Return how many features some columns of categories or text give, as "12 columns"."""
    return counted(sum(len(column.feature_names[Group.WORDS]) for column in columns), "column")


def _filled_in(*notes: tuple[str, Sequence[Column]]) -> list[str]:
    """Return each note that applies to any columns, with their names in place of its braces."""
    return [note.format(listing([c.name for c in columns])) for note, columns in notes if columns]
