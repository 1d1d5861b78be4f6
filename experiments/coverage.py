"""python -m experiments.coverage: does a saved model do on fresh rows what its report says?

It runs `jaxsvm tune TABLE --out MODEL` on generated tables, in one process, and counts how often
the saved model's error on fresh rows is under the top of the reported interval.
"""

import argparse
import contextlib
import io
import itertools
import json
import sys
import tempfile
import warnings
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxsvm
from experiments.benchmarks.measure import print_table

TYPES = ("svc", "svr", "one-class", "rank")
SPLITS = ("random", "group", "time", "file")
ODDITIES = ("none", "few distinct rows", "far values", "late categories", "late classes")
FRESH_ROWS, GROUP_ROWS = 2000, 8
# The share of tables that must be covered. A perfect interval of 95% would cover 97.5%.
LEAST_COVERAGE = 0.9


@dataclass(frozen=True)
class Case:
    """A process that makes rows of patients, and the way in which a command tests on them."""

    type: str
    split: str
    oddity: str
    seed: int
    n_rows: int = 240

    @property
    def is_possible(self) -> bool:
        """A ranking is split by its queries, and only a classifier has classes."""
        has_split = self.type != "rank" or self.split in ("random", "file")
        return has_split and (self.oddity != "late classes" or self.type.endswith("svc"))

    def rows(self, times: np.ndarray, draw: int) -> pd.DataFrame:
        """A row for each time. The table's times run from 0 to 1, and its last quarter is late."""
        law, generator = np.random.default_rng(self.seed), np.random.default_rng([self.seed, draw])
        slopes, bend, noise = law.normal(size=3), law.choice([0, 0.7]), law.uniform(0.1, 0.7)
        n_rows, is_late = len(times), times > law.uniform(0.75, 0.85)
        X = generator.normal(size=(n_rows, 3))
        patients = np.arange(n_rows) // GROUP_ROWS
        own = generator.normal(size=(n_rows, 4))[patients]
        if self.split == "group":
            X = 0.7 * (X + own[:, :3])
        if self.oddity == "few distinct rows":
            X = np.digitize(X, law.choice([[0, 0], [-0.5, 0.5]])) - 1.0
        shops = generator.integers(2, size=n_rows)
        if self.oddity == "late categories":
            shops += 2 * (is_late & (generator.random(n_rows) < 0.7))
        score = X @ slopes / np.linalg.norm(slopes) + bend * X[:, 0] * X[:, 1]
        score += np.array([-0.3, 0.3, 2, -2])[shops] + noise * generator.normal(size=n_rows)
        score += 0.3 * own[:, 3] * (self.split == "group")

        table = pd.DataFrame((50 + 10 * X).round(1), columns=["age", "dose", "weight"])
        table["shop"] = np.array(["north", "south", "east", "west"])[shops]
        if self.split == "time":
            table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(300 * times, "D").round("D")
        if self.split == "group" or self.type == "rank":
            table["patient"] = [f"P{draw}-{patient}" for patient in patients]
        if self.type.endswith("svc"):
            is_new = is_late & (X[:, 2] > 0.4) & (self.oddity == "late classes")
            table["y"] = np.select([is_new, score > law.uniform(0, 0.5)], ["new", "sick"], "well")
        elif self.type != "one-class":
            table["y"] = np.digitize(score, [-1, 0, 1]) if self.type == "rank" else 100 + 20 * score
        return table

    def table(self) -> pd.DataFrame:
        """Far values are slips of the pen, so only this table has them and fresh rows do not."""
        table = self.rows(np.linspace(0, 1, self.n_rows), draw=1)
        if self.oddity == "far values":
            generator = np.random.default_rng([self.seed, 3])
            slips = generator.choice(table.index[-self.n_rows // 5 :], generator.integers(1, 4))
            table.loc[slips, "age"] = generator.choice([-999, 999, 9999])
        return table

    def fresh_rows(self) -> pd.DataFrame:
        """Rows like the test rows. After a split by time, they are of the period that follows."""
        start, end = {"time": (1, 1.25), "file": (0.75, 1)}.get(self.split, (0, 1))
        return self.rows(np.linspace(start, end, FRESH_ROWS), draw=2)

    def write(self, folder: Path) -> list[str]:
        """Write the table, and return the arguments with which a command reads and splits it."""
        table, arguments = self.table(), [str(folder / "table.csv"), "--type", self.type]
        if self.split == "file":
            cut = self.n_rows * 3 // 4 // GROUP_ROWS * GROUP_ROWS
            table[cut:].to_csv(folder / "test.csv", index=False)
            table, arguments = table[:cut], [*arguments, "--test", str(folder / "test.csv")]
        table.to_csv(folder / "table.csv", index=False)
        of_split = {"group": ["--group", "patient"], "time": ["--time", "day"]}
        of_type = {"one-class": ["--no-label"], "rank": ["--query", "patient"]}
        return arguments + of_split.get(self.split, []) + of_type.get(self.type, [])

    def error_of(self, model: Any) -> float:
        """The error on fresh rows in the report's unit, from the model's predictions alone."""
        fresh = self.fresh_rows()
        predicted = model.predict(fresh)
        if self.type == "one-class":
            return float(np.mean(predicted < 0))
        y = fresh["y"].to_numpy()
        if self.type == "rank":
            grades, scores = (own.reshape(-1, GROUP_ROWS, 1) for own in (y, predicted))
            margins = (scores - scores.mT)[grades > grades.mT]
            return float(np.mean(1 - np.sign(margins)) / 2)
        is_regression = self.type.endswith("svr")
        return float(np.mean((predicted - y) ** 2 / y.var() if is_regression else predicted != y))


class Outcome(NamedTuple):
    report: dict[str, Any]
    fresh_error: float

    @property
    def is_covered(self) -> bool:
        return self.fresh_error <= self.report["test_error_interval"][1]


def outcome_of(case: Case, command: str, *flags: str) -> Outcome:
    """Run the installed command in this process, and try the model that it saves."""
    command_line = entry_points(group="console_scripts")["jaxsvm"].load()
    out, notes = io.StringIO(), io.StringIO()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = f"{folder}/model.jaxsvm"
        arguments = [command, *case.write(Path(folder)), "--out", path, "--json", *flags]
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(notes):
            status = command_line(arguments)
        if status:
            raise RuntimeError(f"{case} failed: {notes.getvalue()}")
        return Outcome(json.loads(out.getvalue()), case.error_of(jaxsvm.load(path)))


def cases(count: int, first_seed: int) -> list[Case]:
    """Every possible kind of case in turn, each with its own seed and 120 to 320 rows."""
    kinds = [k for k in itertools.product(TYPES, SPLITS, ODDITIES) if Case(*k, 0).is_possible]
    seeded = zip(itertools.cycle(kinds), range(first_seed, first_seed + count))
    return [Case(*kind, seed, n_rows=120 + 40 * (seed % 6)) for kind, seed in seeded]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=120, help="120 is each kind of case twice")
    parser.add_argument("--seed", type=int, default=0, help="the first table's seed")
    options = parser.parse_args(arguments)
    records = []
    for case in cases(options.tables, options.seed):
        report, error = outcome = outcome_of(case, "tune", "--refit")
        records.append(
            vars(case)
            | {"covered": outcome.is_covered, "reported": report["test_error"], "fresh": error}
        )
        if not outcome.is_covered:
            top = report["test_error_interval"][1]
            print(f"{case}: {error:.1%} is over {top:.1%}", file=sys.stderr)
    results = pd.DataFrame(records).assign(total="all")
    parts = (results.groupby(key, sort=False) for key in ("type", "split", "oddity", "total"))
    print_table(
        "Errors on fresh rows that are under the top of the reported interval",
        ["Tables", "Count", "Covered", "Median test error", "Median error on fresh rows"],
        [
            [name, len(own), own.covered.sum()]
            + [f"{own[error].median():.1%}" for error in ("reported", "fresh")]
            for name, own in itertools.chain(*parts)
        ],
    )
    return int(results.covered.mean() < LEAST_COVERAGE)


if __name__ == "__main__":
    sys.exit(main())
