"""First runs: whole scripts in new processes, with their imports and nothing compiled."""

import json
import math
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from experiments.benchmarks.measure import print_table, seconds
from experiments.benchmarks.sets import Sets, Split

ROOT = Path(__file__).parents[2]
ROUNDS = 5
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


def run_python(arguments: list[str], cache: str) -> tuple[Any, float]:
    """What a Python process prints as JSON, and its whole time."""
    settings = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)
    done, whole = seconds(
        lambda: subprocess.run(
            [sys.executable, *arguments],
            check=True,
            capture_output=True,
            cwd=ROOT,
            env=settings | {"XDG_CACHE_HOME": cache},
        )
    )
    return json.loads(done.stdout), whole


def tuning_script(
    imports: str, search: str, data: Split
) -> tuple[float, float, list[float], float]:
    """The fit's seconds, the test error, any grid's scores, and the whole script's seconds."""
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
    program = REPEATED.format(imports=imports, estimator=estimator, repeats=repeats)
    ((first, *later), accuracy), whole = _on_data(program, data)
    return Repeated(whole - sum(later), first, median(later or [math.nan]), accuracy)


def command(sets: Sets) -> None:
    tune = ["-m", "jaxsvm", "tune", "data/bcw.csv", "--kernel", "rbf", "--json"]
    runs: list[list[tuple[Any, float]]] = []

    def rows() -> Iterator[list[Any]]:
        for number in range(1 if sets.max_rows else ROUNDS):
            with tempfile.TemporaryDirectory() as cache:
                runs.append([run_python(run, cache) for run in (["-c", GRID_ON_FILE], tune, tune)])
            grid, first, cached = (whole for _, whole in runs[-1])
            yield [number + 1, grid, first, cached, grid / first, grid / cached]
        grid, first, cached = (median(run[k][1] for run in runs) for k in range(3))
        yield ["median", grid, first, cached, grid / first, grid / cached]

    header = ("Round", "Grid, s", "First run, s", "With its cache, s", "Speed-up", "With its cache")
    print_table("jaxsvm tune data/bcw.csv --kernel rbf", header, rows())
    errors = (100 * runs[0][k][0]["test_error"] for k in range(2))
    print("\nTest errors: {:.2f} for the grid and {:.2f} for jaxsvm.".format(*errors))
