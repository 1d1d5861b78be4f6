"""The tuning tasks, and the peer that they are measured against: LIBSVM's grid."""

import json
from typing import NamedTuple

import sklearn.svm
from sklearn.model_selection import GridSearchCV

from experiments.benchmarks.measure import fit_once
from experiments.benchmarks.sets import Sets, Split

TASKS = ("magic", "magic+", "spambase", "phoneme", "electricity", "ijcnn1", "cod_rna", "a9a")
TRAIN_ROWS, TEST_ROWS = 1500, 3000
GRID = {"C": [2.0**k for k in range(-5, 16, 2)], "gamma": [2.0**k for k in range(-15, 4, 2)]}


class GridResult(NamedTuple):
    seconds: float
    error: float  # on the test rows, in per cent
    scores: list[float]  # each point's cross-validated accuracy


def task(sets: Sets, name: str, seed: int) -> Split:
    return sets.split(name, TRAIN_ROWS, TEST_ROWS, seed)


def peer_grid(sets: Sets, name: str, seed: int) -> GridResult:
    """Run once, and then read from the folder of kept results if there is one."""
    kept = sets.keep / f"{name}-{seed}.json" if sets.keep else None
    if kept and kept.exists():
        return GridResult(*json.loads(kept.read_text()))
    data = task(sets, name, seed)
    search, seconds = fit_once(GridSearchCV(sklearn.svm.SVC(), GRID, n_jobs=2), data.X, data.y)
    result = GridResult(seconds, data.error(search), search.cv_results_["mean_test_score"].tolist())
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(result))
    return result
