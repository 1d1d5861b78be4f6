"""The tuning tasks, and the peer that they are measured against: LIBSVM's grid."""

import functools
import json
from typing import NamedTuple

from experiments.benchmarks.scripts import GRID, PEER, tuning_script
from experiments.benchmarks.sets import Sets, Split

TASKS = ("magic", "magic+", "spambase", "phoneme", "electricity", "ijcnn1", "cod_rna", "a9a")
TRAIN_ROWS, TEST_ROWS = 1500, 3000


class GridResult(NamedTuple):
    seconds: float
    error: float  # on the test rows, in per cent
    scores: list[float]  # each point's cross-validated accuracy
    script_seconds: float  # with its imports and its prediction


def task(sets: Sets, name: str, seed: int) -> Split:
    """Return the training and test rows of one tuning task."""
    return sets.split(name, TRAIN_ROWS, TEST_ROWS, seed)


@functools.cache
def peer_grid(sets: Sets, name: str) -> GridResult:
    """Run the grid on the first seed's task, unless the folder of kept results has it."""
    kept = sets.keep / f"{name}-script.json" if sets.keep else None
    if kept and kept.exists():
        return GridResult(*json.loads(kept.read_text()))
    search = f"GridSearchCV(SVC(), {GRID}, n_jobs=2)"
    result = GridResult(*tuning_script(PEER, search, task(sets, name, 0)))
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(result))
    return result
