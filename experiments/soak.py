"""python -m experiments.soak: many fits in one process, whose memory must level off. Linux only."""

import argparse
import re
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

import jaxsvm
from experiments.benchmarks.measure import print_table
from jaxsvm import kernels

PERIODS = 10
# The last periods' peaks may be this much above the earlier ones'.
SLACK = 1.15
# A service fits several times on each table that it gets.
JOBS_PER_TABLE = 20


def _kernel(generator: np.random.Generator, width: int) -> kernels.Kernel:
    scale = generator.uniform(0.5, 2) * width
    choices = [
        kernels.RBF(scale**0.5),
        kernels.RBF(np.full(width, scale**0.5)),
        kernels.Laplacian(1 / scale),
        kernels.Linear(),
        kernels.Polynomial(int(generator.integers(2, 4)), 1 / scale),
        # A new function each time, for which everything is compiled afresh.
        kernels.Custom(lambda scale, x, z: 1 / (1 + jnp.sum((x - z) ** 2) / scale), scale),
    ]
    return choices[generator.integers(len(choices))]


def jobs(seed: int) -> Iterator[float]:
    """Each is a fit or a tuning, and then a prediction, of which it yields the sum."""
    generator = np.random.default_rng(seed)
    model: Any
    while True:
        X = generator.normal(size=(generator.integers(60, 700), generator.integers(2, 30)))
        target, kernel = np.sin(2 * X[:, 0]) + X[:, 1], _kernel(generator, X.shape[1])
        classes = np.digitize(target, [0] if generator.random() < 0.5 else [-0.5, 0.5])
        for C in 10 ** generator.uniform(-1, 2, JOBS_PER_TABLE):
            kind: Any = generator.choice(5, p=[0.4, 0.25, 0.2, 0.13, 0.02])
            if kind == 0:
                model = jaxsvm.SVC(kernel=kernel, C=C).fit(X, classes)
            elif kind == 1:
                model = jaxsvm.SVR(kernel=kernel, C=C).fit(X, target)
            elif kind == 2:
                model = jaxsvm.OneClassSVM(kernel=kernel, nu=1 / (2 + C)).fit(X)
            elif kind == 3:
                model = jaxsvm.fit_svc(kernel, X, np.sign(target), C)
            else:
                model = jaxsvm.TunedSVC(kernel, max_steps=2).fit(X, classes)
            yield float(np.asarray(model.predict(X)).sum())


def _usage() -> tuple[int, float]:
    """Memory maps, and resident gigabytes."""
    resident = re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return Path("/proc/self/maps").read_bytes().count(b"\n"), int(resident) * 1024 / 1e9


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.soak")
    parser.add_argument("--jobs", type=int, default=15_000)
    parser.add_argument(
        "--maps",
        type=int,
        default=1000,
        help="release code at so many maps; the library's own 20,000 need far more jobs",
    )
    options = parser.parse_args(arguments)
    length, bound = options.jobs // PERIODS, patch("jaxsvm.runtime.process.MOST_MAPS", options.maps)
    work, peaks, started = jobs(seed=0), [], time.perf_counter()

    def rows() -> Iterator[list[Any]]:
        for period in range(1, PERIODS + 1):
            maps, memory = zip(*[(next(work), _usage())[1] for _ in range(length)], strict=True)
            peaks.append((max(maps), max(memory)))
            minutes = (time.perf_counter() - started) / 60
            yield [f"{period * length:,}", minutes, f"{min(maps):,}", f"{max(maps):,}", max(memory)]

    header = ("Jobs", "Minutes", "Fewest maps", "Most maps", "Most memory, GB")
    with warnings.catch_warnings(action="ignore"), bound:
        print_table(f"Soak, on JAX {jax.__version__}", header, rows())
    earlier, later = (half.max(axis=0) for half in np.split(np.array(peaks), 2))
    is_level = bool((later <= SLACK * earlier).all())
    print("\nBoth level off." if is_level else "\nThe second half's peaks are above the first's.")
    return 0 if is_level else 1


if __name__ == "__main__":
    sys.exit(main())
