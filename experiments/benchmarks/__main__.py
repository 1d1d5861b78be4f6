"""python -m experiments.benchmarks [NAME ...] [--data FOLDER]"""

import argparse
import os
from importlib.metadata import version
from pathlib import Path

import jax

from experiments.benchmarks import (
    accuracy,
    auto,
    boosting,
    classes,
    compilation,
    defaults,
    families,
    fastest,
    fits,
    gpu,
    gradients,
    primal,
    programs,
    scale,
    scoreboard,
    scripts,
    shortcuts,
    tables,
    tuning,
)
from experiments.benchmarks.sets import Sets

BENCHMARKS = {
    "scoreboard": scoreboard.scoreboard,
    "loops": scoreboard.loops,
    "busy-cores": scoreboard.busy_cores,
    "one-fit": fastest.one_fit,
    "first-fit": compilation.first_fit,
    "programs": compilation.programs,
    "shortcuts": shortcuts.shortcuts,
    "linear": fastest.linear,
    "liblinear": primal.liblinear,
    "text-tuning": primal.text_tuning,
    "landmarks": primal.landmarks,
    "ranking": primal.ranking,
    "families": families.families,
    "kernel-values": families.kernel_values,
    "own-kernels": families.own_kernels,
    "gradient-cost": scale.gradient_cost,
    "free-vectors": gradients.many_free_vectors,
    "growth": scale.growth,
    "jit": programs.jit_of_grad,
    "few-shot": programs.few_shot,
    "command": scripts.command,
    "formulations": fits.formulations,
    "multiclass": classes.multiclass,
    "leave-one-out": classes.leave_one_out,
    "ctrl-c": classes.ctrl_c,
    "hard-corners": fits.hard_corners,
    "svmguide": accuracy.svmguide,
    "agreement": accuracy.agreement,
    "probabilities": accuracy.probabilities,
    "gradients": accuracy.gradients,
    "default-gradients": gradients.default_gradients,
    "many-rows": tuning.many_rows,
    "tuning": tuning.descent,
    "auto": auto.auto,
    "catboost": boosting.catboost,
    "scoring": auto.scoring,
    "regression": auto.regression,
    "tables": tables.tables,
    "encoding": tables.encoding,
    "leaks": defaults.leaks,
    "rare-classes": defaults.rare_classes,
    "one-class": defaults.one_class,
    "xrfm": auto.xrfm,
    "per-feature": tuning.per_feature,
    "sweep": tuning.sweep,
    "other-tuning": tuning.other_tasks,
}
ON_REQUEST = {"gpu": gpu.gpu}


def main(arguments: list[str] | None = None) -> None:
    listed = (f"  {name:19}{run.__doc__}" for name, run in (BENCHMARKS | ON_REQUEST).items())
    parser = argparse.ArgumentParser(
        prog="python -m experiments.benchmarks",
        epilog="\n".join(["benchmarks:", *listed]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all of them but gpu")
    parser.add_argument("--data", type=Path, help="a folder of NAME.npz; generated data without it")
    parser.add_argument("--max-rows", type=int, help="cut every set short, for a trial run")
    parser.add_argument("--guide", type=Path, help="a folder with svmguide1, 3 and their .t files")
    parser.add_argument(
        "--tables", type=Path, help="a folder of modeldata's tables, as NAME.csv.gz"
    )
    parser.add_argument("--suite", type=Path, help="a folder of tables with an index.csv")
    parser.add_argument("--sentences", type=Path, help="a folder of the sentiment sentences")
    parser.add_argument("--seeds", type=int, default=3, help="splits of each tuning task")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each slow peer")
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep the peer's grid results"
    )
    parser.add_argument("--figures", type=Path, help="a folder for plots")
    options = parser.parse_args(arguments)
    # The scripts that are timed must find room on a GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if unknown := set(options.names) - {*BENCHMARKS, *ON_REQUEST}:
        parser.error(f"there is no benchmark called {min(unknown)}")
    print(
        f"{'Real' if options.data else 'Generated'} data; {jax.devices()[0].device_kind}, "
        f"{os.cpu_count()} cores; JAX {jax.__version__}, scikit-learn {version('scikit-learn')}."
    )
    given = {name: getattr(options, name) for name in Sets._fields[1:]}
    for name in options.names or BENCHMARKS:
        (BENCHMARKS | ON_REQUEST)[name](Sets(options.data, **given))


if __name__ == "__main__":
    main()
