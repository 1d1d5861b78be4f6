"""The parser of the command line, and its refusals of flags that do not go together."""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

from jaxsvm import __version__
from jaxsvm.cli.flags import TRAINING, Flag, sections
from jaxsvm.kernel_names import WITH_WIDTHS

# Each command has its summary, followed by examples of its arguments.
COMMANDS = {
    "tune": (
        "find C and the kernel's parameters by gradient descent",
        "data/bcw.csv --out bcw.jaxsvm",
        "visits.csv --group patient --scoring roc_auc",
        "houses.csv --label price --time sold_on --plot search.png",
        "sensors.csv --type one-class --no-label",
        "results.svm --type rank",
        "millions.csv --landmarks 2000",
    ),
    "fit": (
        "fit with given parameters",
        "train.svm --test test.svm -C 2 --gamma 0.5",
        "iris.csv --probability --out iris.jaxsvm",
    ),
    "sweep": (
        "cross-validate a grid of parameters",
        "data/bcw.csv --plot grid.png",
        "train.svm -C 0.1,1,10 --gamma 0.01,0.1 --json",
    ),
    "predict": (
        "print a saved model's prediction for each row",
        "iris.jaxsvm new.csv",
        "iris.jaxsvm new.csv --keep id --scores --probability",
        "houses.jaxsvm new.csv --interval 0.9 --explain 3",
    ),
    "evaluate": (
        "test a saved model on new labelled rows, and name the columns that have moved",
        "iris.jaxsvm labelled.csv",
        "houses.jaxsvm this-year.csv --json",
    ),
    "export": ("write a saved model, with its preprocessing, as ONNX", "iris.jaxsvm iris.onnx"),
}
# No command takes both flags of one of these pairs.
EXCLUSIVE = (
    ("--gamma", "--sigma"),
    ("--label", "--no-label"),
    ("--landmarks", "--probability"),
    ("--landmarks", "--quantile"),
    ("--quantile", "--scoring"),
    ("--group", "--time"),
    ("--test", "--test-fraction"),
)


def parse(arguments: list[str] | None) -> Namespace:
    """Return a command's options, or exit with a usage error.

    The options have an attribute for every flag, at its default if this command does not take it.
    """
    first_examples = [f"{name} {texts[1]}" for name, texts in COMMANDS.items()]
    description = "Fast, exact and differentiable support vector machines."
    parser = ArgumentParser("jaxsvm", **_help_page(description, first_examples))
    parser.add_argument(
        "--version", action=_ShowVersion, nargs=0, help="show the version, backend and device"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    flags = {}
    for name, (summary, *examples) in COMMANDS.items():
        page = _help_page(summary, [f"{name} {example}" for example in examples])
        flags[name] = _add_flags(commands.add_parser(name, help=summary, **page), name)
    options = parser.parse_args(arguments)
    if options.command in TRAINING:
        _imply_defaults(options)
        _refuse_unused(commands.choices[options.command], options, flags[options.command])
        _refuse_conflicts(commands.choices[options.command], options)
    return options


def _help_page(description: str, examples: Iterable[str]) -> dict[str, Any]:
    """Return the keywords of a parser whose help ends with these examples."""
    return {
        "description": description,
        "epilog": "\n  jaxsvm ".join(["examples:", *examples]),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }


def _add_flags(parser: ArgumentParser, command: str) -> list[Flag]:
    """Add the flags that a command takes to its parser, and return them."""
    parser.register("action", None, _StoreOnce)
    taken = []
    for heading, flags in sections(command).items():
        group = parser.add_argument_group(heading)
        for flag in flags:
            if command in flag.commands:
                group.add_argument(*flag.names, **flag.keywords)
                taken.append(flag)
            else:
                parser.set_defaults(**{flag.attribute: flag.keywords.get("default")})
    return taken


class _StoreOnce(argparse.Action):
    """Store a flag's value, and refuse a second one, where argparse would drop the first."""

    is_given = False

    def __call__(self, parser: ArgumentParser, options: Namespace, value: Any, *_: object) -> None:
        if self.is_given:
            raise argparse.ArgumentError(self, "is given twice, but takes one value")
        self.is_given = True
        setattr(options, self.dest, value)


class _ShowVersion(argparse.Action):
    """Print the versions, the device and whether the native solvers are built, and exit."""

    def __call__(self, parser: ArgumentParser, *_: object) -> None:
        import jax

        from jaxsvm import native

        device, missing = jax.devices()[0], native.load()
        solvers = "native solvers" if missing is None else f"no native solvers ({missing})"
        where = f"backend {device.platform}, device {device.device_kind}"
        print(f"jaxsvm {__version__}; JAX {jax.__version__}, {where}; {solvers}")
        parser.exit()


def _imply_defaults(options: Namespace) -> None:
    """Fill in what the other flags imply. If the type is still None, the labels will decide it."""
    if options.probability or options.balanced:
        options.type = options.type or "svc"
    elif options.quantile or options.epsilon is not None:
        options.type = options.type or "svr"
    usual = "auto" if options.command == "tune" else "rbf"
    by_type = {"rank": "linear", "one-class": "rbf"}
    options.kernel = options.kernel or by_type.get(options.type, usual)
    # This kernel counts shared bits, which standardised columns no longer have.
    options.no_scale |= options.kernel == "tanimoto"


def _refuse_unused(parser: ArgumentParser, options: Namespace, flags: list[Flag]) -> None:
    """Refuse a flag that the type, the kernel or another flag leaves without a use."""
    given = set()
    for flag in flags:
        name, value = flag.names[-1], getattr(options, flag.attribute)
        if value is None or value is False:
            continue
        given.add(name)
        if (options.type or "svc") not in flag.types:
            parser.error(f"{name} needs --type {' or '.join(flag.types)}")
        if options.kernel not in flag.kernels:
            parser.error(f"{name} needs --kernel {' or '.join(flag.kernels)}")
    for first, second in EXCLUSIVE:
        if first in given and second in given:
            parser.error(f"give {first} or {second}, not both")


def _refuse_conflicts(parser: ArgumentParser, options: Namespace) -> None:
    """Refuse the values that other flags rule out."""
    is_landmark_fit = options.command == "fit" and options.landmarks
    is_one_class_search = options.command == "tune" and options.type == "one-class"
    if options.landmarks and options.scoring == "neg_log_loss":
        parser.error("--landmarks gives no probabilities, which neg_log_loss needs")
    if is_landmark_fit and options.plot:
        parser.error("fit --plot draws support vectors, and --landmarks has none")
    if options.solver != "auto" and (options.type == "rank" or is_landmark_fit):
        parser.error("--solver is for exact kernel fits; ranking and landmarks have one solver")
    if options.type == "rank" and options.kernel == "auto":
        parser.error("--kernel auto needs --type svc or svr")
    if is_one_class_search and options.kernel not in WITH_WIDTHS:
        parser.error(f"tune --type one-class needs --kernel {' or '.join(WITH_WIDTHS)}")
    if options.refit and not options.out:
        parser.error("--refit needs --out")
