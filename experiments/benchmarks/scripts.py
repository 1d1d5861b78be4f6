"""First runs: whole scripts in new processes, with their imports and nothing compiled."""

import json
import math
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks.measure import print_table, seconds
from experiments.benchmarks.sets import Sets, Split

ROOT = Path(__file__).parents[2]
ROUNDS = 3
GRID = {"C": [2.0**k for k in range(-5, 16, 2)], "gamma": [2.0**k for k in range(-15, 4, 2)]}
PEER = "from sklearn.model_selection import GridSearchCV; from sklearn.svm import SVC"

TUNING = """
import json, pickle, sys, time
{imports}
data, search, start = pickle.load(open(sys.argv[1], "rb")), {search}, time.perf_counter()
search.fit(data["X"], data["y"])
seconds, error = time.perf_counter() - start, 1 - search.score(data["X_test"], data["y_test"])
scores = getattr(search, "cv_results_", {{}}).get("mean_test_score", [])
print(json.dumps([seconds, 100 * error, list(scores)]))
"""
REPEATED = """
import json, pickle, sys, time
{imports}
data, times = pickle.load(open(sys.argv[1], "rb")), []
for repeat in range(1 + {repeats}):
    start = time.perf_counter()
    fitted = {estimator}.fit(data["X"], data["y"])
    times.append(time.perf_counter() - start)
print(json.dumps([times, float(100 * fitted.score(data["X_test"], data["y_test"]))]))
"""
# What `jaxsvm tune --kernel rbf` does with the file, on a split of the same sizes.
GRID_ON_FILE = f"""
import json, pandas
{PEER}
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
table = pandas.read_csv("data/bcw.csv")
X, y = table.iloc[:, :-1], table.iloc[:, -1]
X, X_test, y, y_test = train_test_split(scale(X.fillna(X.median())), y, stratify=y, random_state=0)
print(json.dumps({{"test_error": 1 - GridSearchCV(SVC(), {GRID}).fit(X, y).score(X_test, y_test)}}))
"""


def run_python(arguments: list[str], cache: str, limit: float | None = None) -> tuple[Any, float]:
    """Return what a Python process prints as JSON, and its time. It may take `limit` seconds."""
    settings = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)
    done, whole = seconds(
        lambda: subprocess.run(
            [sys.executable, *arguments],
            check=True,
            capture_output=True,
            cwd=ROOT,
            timeout=limit,
            env=settings | {"XDG_CACHE_HOME": cache},
        )
    )
    return json.loads(done.stdout), whole


def tuning_script(
    imports: str, search: str, data: Split
) -> tuple[float, float, list[float], float]:
    """Return the fit's seconds, the test error, any grid's scores, and the script's seconds."""
    (fit, error, scores), whole = _on_data(TUNING.format(imports=imports, search=search), data)
    return fit, error, scores, whole


def _on_data(program: str, data: Split) -> tuple[Any, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(path := f"{folder}/data").write_bytes(pickle.dumps(data._asdict()))
        return run_python(["-c", program, path], folder)


class Repeated(NamedTuple):
    script: float  # seconds for the imports, the first fit and a prediction
    first: float
    later: float
    accuracy: float


def repeated_script(imports: str, estimator: str, data: Split, repeats: int) -> Repeated:
    """Time a script of one fit, and the later fits of the same process."""
    program = REPEATED.format(imports=imports, estimator=estimator, repeats=repeats)
    ((first, *later), accuracy), whole = _on_data(program, data)
    return Repeated(whole - sum(later), first, median(later or [math.nan]), accuracy)


def command(sets: Sets) -> None:
    """Time `jaxsvm tune` beside a script that runs the grid."""
    tune = ["-m", "jaxsvm", "tune", "data/bcw.csv", "--json"]
    commands = {
        "the grid, on one core": ["-c", GRID_ON_FILE],
        "`jaxsvm tune --kernel rbf --no-refit`": [*tune, "--kernel", "rbf", "--no-refit"],
        "`jaxsvm tune`": tune,
    }

    def run(arguments: list[str]) -> list[float]:
        with tempfile.TemporaryDirectory() as cache:
            report, first = run_python(arguments, cache)
            cached = run_python(arguments, cache)[1] if "jaxsvm" in arguments else first
        return [first, cached, 100 * report["test_error"]]

    rounds = 1 if sets.max_rows else ROUNDS
    runs = np.median([list(map(run, commands.values())) for _ in range(rounds)], axis=0)
    rows = (
        [name, first, runs[0, 0] / first, cached, runs[0, 0] / cached, error]
        for name, (first, cached, error) in zip(commands, runs, strict=True)
    )
    header = ("Run", "First run, s", "Speed-up", "With its cache, s", "Speed-up", "Test error")
    print_table("Tuning on data/bcw.csv", header, rows)
