"""Timing, and tables."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from sklearn.base import clone


class Timed(NamedTuple):
    """The first call includes compilation, unless an earlier one had the same shapes."""

    result: Any
    first: float
    later: float


def seconds(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def fit_once(estimator: Any, X: Any, y: Any) -> tuple[Any, float]:
    return seconds(lambda: clone(estimator).fit(X, y))


def fit_twice(estimator: Any, X: Any, y: Any) -> Timed:
    _, first = fit_once(estimator, X, y)
    fitted, later = fit_once(estimator, X, y)
    return Timed(fitted, first, later)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Markdown, a row at a time so that a long run shows its progress."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
