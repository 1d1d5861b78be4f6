"""python -m experiments.course [EXPERIMENT ...] [--out FOLDER]"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from experiments.course.lab import BREAST_CANCER, Lab
from experiments.course.runner import ESTIMATOR_EXPERIMENTS, EXPERIMENTS, run, write_report


def _experiment(word: str) -> str:
    for name in EXPERIMENTS:
        if word in (name, name[4:], name[1:3], str(int(name[1:3]))):
            return name
    raise argparse.ArgumentTypeError(
        f"give a number from 1 to 12, or one of {', '.join(EXPERIMENTS)}"
    )


def main() -> None:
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
    add("--seed", type=int, default=0)
    add("--linsep", type=Path, help="your own separable points, such as linsep.mat")
    add("--nlinsep", type=Path, help="your own inseparable points")
    add("--cancer", type=Path, default=BREAST_CANCER, help="your own table, such as bcw.asc")
    add("--sentences", type=Path, help="a folder of sentence<TAB>label files, for experiment 12")
    add("--quick", action="store_true", help="fewer repeats and smaller grids")
    options = parser.parse_args()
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
        [n for n in names if (n in ESTIMATOR_EXPERIMENTS) == apart] for apart in (False, True)
    ]
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        # JAX is not safe to fork.
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            first, second = pool.map(partial(run, lab=lab, folder=options.out), batches)
        print(write_report(first | second, lab, options.out))
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
