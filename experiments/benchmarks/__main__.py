"""python -m experiments.benchmarks [NAME ...] [--data FOLDER]"""

import argparse
import os
from importlib.metadata import version
from pathlib import Path

import jax

from experiments.benchmarks import fits
from experiments.benchmarks.sets import Sets

BENCHMARKS = {
    "one-fit": fits.one_fit,
    "formulations": fits.formulations,
    "hard-corners": fits.hard_corners,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--data", type=Path, help="a folder of NAME.npz; generated data without it")
    parser.add_argument("--max-rows", type=int, help="cut every set short, for a trial run")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark called {min(unknown)}")
    print(
        f"{'Real' if options.data else 'Generated'} data; {jax.devices()[0].device_kind}, "
        f"{os.cpu_count()} cores; JAX {jax.__version__}, scikit-learn {version('scikit-learn')}."
    )
    for name in options.names or BENCHMARKS:
        BENCHMARKS[name](Sets(options.data, options.max_rows))


if __name__ == "__main__":
    main()
