"""The table of the command line's flags.

Each flag is listed once, with the commands that take it, the models that have a use for it, and
its help. `arguments.py` builds the parser from this table.
"""

import argparse
import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxsvm.kernel_names import COMPUTED, KERNELS, WITH_WIDTHS, kernels_with
from jaxsvm.runtime.sizes import MAX_LANDMARKS

# These are the values of --type.
CLASSIFIERS, REGRESSORS = ("svc", "nu-svc"), ("svr", "nu-svr")
TYPES = (*CLASSIFIERS, *REGRESSORS, "one-class", "rank")
# These commands fit a model. The others use a saved one.
TRAINING = ("tune", "fit", "sweep")


class NumberType(NamedTuple):
    """An argparse `type` for the numbers that meet a requirement."""

    requirement: str
    is_allowed: Callable[[Any], bool]
    convert: Callable[[str], float] = float

    def __call__(self, text: str) -> float:
        with contextlib.suppress(ValueError):
            if self.is_allowed(value := self.convert(text)):
                return value
        raise argparse.ArgumentTypeError(f"must be {self.requirement}, got {text}")


ANY_NUMBER = NumberType("a number", lambda x: not math.isnan(x))
POSITIVE = NumberType("positive", lambda x: x > 0)
OPEN_FRACTION = NumberType("above 0 and under 1", lambda x: 0 < x < 1)


def _positive_list(text: str) -> list[float]:
    """Read a list such as 0.1,1,10, and return its distinct numbers in order."""
    return sorted({POSITIVE(word) for word in text.split(",")})


class Flag:
    """A flag or a positional argument.

    `commands` take it. It is refused unless --type is among `types` and --kernel among `kernels`.
    The other keywords are those of argparse's `add_argument`.
    """

    def __init__(
        self,
        names: str,
        help: str,
        commands: Sequence[str] = TRAINING,
        types: Sequence[str] = TYPES,
        kernels: Sequence[str] = (*COMPUTED, "auto"),
        **keywords: Any,
    ) -> None:
        self.names, self.commands = names.split(), commands
        self.types, self.kernels = types, kernels
        self.keywords: dict[str, Any] = keywords | {"help": help}
        self.attribute = self.names[-1].lstrip("-").replace("-", "_")


def sections(command: str) -> dict[str, list[Flag]]:
    """Return the flags of all the commands under their headings, worded for this command."""
    return {
        "files": _file_arguments(),
        "model": _model_flags(command) + _parameter_flags(command),
        "results": _result_flags(),
        "columns to add, which make the output CSV": _prediction_flags(),
        "reading DATA": _data_flags(),
    }


def _file_arguments() -> list[Flag]:
    return [
        Flag(
            "model",
            "a file written by --out, or a LIBSVM model",
            ["predict", "evaluate", "export"],
            metavar="MODEL",
        ),
        Flag(
            "data",
            "a CSV, Parquet, Feather, xlsx, ARFF, LIBSVM, .mat or .npz file",
            [*TRAINING, "predict", "evaluate"],
            metavar="DATA",
        ),
        Flag("file", "the ONNX file to write", ["export"], metavar="FILE"),
    ]


def _model_flags(command: str) -> list[Flag]:
    """Return the flags that choose the kind of model, and how it is fitted."""
    types = {"tune": ("svc", "svr", "one-class", "rank"), "sweep": CLASSIFIERS + REGRESSORS}
    is_tune = command == "tune"
    return [
        Flag(
            "--type",
            "the kind of model; by default svc or svr, as the labels suggest",
            choices=types.get(command, TYPES),
            type=str.lower,
        ),
        Flag(
            "--kernel",
            "by default auto to tune classes or a regression, linear to rank, and otherwise rbf",
            choices=(*COMPUTED, "auto") if is_tune else COMPUTED,
            type=str.lower,
        ),
        Flag(
            "--per-feature",
            "tune a width for each feature",
            ["tune"],
            types=["svc", "svr"],
            kernels=[*WITH_WIDTHS, "auto"],
            action="store_true",
        ),
        Flag(
            "--scoring",
            "the metric to tune for, such as roc_auc; by default f1 if a class is rare",
            ["tune"],
            types=["svc", "svr"],
            metavar="METRIC",
            type=str.lower,
        ),
        Flag(
            "--landmarks",
            "approximate the kernel on N rows, for a very large table",
            ["tune", "fit"],
            types=["svc", "svr", "rank"],
            kernels=[*kernels_with("gamma"), "tanimoto", "auto"],
            metavar="N",
            type=NumberType(f"from 1 to {MAX_LANDMARKS}", lambda n: 1 <= n <= MAX_LANDMARKS, int),
        ),
        Flag(
            "--quantile",
            "predict this quantile of the target, such as 0.9",
            types=["svr"],
            metavar="Q",
            type=OPEN_FRACTION,
        ),
        Flag("--probability", "calibrate probabilities", types=CLASSIFIERS, action="store_true"),
        Flag("--balanced", "weight the classes equally", types=CLASSIFIERS, action="store_true"),
        Flag(
            "--solver", "auto by default", choices=("auto", "smo", "newton", "osqp"), default="auto"
        ),
        Flag("--tol", "the KKT violation to reach; 0.001 by default", type=POSITIVE, default=1e-3),
        Flag(
            "--max-time",
            f"stop the {'search' if is_tune else 'fit'} after this time",
            ["tune", "fit"],
            metavar="SECONDS",
            type=POSITIVE,
        ),
        Flag(
            "--cv",
            "the number of folds; 5 by default",
            ["tune", "sweep"],
            metavar="FOLDS",
            type=NumberType("at least 2 folds", lambda n: n >= 2, int),
            default=5,
        ),
    ]


def _parameter_flags(command: str) -> list[Flag]:
    """Return the flags of the hyperparameters. A sweep takes a list for those on its grid."""
    untuned = ["fit", "sweep"]
    values = _positive_list if command == "sweep" else POSITIVE
    note = "; a list such as 0.1,0.3,1" if command == "sweep" else ""
    return [
        Flag(
            "-C --C",
            f"the penalty on errors{note}",
            untuned,
            types=["svc", "svr", "nu-svr", "rank"],
            type=values,
        ),
        Flag(
            "--nu",
            "the bound on the share of errors, or for one class the share of rows to flag, which "
            f"is 0.05 by default{note}",
            types=["nu-svc", "nu-svr", "one-class"],
            type=values,
        ),
        Flag(
            "--gamma",
            f"the kernel's inverse width{note}",
            untuned,
            kernels=kernels_with("gamma"),
            type=values,
        ),
        Flag(
            "--sigma",
            f"the kernel's width, where gamma = 1 / (2 sigma^2){note}",
            untuned,
            kernels=[name for name, kernel in KERNELS.items() if kernel.has_sigma],
            type=values,
        ),
        Flag(
            "--epsilon",
            "half the width of a regression's tube, in which errors are free",
            untuned,
            types=["svr"],
            type=ANY_NUMBER,
        ),
        Flag(
            "--coef0",
            "the constant in a polynomial or sigmoid kernel",
            untuned,
            kernels=kernels_with("coef0"),
            type=ANY_NUMBER,
        ),
        Flag(
            "--degree",
            "the degree of a polynomial kernel; 3 by default",
            kernels=kernels_with("degree"),
            type=int,
        ),
    ]


def _result_flags() -> list[Flag]:
    """Return the flags that say how a model is tested, and what is written."""
    reporting = [*TRAINING, "evaluate"]
    return [
        Flag("--test", "test on this file, and train on all of DATA", metavar="FILE"),
        Flag(
            "--test-fraction",
            "the share of DATA that is held out to test on; 0.25 by default",
            metavar="F",
            type=NumberType("at least 0 and under 1", lambda x: 0 <= x < 1),
        ),
        Flag(
            "--seed",
            "the seed for choosing the test rows and the folds",
            type=NumberType(f"from 0 to {2**32 - 1}", lambda n: 0 <= n < 2**32, int),
            default=0,
        ),
        Flag("--out", "save the model, with its preprocessing", metavar="MODEL"),
        Flag(
            "--refit",
            "whether the saved model also learns from the test rows; by default it does, unless "
            "they are from --test",
            action=argparse.BooleanOptionalAction,
        ),
        Flag("--no-leak-check", "do not try splits by group and by time", action="store_true"),
        Flag(
            "--plot",
            "draw the result in a .png, .svg or .pdf file",
            reporting,
            types=TYPES[:-1],
            metavar="IMAGE",
        ),
        Flag("--json", "print the report as one JSON object", reporting, action="store_true"),
    ]


def _prediction_flags() -> list[Flag]:
    return [
        Flag("--probability", "each class's probability", ["predict"], action="store_true"),
        Flag("--scores", "the values of the decision function", ["predict"], action="store_true"),
        Flag(
            "--interval",
            "the ends between which this share of the targets lie, such as 0.9",
            ["predict"],
            metavar="LEVEL",
            type=OPEN_FRACTION,
        ),
        Flag(
            "--explain",
            "the K columns that move each row's score most",
            ["predict"],
            metavar="K",
            type=NumberType("a whole number, 1 or more", lambda n: n >= 1, int),
        ),
        Flag(
            "--keep",
            "these columns of DATA, such as id,name",
            ["predict"],
            metavar="COLUMNS",
            action="append",
            default=[],
        ),
    ]


def _data_flags() -> list[Flag]:
    """Return the flags for data files. A saved model already knows its columns' roles."""
    reading = [*TRAINING, "predict", "evaluate"]
    return [
        Flag("--label", "the target, by name or number; the last by default", metavar="COLUMN"),
        Flag("--no-label", "every column is a feature", types=["one-class"], action="store_true"),
        Flag(
            "--query",
            "a ranking's queries; by default the column named qid or query",
            types=["rank"],
            metavar="COLUMN",
        ),
        Flag(
            "--group",
            "test and validate on whole groups, such as patients",
            types=TYPES[:-1],
            metavar="COLUMN",
        ),
        Flag("--time", "test and validate on later rows", types=TYPES[:-1], metavar="COLUMN"),
        Flag("--drop", "leave a column out", metavar="COLUMN", action="append", default=[]),
        Flag(
            "--text", "read a column as categories", metavar="COLUMN", action="append", default=[]
        ),
        Flag("--exact-text", "keep Yes, yes and yes. apart", action="store_true"),
        Flag("--no-scale", "do not standardise the features", action="store_true"),
        Flag("--encoding", "utf-8 by default", reading, metavar="NAME", default="utf-8"),
        Flag(
            "--header",
            "whether the first row names the columns",
            reading,
            action=argparse.BooleanOptionalAction,
        ),
        Flag("--separator", "one character, or the word tab or space", reading, metavar="CHAR"),
        Flag(
            "--day-first",
            "whether 03/04/2021 is the third of April",
            reading,
            action=argparse.BooleanOptionalAction,
        ),
        Flag("--decimal", "the decimal mark, a point or a comma", reading, metavar="MARK"),
        Flag(
            "--skip-lines",
            "leave out line N of DATA",
            reading,
            metavar="N",
            type=int,
            action="append",
            default=[],
        ),
    ]
