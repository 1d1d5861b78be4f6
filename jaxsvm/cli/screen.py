"""A command's report as text that fits one screen.

The report is the object that --json prints. Each part of it becomes some entries, each of which
has a title and a text of one or more lines. An entry with no text is left out.
"""

import math
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

Report = dict[str, Any]
Entries = Iterator[tuple[str, str]]

# These keep a usual report within a terminal of 80 × 24. --json has everything whole.
MOST_CLASSES_SHOWN, COLUMNS_SHOWN, LONGEST_NAME = 12, 5, 40
_METRIC_TITLES = {
    "roc_auc": "AUC",
    "average_precision": "average precision",
    "f1": "F1",
    "f1_macro": "macro F1",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
    "brier_score": "Brier score",
    "root_mean_squared_error": "RMSE",
    "mean_absolute_error": "MAE",
    "r2": "R²",
    "share_below": "share under the prediction",
    "pairwise_accuracy": "pairwise accuracy",
    "ndcg": "NDCG",
    "ndcg_at_10": "NDCG@10",
}
# These say what an error is a share of, for the types where it is not simply the rows.
_ERROR_UNITS = {
    "one-class": " are outliers",
    "svr": " of the variance",
    "nu-svr": " of the variance",
    "rank": " of the pairs",
}


def as_table(report: Report) -> str:
    """Return the report with titles on the left, and under them any confusion matrix."""
    lines = []
    for part in (_leak, _parameters, _search, _size, _errors, _metrics, _moved_columns):
        for title, text in part(report):
            for line in text.splitlines():
                lines += textwrap.wrap(
                    f"{title:<17}{line}", 80, subsequent_indent=" " * 17, break_on_hyphens=False
                )
                title = ""
    if 0 < len(report.get("classes", ())) <= MOST_CLASSES_SHOWN:
        lines += ["", *_confusion_matrix(report)]
    return "\n".join(lines)


def printable(label: Any) -> str:
    """Return the text on one line, and with nothing that a terminal would take as a command."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))


def _short(name: Any, length: int = LONGEST_NAME) -> str:
    return printable(name)[:length]


def _shown(value: Any) -> str:
    """Return a number to four digits, or the range of a list that has one for each feature."""
    if isinstance(value, list):
        return f"{min(value):.4g} to {max(value):.4g}, by feature"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return "-" if value is None else str(value)


def _three_to_a_line(items: list[str]) -> str:
    return "\n".join(", ".join(items[k : k + 3]) for k in range(0, len(items), 3))


def _leak(report: Report) -> Entries:
    if not (leak := report.get("leak")):
        return
    name, unit = printable(leak["column"]), _ERROR_UNITS.get(report["type"], "")
    if leak["kind"] == "group":
        easy, hard = f"more rows of a {name} that it has seen", f"a new {name}"
    else:
        easy, hard = f"more rows from the same span of {name}", f"a later {name}"
    yield (
        "LIKELY LEAK",
        f"The error is {leak['random_error']:.1%}{unit} for {easy}, but {leak['error']:.1%} for "
        f"{hard}. The figures below answer the first question.\n"
        f"For the second, give --{leak['kind']} {shlex.quote(name)}",
    )


def _parameters(report: Report) -> Entries:
    """Yield the parameters. The weights in a sum of kernels share the line under their names."""
    params = {name: _shown(value) for name, value in report["params"].items()}
    weights = [params.pop(name) for name in report["params"] if name.endswith("_weight")]
    yield "kernel", params.pop("kernel")
    yield "their weights", ", ".join(weights)
    yield from params.items()


def _search(report: Report) -> Entries:
    """Yield what a search tried, and the threshold that decides between two classes."""
    yield "points tried", str(report.get("points_tried", ""))
    losses = {}
    for candidate in report.get("candidates", ()):
        if candidate["loss"] is not None:
            name = candidate["kernel"] + (" by feature" if candidate["per_feature"] else "")
            losses[name] = f"{candidate['loss']:.3g}" + (" (chosen)" if candidate["chosen"] else "")
    yield "their losses", _three_to_a_line([f"{name} {loss}" for name, loss in losses.items()])
    if "scoring" in report:
        yield "cross-validated", f"{report['scoring']} {_shown(report['validation_score'])}"
    cut = report.get("probability_threshold")
    if cut and not math.isclose(cut["above"], 0.5):
        name = _short(cut["class"])
        yield "threshold", f"predicts {name} above a probability of {cut['above']:.3g}"
    elif report.get("threshold"):
        yield "threshold", f"{_shown(report['threshold'])}, which is taken off the scores"


def _size(report: Report) -> Entries:
    """Yield the rows that the model keeps and has learnt from, and the columns that it uses."""
    of_training = f" of {report['n_train']}" if report["n_train"] else ""
    for title, key in (("support vectors", "n_support"), ("landmarks", "n_landmarks")):
        if report.get(key) is not None:
            yield title, f"{report[key]}{of_training}"
    if "n_refit" in report:
        yield "saved model", _saved_model(report)
    leading = list((report.get("importances") or {}).items())[:COLUMNS_SHOWN]
    yield "relies most on", "\n".join(f"{s:3.0%} {_short(name)}" for name, s in leading if s)


def _saved_model(report: Report) -> str:
    if report["n_test"] and report["n_refit"] == report["n_train"]:
        return f"the tested one, of {report['n_train']} rows"
    changes = ", ".join(
        f"{name} {_shown(value)}"
        for name, value in report["refit_params"].items()
        if _shown(value) != _shown(report["params"].get(name))
    )
    reason = f", with {changes} to suit what is new in the test rows" if changes else ""
    return f"refitted on all {report['n_refit']} rows{reason}"


def _errors(report: Report) -> Entries:
    """Yield the errors on the training and test rows, in any earlier test, and of the baseline."""
    unit, test_rows = _ERROR_UNITS.get(report["type"], ""), "rows"
    if report.get("n_test_overlap") == 0:
        test_rows = "later rows" if report["time"] else "rows of new groups"
    yield "train error", _error(report, "train", unit)
    yield "test error", _error(report, "test", unit, test_rows)
    if "earlier" in report:
        earlier = _error(report["earlier"] or {}, "test", unit)
        yield "earlier test", earlier or "none was saved with the model"
    if report.get("is_worse") is not None:
        yield "since then", _change(report, report["earlier"])
    if report["baseline_error"] is not None:
        constant = "the commonest class" if "classes" in report else "the mean"
        how = "a random order" if report["type"] == "rank" else f"always predicting {constant}"
        yield "baseline error", f"{report['baseline_error']:.2%}, by {how}"


def _error(report: Report, part: str, unit: str, rows: str = "rows") -> str:
    """Describe the error on the "train" or "test" rows, or return "" if there is none."""
    if (error := report.get(f"{part}_error")) is None:
        return ""
    details = f"{report[f'n_{part}']} {rows}"
    if n_queries := report.get(f"n_{part}_queries"):
        details += f" in {n_queries} {'query' if n_queries == 1 else 'queries'}"
    if interval := report.get(f"{part}_error_interval"):
        details += ", 95% interval {:.1%} to {:.1%}".format(*interval)
    return f"{error:.2%}{unit} ({details})"


def _change(report: Report, earlier: Report) -> str:
    """Say whether a saved model is now worse than in its earlier test, and by what measure."""
    verdict = "CLEARLY WORSE" if report["is_worse"] else "not clearly worse"
    if earlier["test_rmse"] is not None:
        title, key = "RMSE", "test_rmse"
    elif report.get("judged_by") == earlier["judged_by"]:
        title, key = earlier["judged_by"], "test_score"
    else:
        return verdict
    return f"{verdict}: {title} {_shown(report[key])}, from {_shown(earlier[key])}"


def _metrics(report: Report) -> Entries:
    """Yield the other measures of the test rows, and the verdict against the baseline."""
    metrics, titles = report["test_metrics"] or {}, _METRIC_TITLES.items()
    values = {name: f"{title} {_shown(metrics[name])}" for name, title in titles if name in metrics}
    if "rarer_class" in report:
        values["f1"] += f" for {_short(report['rarer_class'])}"
    yield "test metrics", _three_to_a_line(list(values.values()))
    if intervals := report.get("prediction_interval"):
        yield (
            f"{intervals['level']:.0%} intervals",
            f"hold {intervals['coverage']:.1%} of the test rows, and are "
            f"{_shown(intervals['mean_width'])} wide on average",
        )
    names = {"0%": "least", "50%": "median", "100%": "most"}
    quantiles = report.get("score_quantiles", {}).items()
    yield "scores", ", ".join(f"{names.get(at, at)} {score:.3g}" for at, score in quantiles)
    if "beats_baseline" in report:
        verdict = "better" if report["beats_baseline"] else "not clearly better"
        scores = f"{_shown(report['test_score'])} against {_shown(report['baseline_score'])}"
        yield "verdict", f"{verdict} than the baseline, by {report['judged_by']}: {scores}"


def _moved_columns(report: Report) -> Entries:
    if moved := report.get("moved_columns"):
        lines = [
            f"{_short(entry['column'])}: {_short(entry['how'], 2 * LONGEST_NAME)} "
            f"(shift {entry['shift']:.2g})"
            for entry in moved
        ]
        if len(lines) > COLUMNS_SHOWN:
            lines[COLUMNS_SHOWN:] = [f"and {len(lines) - COLUMNS_SHOWN} more"]
        yield "moved columns", "\n".join(lines)
    elif "moved_columns" in report:
        unchecked = "not checked: the rows are too few, or the model is too old"
        yield "moved columns", unchecked if moved is None else "none"


def _confusion_matrix(report: Report) -> list[str]:
    """Return the lines of the matrix, with each class's precision and recall on any test rows."""
    names = [printable(label) for label in report["classes"]]
    corner = f"{'test' if report['n_test'] else 'train'} rows: true \\ predicted"
    columns = [[corner, *names]]
    for name, *counts in zip(names, *report["confusion"], strict=True):
        columns.append([name, *map(str, counts)])
    for metric in ("precision", "recall") if report["test_metrics"] else ():
        shares = report["test_metrics"][metric].values()
        columns.append([metric, *("-" if share is None else f"{share:.0%}" for share in shares)])
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.rjust, row, widths)) for row in zip(*columns, strict=True)]
