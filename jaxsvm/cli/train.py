"""The commands that train: `tune`, `fit` and `sweep`.

Results go to standard output, and all else to standard error.
"""

import contextlib
import dataclasses
import json
import os
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsvm import evaluation
from jaxsvm.cli.defaults import scoring_for, type_of
from jaxsvm.cli.estimators import best_of, fitted, kernel_of
from jaxsvm.cli.refit import refit
from jaxsvm.cli.rows import (
    count_overlap,
    held_out,
    joined,
    keys_of,
    read,
    read_test,
    rows_of,
    stopped,
    tell,
    time_column,
    with_checked_labels,
)
from jaxsvm.cli.screen import as_table
from jaxsvm.evaluation.monitoring import kept_of
from jaxsvm.evaluation.summary import Rows, params_of
from jaxsvm.io.atomic import replacing
from jaxsvm.io.dataset import Dataset, FileSchema
from jaxsvm.io.file_model import FileModel
from jaxsvm.io.saving import write_model
from jaxsvm.kernels import Linear
from jaxsvm.preprocessing.profile import Profile
from jaxsvm.preprocessing.remarks import Remarks, listing


def train(options: Namespace) -> None:
    """Fit and test a model, print the report, and write the files that were asked for."""
    check_outputs([options.data, options.test], options.out, options.plot)
    data = _read_training(options)
    is_test = held_out(options, data)
    training, test = data.take(~is_test), data.take(is_test) if is_test.any() else None
    schema = data.schema.fit(training.features, not options.no_scale, remarks := Remarks())
    if options.test:
        test = read_test(options, schema, data)
    options.scoring, note = scoring_for(options, training.labels)
    tell(*remarks.notes, note)

    rows = rows_of(options, schema, training)
    estimator = fitted(options, rows, keys_of(options, training))
    is_linear = isinstance(kernel_of(estimator), Linear)  # so it can follow a trend for ever
    stopped_schema = schema if is_linear else stopped(options, schema, training)
    tested = FileModel(estimator, stopped_schema, intervals=getattr(estimator, "_intervals", None))
    test_rows = rows_of(options, tested.schema, test) if test else None
    result = _report(options, tested, rows, test_rows, training, test)
    is_random = is_test.any() and not (options.group or options.time or options.type == "rank")
    if is_random and not options.no_leak_check:
        result |= _leak_check(options, tested, data)

    # A file of test rows was kept apart on purpose, so only an explicit --refit learns from it.
    if test and options.test and options.refit:
        data = joined(options, data, test)
        is_test = np.arange(data.features.shape[0]) >= len(is_test)
    model, X = dataclasses.replace(tested, estimator=best_of(estimator)), rows[0]
    if options.out and options.refit is not False:
        if is_test.any() and (final := _refit(options, tested, data, is_test)):
            model, X = final, rows_of(options, final.schema, data)[0]
        result |= {"n_refit": X.shape[0], "refit_params": params_of(model.estimator)}
    shares = evaluation.importances(model.estimator, X, model.schema.sources, options.seed)
    result["importances"] = shares

    # Files take their places last, so that a failure anywhere leaves earlier ones as they were.
    with contextlib.ExitStack() as drafts:
        if options.out:
            time = {"time": time_column(options, data)}  # by its name
            kept: dict[str, Any] = {"tested": kept_of(result | time), "profile": Profile.of(X)}
            model = dataclasses.replace(model, importances=shares, **kept)
            write_model(model, drafts.enter_context(replacing(options.out)))
        if options.plot:
            from jaxsvm.cli.figures import draw

            image = drafts.enter_context(replacing(options.plot))
            draw(options, estimator, rows, test_rows, schema.feature_names, image)
        print(json.dumps(result, allow_nan=False) if options.json else as_table(result), flush=True)
    if result.get("beats_baseline") is False:
        tell(_no_better(options))


def _read_training(options: Namespace) -> Dataset:
    """Read DATA, and settle `options.type` by its labels."""
    names = ("drop", "text", "exact_text", "skip_lines", "day_first", "group")
    choices = {name: getattr(options, name) for name in names}
    is_rank, label = options.type == "rank", False if options.no_label else options.label
    data = read(options.data, options, label=label, query=options.query or is_rank, **choices)
    if data.queries is not None and not is_rank and not options.group:
        warnings.warn("qid is ignored. To rank within queries, give --type rank.", stacklevel=1)
    if options.type is None:
        options.type, note = type_of(options, data.labels)
        tell(note)
    if options.type == "one-class" and isinstance(data.schema, FileSchema):
        schema = data.schema.for_novelty(data.features, time_column(options, data))
        data = dataclasses.replace(data, schema=schema)
    return with_checked_labels(options, data, options.data)


def _report(
    options: Namespace,
    tested: FileModel,
    rows: Rows,
    test_rows: Rows | None,
    training: Dataset,
    test: Dataset | None,
) -> dict[str, Any]:
    result = {"type": options.type, "group": options.group, "time": options.time}
    scoring = options.scoring or ("balanced_accuracy" if options.balanced else None)
    arguments: dict[str, Any] = {"scoring": scoring}
    if test and (options.group or options.time):
        arguments["times" if options.time else "groups"] = keys_of(options, test)
        result["n_test_overlap"] = count_overlap(options, training, test)
    result |= evaluation.report(tested.estimator, rows, test_rows, **arguments)
    # A sweep's scorer has no name but its own long description.
    is_pinball = options.quantile and "scoring" in result
    return result | ({"scoring": "neg_mean_pinball_loss"} if is_pinball else {})


def _leak_check(options: Namespace, tested: FileModel, data: Dataset) -> dict[str, Any]:
    """The report's entries on leaks. Notes say what was not checked."""
    if options.type == "one-class" or not isinstance(data.features, pd.DataFrame):
        tell("The leak check skipped every column: it needs a table, and labels to predict.")
        return {}
    X, y = rows_of(options, tested.schema, data)
    # A column that is left out of the features still ties its rows together.
    dropped = None if data.kept is None else data.kept.apply(_numbers_if_any)
    columns = pd.concat([data.features, dropped], axis=1)
    check = evaluation.check_leaks(tested.estimator, X, y, columns, options.seed)
    for reason in dict.fromkeys(check.skipped.values()):
        splits = [split for split, own in check.skipped.items() if own == reason]
        tell(f"The leak check skipped {listing(splits)}: {reason.removesuffix('.')}.")
    leak = check.leak and check.leak._asdict()
    return {"error_by_split": check.error_by_split, "leak": leak, "splits_skipped": check.skipped}


def _numbers_if_any(texts: pd.Series) -> pd.Series:
    with contextlib.suppress(ValueError):
        return pd.to_numeric(texts)
    return texts


def _refit(
    options: Namespace, tested: FileModel, data: Dataset, is_test: np.ndarray
) -> FileModel | None:
    """The model of all the rows, or None if they allow none. The tested one is then worth more."""
    try:
        return refit(options, tested, data, is_test)
    except ValueError as error:
        warnings.warn(
            f"The tested model is saved, since it cannot be refitted on all the rows: {error}",
            stacklevel=1,
        )
        return None


def _no_better(options: Namespace) -> str:
    remedy = "More rows, or columns that tell more, may help."
    if options.command != "tune":
        remedy = f"Try `jaxsvm tune`. {remedy}"
    elif options.kernel == "linear":
        remedy = f"Try `--kernel rbf`. {remedy}"
    verdict = "On the test rows, the model is not clearly better than a constant prediction."
    return f"warning: {verdict} {remedy}"


def check_outputs(inputs: list[str | None], out: str | None, plot: str | None) -> None:
    """Refuse now what would otherwise fail, or do harm, after all the work."""
    taken = [Path(path).resolve() for path in inputs if path]
    for flag, path in (("--out", out), ("--plot", plot)):
        if path is None:
            continue
        target = Path(path).resolve()
        if target in taken:
            raise ValueError(f"{flag} {path} would overwrite another file of this command")
        if target.is_dir() or not os.access(target.parent, os.W_OK):
            raise ValueError(
                f"{flag} {path} cannot be written: it must be a file in a writable folder"
            )
        taken.append(target)
    if plot:
        from jaxsvm.cli.figures import image_format

        image_format(plot)
