"""Large fits and the 550-fit sweep on the default device, beside scikit-learn on the same machine.

The peer takes minutes on one core, so its runs go side by side on half of the cores. Ours go one at
a time, each as a script of its own, so that its first run includes imports and compilation.
"""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

from experiments.benchmarks.grid import task
from experiments.benchmarks.measure import print_table
from experiments.benchmarks.scripts import GRID, PEER, Repeated, repeated_script
from experiments.benchmarks.sets import Sets, Split, clouds

OURS = "import jax; from jaxsvm import SVC, SweepCV"
CUML = "from cuml.svm import SVC"
FIT, PEER_SWEEP = "SVC(cache_size=1000{})", f"GridSearchCV(SVC(), {GRID}, n_jobs=2)"
SWEEP = "SweepCV(SVC(cache_size=1000{}), GRID)"
REPEATS = 3


def gpu(sets: Sets) -> None:
    cases: dict[str, Split] = {
        "fit, cod_rna": sets.split("cod_rna", 50_000),
        **{f"fit, {n:,} rows": clouds(min(n, sets.max_rows or n), 5000) for n in (50_000, 100_000)},
        **{f"sweep, {name}": task(sets, name, 0) for name in ("magic", "electricity")},
    }

    def ours(name: str, device: str) -> Repeated:
        estimator = (FIT if name.startswith("fit") else SWEEP).format(f", device={device}")
        return repeated_script(f"{OURS}; GRID = {GRID}", estimator, cases[name], REPEATS)

    def row(name: str, peer: Any) -> list[Any]:
        own, on_cpu, rival = ours(name, "jax.devices()[0]"), ours(name, "'cpu'"), math.nan
        if name.startswith("fit") and find_spec("cuml"):
            rival = repeated_script(CUML, FIT.format(""), cases[name], REPEATS).later
        peer = peer.result()
        return [
            name,
            "{:,} × {}".format(*cases[name].X.shape),
            *(peer.first, rival, on_cpu.later, f"{own.later:.3f}", f"{peer.first / own.later:.0f}"),
            *(f"{run.script:.1f}" for run in (peer, on_cpu, own)),
            f"{peer.accuracy:.2f} / {own.accuracy:.2f}",
        ]

    def rows() -> Iterator[list[Any]]:
        with ThreadPoolExecutor(max((os.cpu_count() or 1) // 2 - 2, 1)) as pool:
            peers = {
                name: pool.submit(
                    repeated_script, PEER, FIT.format("") if "fit" in name else PEER_SWEEP, data, 0
                )
                for name, data in cases.items()
            }
            yield from (row(name, peer) for name, peer in peers.items())

    times = ("scikit-learn, s", "cuML, s", "jaxsvm on the CPU, s", "jaxsvm, s", "× scikit-learn")
    scripts = ("Its script, s", "Ours on the CPU, s", "Ours, s")
    print_table("The default device", ("Work", "Shape", *times, *scripts, "Accuracies"), rows())
