"""The commands that train a model: `tune`, `fit` and `sweep`."""

import dataclasses
import warnings
from argparse import Namespace
from typing import Any

import numpy as np

from jaxsvm import evaluation
from jaxsvm.cli.defaults import scoring_for
from jaxsvm.cli.estimators import fit_estimator
from jaxsvm.cli.figures import panels_for
from jaxsvm.cli.output import check_outputs, tell, write_results
from jaxsvm.cli.refit import joined, refit
from jaxsvm.cli.rows import read_test, read_training, rows_of, time_column, with_ceilings
from jaxsvm.cli.splits import count_overlap, held_out, keys_of, leak_entries
from jaxsvm.evaluation.chain import best_of, kernel_of
from jaxsvm.evaluation.description import params_of
from jaxsvm.evaluation.monitoring import KEPT_ENTRIES
from jaxsvm.evaluation.summary import Rows
from jaxsvm.io.dataset import Dataset
from jaxsvm.io.file_model import FileModel
from jaxsvm.preprocessing.profile import Profile
from jaxsvm.preprocessing.remarks import Remarks


def train(options: Namespace) -> None:
    """Fit and test a model, print its report, and write the files that the flags ask for."""
    check_outputs(options)
    data = read_training(options)
    is_test = held_out(options, data)
    training = data.take(~is_test)
    test = data.take(is_test) if is_test.any() else None
    schema = data.schema.fit(training.features, not options.no_scale, remarks := Remarks())
    if options.test:
        test = read_test(options, schema, data)
    rows = rows_of(options, schema, training)
    options.scoring, note = scoring_for(options, rows[1])
    tell(*remarks.notes, note)

    estimator = fit_estimator(options, rows, keys_of(options, training))
    # A linear model can follow a trend for ever, so only the others need their dates capped.
    if not kernel_of(estimator).is_linear:
        schema = with_ceilings(options, schema, training)
    tested = FileModel(estimator, schema, intervals=getattr(estimator, "_intervals", None))
    test_rows = rows_of(options, schema, test) if test else None
    report = _report(options, estimator, (training, test), (rows, test_rows))
    is_random_split = not (options.group or options.time or options.type == "rank")
    if is_test.any() and is_random_split and not options.no_leak_check:
        report |= leak_entries(options, tested, data)

    # A file of test rows was kept apart on purpose, so only an explicit --refit learns from it.
    if test and options.test and options.refit:
        data = joined(options, data, test)
        is_test = np.arange(data.features.shape[0]) >= len(is_test)
    model = _final_model(options, tested, rows[0], data, is_test, report)
    panels = panels_for(options, estimator, rows, test_rows, schema.feature_names)
    write_results(options, report, panels, model)
    if report.get("beats_baseline") is False:
        _warn_of_no_gain(options)


def _report(
    options: Namespace,
    estimator: Any,
    datasets: tuple[Dataset, Dataset | None],
    rows: tuple[Rows, Rows | None],
) -> dict[str, Any]:
    """Return the tested model's report, from the training and test rows as read and as encoded."""
    training, test = datasets
    report = {"type": options.type, "group": options.group, "time": options.time}
    default_scoring = "balanced_accuracy" if options.balanced else None
    arguments: dict[str, Any] = {"scoring": options.scoring or default_scoring}
    if test and (options.group or options.time):
        arguments["times" if options.time else "groups"] = keys_of(options, test)
        report["n_test_overlap"] = count_overlap(options, training, test)
    report |= evaluation.report(estimator, *rows, **arguments)
    if options.quantile and "scoring" in report:
        # A sweep's scorer has no name but its own long description.
        report["scoring"] = "neg_mean_pinball_loss"
    return report


def _final_model(
    options: Namespace,
    tested: FileModel,
    X: Any,
    data: Dataset,
    is_test: np.ndarray,
    report: dict[str, Any],
) -> FileModel:
    """Return the model to save, and add the entries on it to `report`.

    It is refitted on all of `data` if the flags and the rows allow that. Otherwise it is the
    `tested` model, whose training rows are X.
    """
    model = dataclasses.replace(tested, estimator=best_of(tested.estimator))
    if options.out and options.refit is not False:
        try:
            if is_test.any():
                model = refit(options, tested, data, is_test)
                X = rows_of(options, model.schema, data)[0]
        except ValueError as error:
            warnings.warn(
                f"The tested model is saved, since it cannot be refitted on all the rows: {error}",
                stacklevel=1,
            )
        report |= {"n_refit": X.shape[0], "refit_params": params_of(model.estimator)}
    shares = evaluation.importances(model.estimator, X, model.schema.sources, options.seed)
    report["importances"] = shares
    if not options.out:
        return model
    kept = {name: report.get(name) for name in KEPT_ENTRIES} | {"time": time_column(options, data)}
    return dataclasses.replace(model, importances=shares, tested=kept, profile=Profile.of(X))


def _warn_of_no_gain(options: Namespace) -> None:
    remedy = "More rows, or columns that tell more, may help."
    if options.command != "tune":
        remedy = f"Try `jaxsvm tune`. {remedy}"
    elif options.kernel == "linear":
        remedy = f"Try `--kernel rbf`. {remedy}"
    tell(
        "warning: On the test rows, the model is not clearly better than a constant prediction. "
        + remedy
    )
