"""The commands that train: `tune`, `fit` and `sweep`.

Results go to standard output, and all else to standard error.
"""

import contextlib
import json
import os
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from jaxsvm import evaluation
from jaxsvm.cli.defaults import scoring_for, type_of
from jaxsvm.cli.estimators import fitted, refitted
from jaxsvm.cli.rows import keys_of, read, split, tell, with_checked_labels
from jaxsvm.cli.screen import as_table
from jaxsvm.evaluation.summary import Rows
from jaxsvm.io.atomic import replacing
from jaxsvm.io.dataset import Dataset
from jaxsvm.io.file_model import FileModel
from jaxsvm.io.saving import write_model
from jaxsvm.preprocessing.remarks import Remarks
from jaxsvm.rows.matrix import Table, stacked_rows


def train(options: Namespace) -> None:
    _check_outputs(options)
    data = _read_training(options)
    parts = split(options, data)
    schema = data.schema.fit(parts["train"].features, not options.no_scale, remarks := Remarks())
    if options.test:
        parts["test"] = with_checked_labels(
            options, read(options.test, options, like=schema), options.test
        )
    tell(*remarks.notes)
    # The file's warnings are given already.
    X = {name: schema.transform(part.features, Remarks()) for name, part in parts.items()}
    rows: dict[str, Rows] = {
        name: (X[name], part.labels, *[part.queries] * (options.type == "rank"))
        for name, part in parts.items()
    }

    options.scoring, note = scoring_for(options, rows["train"][1])
    tell(note)
    keys = {name: keys_of(options, part) for name, part in parts.items()}
    estimator = fitted(options, rows["train"], keys["train"])
    svm = getattr(estimator, "best_estimator_", estimator)
    scoring = options.scoring or ("balanced_accuracy" if options.balanced else None)
    dependence: dict[str, Any] = (
        {"times" if options.time else "groups": keys.get("test")}
        if options.group or options.time
        else {}
    )
    result = {"type": options.type} | evaluation.report(
        estimator, rows["train"], rows.get("test"), scoring=scoring, **dependence
    )
    result |= {"group": options.group, "time": options.time}
    result["importances"] = evaluation.importances(svm, X["train"], schema.sources, options.seed)
    result |= _leak_check(options, estimator, parts, X)
    if options.out and options.refit is not False:
        # A file of test rows was kept apart on purpose, so only an explicit --refit learns from it.
        used = [name for name in rows if name == "train" or options.refit or not options.test]
        if len(used) > 1:
            svm = refitted(
                options, estimator, [rows[name] for name in used], [keys[name] for name in used]
            )
        result["n_refit"] = sum(X[name].shape[0] for name in used)
    # Files take their places last, so that a failure anywhere leaves earlier ones as they were.
    with contextlib.ExitStack() as drafts:
        if options.out:
            model = FileModel(svm, schema, result["importances"])
            write_model(model, drafts.enter_context(replacing(options.out)))
        if options.plot:
            from jaxsvm.cli.figures import draw

            image = drafts.enter_context(replacing(options.plot))
            draw(options, estimator, X["train"], rows["train"][1], schema.feature_names, image)
        print(json.dumps(result, allow_nan=False) if options.json else as_table(result), flush=True)
    if result.get("beats_baseline") is False:
        tell(_no_better(options))


def _read_training(options: Namespace) -> Dataset:
    """It also settles `options.type`."""
    names = ("drop", "text", "exact_text", "skip_lines", "day_first", "group")
    choices = {name: getattr(options, name) for name in names}
    is_rank, label = options.type == "rank", False if options.no_label else options.label
    data = read(options.data, options, label=label, query=options.query or is_rank, **choices)
    if data.queries is not None and not is_rank and not options.group:
        warnings.warn("qid is ignored. To rank within queries, give --type rank.", stacklevel=1)
    if options.type is None:
        options.type, note = type_of(options, data.labels)
        tell(note)
    return with_checked_labels(options, data, options.data)


def _leak_check(
    options: Namespace, estimator: BaseEstimator, parts: dict[str, Dataset], X: dict[str, Table]
) -> dict[str, Any]:
    """Only where the test rows of a table were drawn at random."""
    is_random = "test" in parts and not (options.test or options.group or options.time)
    is_table = isinstance(parts["train"].features, pd.DataFrame)
    if (
        options.no_leak_check
        or not (is_random and is_table)
        or options.type in ("one-class", "rank")
    ):
        return {}
    # In the file's order, in which a column that only rises is a time.
    order = np.argsort(np.concatenate([part.features.index for part in parts.values()]))
    columns = pd.concat([part.features for part in parts.values()]).iloc[order]
    y = np.concatenate([np.asarray(part.labels) for part in parts.values()])[order]
    errors, leak = evaluation.check_leaks(
        estimator, stacked_rows(list(X.values()))[order], y, columns, options.seed
    )
    return {"error_by_split": errors, "leak": leak and leak._asdict()}


def _no_better(options: Namespace) -> str:
    remedy = "More rows, or columns that tell more, may help."
    if options.command != "tune":
        remedy = f"Try `jaxsvm tune`. {remedy}"
    elif options.kernel == "linear":
        remedy = f"Try `--kernel rbf`. {remedy}"
    verdict = "On the test rows, the model is not clearly better than a constant prediction."
    return f"warning: {verdict} {remedy}"


def _check_outputs(options: Namespace) -> None:
    """Refuse now what would otherwise fail, or do harm, after all the work."""
    taken = [Path(path).resolve() for path in (options.data, options.test) if path]
    for flag, path in (("--out", options.out), ("--plot", options.plot)):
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
    if options.plot:
        from jaxsvm.cli.figures import image_format

        image_format(options.plot)
