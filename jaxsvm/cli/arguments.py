"""The commands and their flags."""

import argparse
import math
from typing import Any

from jaxsvm import __version__
from jaxsvm.kernel_names import COMPUTED, KERNELS, WITH_WIDTHS, kernels_with
from jaxsvm.runtime.sizes import MAX_LANDMARKS

TYPES = ("svc", "nu-svc", "svr", "nu-svr", "one-class", "rank")
_OF_SAVED_MODELS = ("predict", "evaluate", "export")
# The types or kernels that each flag belongs to.
_CLASSIFIERS = ("svc", "nu-svc")
_FOR_TYPES = {
    "C": ("svc", "svr", "nu-svr", "rank"),
    "nu": ("nu-svc", "nu-svr", "one-class"),
    "epsilon": ("svr",),
    "quantile": ("svr",),
    "probability": _CLASSIFIERS,
    "balanced": _CLASSIFIERS,
    "no_label": ("one-class",),
    "query": ("rank",),
    "landmarks": ("svc", "svr", "rank"),
    "scoring": ("svc", "svr"),
    "per_feature": ("svc", "svr"),
    "plot": TYPES[:5],
    "group": TYPES[:5],
    "time": TYPES[:5],
}
_FOR_KERNELS = {
    **{argument: kernels_with(argument) for argument in ("gamma", "degree", "coef0")},
    "sigma": tuple(name for name, kernel in KERNELS.items() if kernel.has_sigma),
    "landmarks": (*kernels_with("gamma"), "tanimoto", "auto"),
    "per_feature": (*WITH_WIDTHS, "auto"),
}
_EXAMPLES = {
    "tune": (
        "data/bcw.csv --out bcw.jaxsvm",
        "visits.csv --group patient --scoring roc_auc",
        "houses.csv --label price --time sold_on --plot search.png",
        "sensors.csv --type one-class --no-label",
        "results.svm --type rank",
        "millions.csv --landmarks 2000",
    ),
    "fit": (
        "train.svm --test test.svm -C 2 --gamma 0.5",
        "iris.csv --probability --out iris.jaxsvm",
    ),
    "sweep": ("data/bcw.csv --plot grid.png", "train.svm -C 0.1,1,10 --gamma 0.01,0.1 --json"),
    "predict": (
        "iris.jaxsvm new.csv",
        "iris.jaxsvm new.csv --keep id --scores --probability",
        "houses.jaxsvm new.csv --interval 0.9 --explain 3",
    ),
    "evaluate": ("iris.jaxsvm labelled.csv", "houses.jaxsvm this-year.csv --json"),
    "export": ("iris.jaxsvm iris.onnx",),
}


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return value


def _positive(text: str) -> float:
    if (value := _number(text)) <= 0:
        raise argparse.ArgumentTypeError(f"must be positive, got {text}")
    return value


def _positives(text: str) -> list[float]:
    return sorted({_positive(word) for word in text.split(",")})


def _fraction(text: str) -> float:
    if not 0 <= (value := _number(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 0 and under 1, got {text}")
    return value


def _quantile(text: str) -> float:
    if not 0 < (value := _number(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be above 0 and under 1, got {text}")
    return value


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number, 1 or more, got {text}")
    return int(text)


class _StoreOnce(argparse.Action):
    """Stores a flag's value. A second value is refused, where argparse would drop the first."""

    is_given = False

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *_: object
    ) -> None:
        if self.is_given:
            raise argparse.ArgumentError(self, "is given twice, but takes one value")
        self.is_given = True
        setattr(options, self.dest, value)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        import jax

        from jaxsvm import native

        device, missing = jax.devices()[0], native.load()
        solvers = "native solvers" if missing is None else f"no native solvers ({missing})"
        where = f"backend {device.platform}, device {device.device_kind}"
        print(f"jaxsvm {__version__}; JAX {jax.__version__}, {where}; {solvers}")
        parser.exit()


def _examples(lines: list[tuple[str, str]]) -> dict[str, Any]:
    text = "examples:" + "".join(f"\n  jaxsvm {command} {rest}" for command, rest in lines)
    return {
        "epilog": text,
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }


def _add_file_flags(parser: argparse.ArgumentParser, is_training: bool) -> None:
    add = parser.add_argument_group("data file").add_argument
    if is_training:
        add("--label", metavar="COLUMN", help="by name or number; the last by default")
        add("--no-label", action="store_true", help="every column is a feature")
        add("--query", metavar="COLUMN", help="for ranking; one named qid or query by default")
        add("--group", metavar="COLUMN", help="test and validate on whole groups, such as patients")
        add("--time", metavar="COLUMN", help="test and validate on later rows")
        add("--drop", metavar="COLUMN", action="append", default=[], help="leave a column out")
        add("--text", metavar="COLUMN", action="append", default=[], help="read as categories")
        add("--exact-text", action="store_true", help="keep Yes, yes and yes. apart")
        add("--no-scale", action="store_true", help="do not standardise the features")
    add("--encoding", default="utf-8", metavar="NAME", help="utf-8 by default")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")
    add("--separator", metavar="CHAR", help="one character, tab or space")
    add("--day-first", action=argparse.BooleanOptionalAction, help="how to read 03/04/2021")
    add("--decimal", metavar="MARK", help=". or ,")
    add(
        "--skip-lines",
        metavar="N",
        type=int,
        action="append",
        default=[],
        help="leave out line N of DATA",
    )


def _add_model_flags(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument_group("model").add_argument
    types = {"fit": TYPES, "sweep": TYPES[:4], "tune": ("svc", "svr", "one-class", "rank")}[command]
    add(
        "--type", choices=types, type=str.lower, help="svc or svr by default, as the labels suggest"
    )
    families, usual = ((*COMPUTED, "auto"), "auto") if command == "tune" else (COMPUTED, "rbf")
    add("--kernel", choices=families, type=str.lower, help=f"{usual} by default, or linear to rank")
    if command != "tune":
        kind, note = (
            (_positives, "; a list such as 0.1,1,10") if command == "sweep" else (_positive, "")
        )
        add("-C", "--C", dest="C", type=kind, help=f"the price of slack{note}")
        add("--nu", type=kind, help=f"the bound on the share of errors{note}")
        add("--gamma", type=kind, help=f"the kernel's inverse width{note}")
        add("--sigma", type=kind, help=f"the width, where gamma = 1 / (2 sigma^2){note}")
        add("--epsilon", type=_number, help="half the width of the regression tube")
        add("--coef0", type=_number, help="the kernel's offset")
    else:
        add(
            "--nu", type=_positive, help="for one class, the share of rows to flag; 0.05 by default"
        )
        add("--per-feature", action="store_true", help="tune a width for each feature")
        add(
            "--scoring",
            metavar="METRIC",
            type=str.lower,
            help="any of scikit-learn's names, such as roc_auc; f1 by default if a class is rare",
        )
    if command != "sweep":
        add("--landmarks", type=int, metavar="N", help="approximate the kernel, for very many rows")
    add("--quantile", type=_quantile, metavar="Q", help="predict this quantile, such as 0.9")
    add("--degree", type=int, help="of the polynomial; 3 by default")
    add("--probability", action="store_true", help="calibrate probabilities")
    add("--balanced", action="store_true", help="weight the classes equally")
    add("--solver", choices=("auto", "smo", "newton", "osqp"), default="auto")
    add("--tol", type=_positive, default=1e-3, help="the KKT violation to reach; 0.001 by default")
    if command != "sweep":
        add(
            "--max-time",
            type=_positive,
            metavar="SECONDS",
            help=f"a budget for the {'fit' if command == 'fit' else 'search'}",
        )
    if command != "fit":
        add("--cv", type=int, default=5, metavar="FOLDS", help="5 by default")


def _add_result_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("results")
    test = group.add_mutually_exclusive_group().add_argument
    test("--test", metavar="FILE", help="test on this file, and train on all of DATA")
    test(
        "--test-fraction",
        type=_fraction,
        default=0.25,
        metavar="F",
        help="rows held out to test on; 0.25 by default",
    )
    group.add_argument("--seed", type=int, default=0, help="for the test rows and the folds")
    group.add_argument("--out", metavar="MODEL", help="save the model with its preprocessing")
    either = argparse.BooleanOptionalAction
    group.add_argument(
        "--refit", action=either, help="refit the saved model on all of DATA; the default"
    )
    group.add_argument(
        "--no-leak-check", action="store_true", help="do not try splits by group and time"
    )
    _add_report_flags(group)


def _add_report_flags(group: Any) -> None:
    group.add_argument("--plot", metavar="IMAGE", help="draw the result, as .png, .svg or .pdf")
    group.add_argument("--json", action="store_true", help="print one JSON object")


def _add_prediction_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--probability", action="store_true", help="print CSV with each class's probability")
    add("--scores", action="store_true", help="print CSV with the scores")
    add(
        "--interval",
        type=_quantile,
        metavar="LEVEL",
        help="print CSV with the ends between which this share of targets lie, such as 0.9",
    )
    add(
        "--explain",
        type=_count,
        metavar="K",
        help="print CSV with the K columns that move each row's score most",
    )
    add(
        "--keep",
        metavar="COLUMNS",
        action="append",
        default=[],
        help="copy these columns, such as id,name, into the output",
    )


def parse(arguments: list[str] | None) -> argparse.Namespace:
    firsts = [(command, examples[0]) for command, examples in _EXAMPLES.items()]
    description = "Fast, exact and differentiable support vector machines."
    parser = argparse.ArgumentParser("jaxsvm", description=description, **_examples(firsts))
    parser.add_argument(
        "--version", action=_Version, nargs=0, help="show the version, backend and device"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    summaries = {
        "tune": "find C and the kernel's parameters by gradient descent",
        "fit": "fit with given parameters",
        "sweep": "cross-validate a grid of parameters",
        "predict": "print a saved model's prediction for each row",
        "evaluate": "test a saved model on new labelled rows, and name the columns that have moved",
        "export": "write a saved model, with its preprocessing, as ONNX",
    }
    for name, summary in summaries.items():
        examples = _examples([(name, example) for example in _EXAMPLES[name]])
        command = commands.add_parser(name, help=summary, description=summary, **examples)
        command.register("action", None, _StoreOnce)
        if name in _OF_SAVED_MODELS:
            command.add_argument(
                "model", metavar="MODEL", help="a file written by --out, or a LIBSVM model"
            )
        if name == "export":
            command.add_argument("file", metavar="FILE", help="the ONNX file to write")
            continue
        if name == "predict":
            _add_prediction_flags(command)
        if name == "evaluate":
            _add_report_flags(command)
        command.add_argument(
            "data", metavar="DATA", help="CSV, Parquet, Feather, xlsx, ARFF, LIBSVM, .mat or .npz"
        )
        if name not in _OF_SAVED_MODELS:
            _add_model_flags(command, name)
            _add_result_flags(command)
        _add_file_flags(command, is_training=name not in _OF_SAVED_MODELS)
    options = parser.parse_args(arguments)
    if options.command not in _OF_SAVED_MODELS:
        options.landmarks = getattr(options, "landmarks", None)
        options.type = options.type or _type_of_flags(options)
        is_open = options.command == "tune" and options.type != "one-class"
        usual = "linear" if options.type == "rank" else "auto" if is_open else "rbf"
        options.kernel = options.kernel or usual
        # This kernel counts shared bits, which standardised columns no longer have.
        options.no_scale |= options.kernel == "tanimoto"
        _refuse_unused(commands.choices[options.command], options)
    return options


def _type_of_flags(options: argparse.Namespace) -> str | None:
    """The type of model that the other flags imply, or None if the labels are to decide."""
    if options.probability or options.balanced:
        return "svc"
    return "svr" if options.quantile or getattr(options, "epsilon", None) is not None else None


def _refuse_for_primal(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    has_landmarks, is_fit = options.landmarks is not None, options.command == "fit"
    if has_landmarks and not 1 <= options.landmarks <= MAX_LANDMARKS:
        parser.error(f"--landmarks must be from 1 to {MAX_LANDMARKS}")
    if has_landmarks and getattr(options, "scoring", None) == "neg_log_loss":
        parser.error("--landmarks gives no probabilities, which neg_log_loss needs")
    if has_landmarks and is_fit and options.plot:
        parser.error("fit --plot draws support vectors, and --landmarks has none")
    if options.solver != "auto" and (options.type == "rank" or (has_landmarks and is_fit)):
        parser.error("--solver is for exact kernel fits; ranking and landmarks have one solver")
    if options.type == "rank" and options.kernel == "auto":
        parser.error("--kernel auto needs --type svc or svr")


def _refuse_unused(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    given = {
        name for name, value in vars(options).items() if value is not None and value is not False
    }
    for choice, owners_of in (("type", _FOR_TYPES), ("kernel", _FOR_KERNELS)):
        for name, owners in owners_of.items():
            if name in given and (getattr(options, choice) or "svc") not in owners:
                parser.error(f"--{name.replace('_', '-')} needs --{choice} {' or '.join(owners)}")
    _refuse_for_primal(parser, options)
    for pair in (
        {"gamma", "sigma"},
        {"label", "no_label"},
        {"landmarks", "probability"},
        {"landmarks", "quantile"},
        {"quantile", "scoring"},
        {"group", "time"},
    ):
        if pair <= given:
            parser.error("give --{} or --{}, not both".format(*sorted(pair)).replace("_", "-"))
    if (
        options.command == "tune"
        and options.type == "one-class"
        and options.kernel not in WITH_WIDTHS
    ):
        parser.error(f"tune --type one-class needs --kernel {' or '.join(WITH_WIDTHS)}")
    if options.refit and not options.out:
        parser.error("--refit needs --out")
    if getattr(options, "cv", 2) < 2:
        parser.error("--cv must be at least 2 folds")
    if not 0 <= options.seed < 2**32:
        parser.error("--seed must be from 0 to 4294967295")
