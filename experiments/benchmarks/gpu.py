"""First and later calls on the default device, beside the same machine's CPU and the peers.

Each run is a script of its own, with nothing compiled. It has a time limit, and so has the whole,
since time on a card is dear. The card's runs go first. scikit-learn uses one core, so its runs go
side by side. Every other run has the machine to itself.
"""

import json
import math
import pickle
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import make_classification

from experiments.benchmarks.measure import print_table
from experiments.benchmarks.scripts import GRID, run_python
from experiments.benchmarks.sets import Sets, Split, clouds

# In seconds: for the whole table, for a run on the card, and for any other.
WHOLE_LIMIT, CARD_LIMIT, OTHER_LIMIT = 265, 70, 45
# The seconds under which a peer's call is repeated.
SHORT_CALL = 6
TEST_ROWS = 2000

SCRIPT = """
import time; start = time.perf_counter()
import json, pickle, sys, numpy as np
{imports}
imported = time.perf_counter() - start
data = pickle.load(open(sys.argv[1], "rb"))

def timed(call):
    "The first call's seconds, and those of later ones for about a second."
    times = []
    while not times or (times[0] < {repeats_under} and len(times) < 12 and sum(times[1:]) < 1):
        start, result = time.perf_counter(), call()
        times.append(time.perf_counter() - start)
    return result, times

fitted, fits = timed(lambda: {estimator}.fit(data["X"], data["y"]))
predictions = timed(lambda: fitted.predict(data["X"]))[1] if {predicts} else []
is_right = np.asarray(fitted.predict(data["X_test"])) == data["y_test"]
print(json.dumps([imported, fits, predictions, 100 * is_right.mean()]))
"""
OURS = "import jax; from jaxsvm import SVC, LinearSVC, SweepCV, TunedSVC"
IMPORTS = {
    "jaxsvm": f"{OURS}; device = jax.devices()[0]",
    "jaxsvm on the CPU": f"{OURS}; device = 'cpu'",
    "scikit-learn": "from sklearn.svm import SVC, LinearSVC",
    "cuML": "from cuml.svm import SVC, LinearSVC",
    "TorchKM": "from torchkm.estimators import TorchKMSVC",
}
OPTIONAL = {"cuML": "cuml", "TorchKM": "torchkm"}
PATH = np.geomspace(100, 0.01, 50).tolist()


class Case(NamedTuple):
    name: str
    data: Callable[[], Split]
    ours: str
    peers: dict[str, str]
    predicts: bool = False  # whether the prediction of its training rows is timed too
    on_cpu: bool = True


class Run(NamedTuple):
    imports: float
    fits: list[float]
    predictions: list[float]
    accuracy: float


def _generated(n_rows: int, width: int, n_classes: int = 2) -> Split:
    X, y = make_classification(
        n_rows + TEST_ROWS, width, n_informative=width // 2, n_classes=n_classes, random_state=0
    )
    return Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def _cases(sets: Sets) -> list[Case]:
    def rows(count: int) -> int:
        return min(count, sets.max_rows or count)

    def of_clouds(n_rows: int, width: int) -> Callable[[], Split]:
        return partial(clouds, rows(n_rows), TEST_ROWS, width)

    fit, sweep = "SVC(device=device)", "SweepCV(SVC(device=device, gamma=0.05), {})"
    peers = {"scikit-learn": "SVC(cache_size=4000)", "cuML": "SVC()"}
    # TorchKM's kernel is exp(−2 rbf_sigma ‖x − z‖²).
    path = {"TorchKM": f"TorchKMSVC(Cs={PATH}, nC={len(PATH)}, cv=5, rbf_sigma=0.025)"}
    linear = dict.fromkeys(peers, "LinearSVC()")
    magic = partial(sets.split, "magic", rows(10_000), TEST_ROWS)
    return [
        Case("fit", partial(_generated, rows(32_000), 64), fit, peers, predicts=True),
        Case("fit", partial(_generated, rows(8000), 512), fit, peers),
        Case("fit", of_clouds(200_000, 784), fit, {"cuML": "SVC()"}, on_cpu=False),
        Case("fit, ten classes", partial(_generated, rows(10_000), 192, 10), fit, peers, True),
        Case("550 fits", of_clouds(10_000, 20), sweep.format(GRID), {}),
        Case("250 fits along C", of_clouds(10_000, 20), sweep.format({"C": PATH}), path),
        Case("`TunedSVC`", of_clouds(10_000, 20), "TunedSVC(device=device)", {}),
        Case("`LinearSVC`", of_clouds(500_000, 100), "LinearSVC(device=device)", linear),
        *[Case("550 fits, magic", magic, sweep.format(GRID), {}, on_cpu=False)] * bool(sets.folder),
    ]


def _run(case: Case, library: str, file: Path, end: float) -> Run | str:
    """Return the run, or the reason why there is none."""
    is_ours = library.startswith("jaxsvm")
    program = SCRIPT.format(
        imports=IMPORTS[library],
        estimator=case.ours if is_ours else case.peers[library],
        # Elsewhere than on the card, compilation is little of a long call.
        repeats_under=CARD_LIMIT if library == "jaxsvm" else SHORT_CALL,
        predicts=case.predicts,
    )
    limit = min(CARD_LIMIT if library == "jaxsvm" else OTHER_LIMIT, end - time.monotonic())
    if limit < 1:
        return "no time was left"
    try:
        return Run(*run_python(["-c", program, str(file)], str(file.parent), limit)[0])
    except subprocess.TimeoutExpired:
        return f"stopped after {limit:.0f} s"
    except subprocess.CalledProcessError as error:
        return "failed: " + json.dumps(error.stderr.decode().strip().splitlines()[-1:])


def _usual(times: list[float]) -> float:
    return median(times[1:] or times)


def _lines(case: Case, shape: str, library: str, run: Run | str, card: Run | str) -> Iterator[Any]:
    if isinstance(run, str):
        yield case.name, shape, library, run, "", "", "", ""
        return
    own = card if isinstance(card, Run) else Run(math.nan, [math.nan], [math.nan], math.nan)
    works = [(case.name, run.fits, own.fits), ("prediction", run.predictions, own.predictions)]
    for work, times, on_card in works[: 1 + case.predicts]:
        seconds = (run.imports + times[0], times[0], _usual(times), _usual(times) / _usual(on_card))
        yield work, shape, library, *(f"{value:.3g}" for value in seconds), run.accuracy


def gpu(sets: Sets) -> None:
    """Time the default device beside this machine's CPU and the peers."""
    end, cases = time.monotonic() + WHOLE_LIMIT, _cases(sets)
    installed = [library for library, module in OPTIONAL.items() if find_spec(module)]

    def rows(folder: Path, pool: ThreadPoolExecutor) -> Iterator[Any]:
        shapes: dict[int, str] = {}
        on_card: dict[int, Run | str] = {}

        def run(number: int, library: str) -> Run | str:
            return _run(cases[number], library, folder / str(number), end)

        def lines(number: int, library: str, found: Run | str) -> Iterator[Any]:
            return _lines(cases[number], shapes[number], library, found, on_card[number])

        for number, case in enumerate(cases):
            data = case.data()
            (folder / str(number)).write_bytes(pickle.dumps(data._asdict()))
            shapes[number] = "{:,} × {}".format(*data.X.shape)
            on_card[number] = run(number, "jaxsvm")
            yield from lines(number, "jaxsvm", on_card[number])
        numbers = [number for number, case in enumerate(cases) if "scikit-learn" in case.peers]
        runs = pool.map(partial(run, library="scikit-learn"), numbers)
        for number, found in zip(numbers, runs, strict=True):
            yield from lines(number, "scikit-learn", found)
        for number, case in enumerate(cases):
            others = [library for library in installed if library in case.peers]
            for library in others + ["jaxsvm on the CPU"] * case.on_cpu:
                yield from lines(number, library, run(number, library))

    times = ("With imports, s", "First call, s", "Later, s", "Later, × the card's")
    header = ("Work", "Shape", "Library", *times, "Accuracy")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(cases)) as pool:
        print_table("The default device", header, rows(Path(folder), pool))
