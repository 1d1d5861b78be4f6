"""Run the course: python -m experiments.course [EXPERIMENT ...] [--out FOLDER]"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from experiments.course.lab import BREAST_CANCER, Lab
from experiments.course.runner import ESTIMATOR_EXPERIMENTS, EXPERIMENTS, run, write_report


def _experiment(word: str) -> str:
    """Return the module of an experiment that is given as 4, 04, soft_margin or e04_soft_margin."""
    for name in EXPERIMENTS:
        number, title = name.removeprefix("e").split("_", 1)
        if word in (name, title, number, number.lstrip("0")):
            return name
    raise argparse.ArgumentTypeError(
        f"give a number from 1 to 12, or one of {', '.join(EXPERIMENTS)}"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m experiments.course")
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        type=_experiment,
        metavar="EXPERIMENT",
        help="by number or name; all by default",
    )
    add("--out", type=Path, default=Path("course-results"), help="the folder to write to")
    add("--seed", type=int, default=0, help="the seed of the generated data and of the splits")
    add("--linsep", type=Path, help="your own separable points, such as linsep.mat")
    add("--nlinsep", type=Path, help="your own inseparable points")
    add("--cancer", type=Path, default=BREAST_CANCER, help="your own table, such as bcw.asc")
    add("--sentences", type=Path, help="a folder of sentence<TAB>label files, for experiment 12")
    add("--quick", action="store_true", help="fewer repeats and smaller grids")
    return parser


def main() -> None:
    """Run the chosen experiments in two processes, and print the path of their report."""
    options = _parser().parse_args()
    lab = Lab(
        options.seed,
        options.linsep,
        options.nlinsep,
        options.cancer,
        options.sentences,
        options.quick,
    )
    names = sorted(set(options.names or EXPERIMENTS))
    batches = [
        [name for name in names if name not in ESTIMATOR_EXPERIMENTS],
        [name for name in names if name in ESTIMATOR_EXPERIMENTS],
    ]
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        # The processes are spawned, since JAX is not safe to fork.
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            first, second = pool.map(partial(run, lab=lab, folder=options.out), batches)
        print(write_report(first | second, lab, options.out))
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
