"""Timing, memory and tables."""

import math
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any, NamedTuple

from sklearn.base import clone


class Timed(NamedTuple):
    """The first call includes compilation, unless an earlier one had the same shapes."""

    result: Any
    first: float
    later: float


def seconds(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of the work, and its time."""
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def median_seconds(work: Callable[..., Any], repeats: int) -> float:
    return median(seconds(work)[1] for _ in range(repeats))


def new_processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function in a process that has compiled nothing, and has no peak of memory yet."""
    with new_processes(1) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes() -> float:
    """Return this process's peak of resident memory. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e9 if found else math.nan


def fit_once(estimator: Any, X: Any, y: Any) -> tuple[Any, float]:
    return seconds(lambda: clone(estimator).fit(X, y))


def fit_twice(estimator: Any, X: Any, y: Any) -> Timed:
    _, first = fit_once(estimator, X, y)
    fitted, later = fit_once(estimator, X, y)
    return Timed(fitted, first, later)


def with_means(
    rows: Iterable[list[Any]], ratios: Sequence[int], errors: Sequence[int] = ()
) -> Iterator[list[Any]]:
    """Yield the rows, and then the geometric means of some ratios and the means of some errors."""
    seen = []
    for row in rows:
        seen.append(row)
        yield row
    columns = list(zip(*seen, strict=True))
    means = {k: fmean(columns[k]) for k in errors}
    means |= {k: geometric_mean(columns[k]) for k in ratios if math.isfinite(sum(columns[k]))}
    yield ["mean", *(means.get(k, "") for k in range(1, len(columns)))]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown a row at a time, so that a long run shows its progress."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |".replace("nan", "–"), flush=True)
