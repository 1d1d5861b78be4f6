"""A command's result as text that fits one screen."""

import itertools
import math
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

# A wider confusion matrix would not fit a terminal; --json has it whole.
MOST_CLASSES_SHOWN = 12
COLUMNS_SHOWN, LONGEST_NAME = 5, 40
_METRICS = {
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
_MEANINGS = {
    "one-class": " are outliers",
    "svr": " of the variance",
    "nu-svr": " of the variance",
    "rank": " of the pairs",
}


def printable(label: Any) -> str:
    """On one line, and with nothing that a terminal would take as a command."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"{min(value):.4g} to {max(value):.4g}, by feature"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return "-" if value is None else str(value)


def _listed(title: str, values: Iterator[str]) -> Iterator[tuple[str, str]]:
    return zip(itertools.chain([title], itertools.repeat("")), values, strict=False)


def _in_threes(values: list[str]) -> Iterator[str]:
    return (", ".join(values[k : k + 3]) for k in range(0, len(values), 3))


def _leak_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if not (leak := result.get("leak")):
        return
    name, unit = printable(leak["column"]), _MEANINGS.get(result["type"], "")
    if leak["kind"] == "group":
        questions = (f"for more rows of a {name} that it has seen", f"for a new {name}")
    else:
        questions = (f"for more rows from the same span of {name}", f"for a later {name}")
    yield (
        "LIKELY LEAK",
        f"The error is {leak['random_error']:.1%}{unit} {questions[0]}, but {leak['error']:.1%} "
        f"{questions[1]}. The figures below answer the first question.",
    )
    yield "", f"For the second, give --{leak['kind']} {shlex.quote(name)}"


def _saved_model(result: dict[str, Any]) -> str:
    if result["n_test"] and result["n_refit"] == result["n_train"]:
        return f"the tested one, of {result['n_train']} rows"
    changes = ", ".join(
        f"{name} {_shown(value)}"
        for name, value in result["refit_params"].items()
        if _shown(value) != _shown(result["params"].get(name))
    )
    reason = f", with {changes} to suit what is new in the test rows" if changes else ""
    return f"refitted on all {result['n_refit']} rows{reason}"


def _test_rows(result: dict[str, Any]) -> str:
    """What the test rows are shown to be."""
    if result.get("n_test_overlap") != 0:
        return "rows"
    return "later rows" if result["time"] else "rows of new groups"


def _model_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    params = {name: _shown(value) for name, value in result["params"].items()}
    weights = [params.pop(name) for name in list(params) if name.endswith("_weight")]
    for name, value in params.items():
        yield name, value
        if name == "kernel" and weights:
            yield "their weights", ", ".join(weights)
    if "points_tried" in result:
        yield "points tried", str(result["points_tried"])
    losses = {
        c["kernel"] + " by feature" * c["per_feature"]: f"{c['loss']:.3g}"
        + " (chosen)" * c["chosen"]
        for c in result.get("candidates", ())
        if c["loss"] is not None
    }
    pairs = [f"{name} {loss}" for name, loss in losses.items()]
    yield from _listed("their losses", _in_threes(pairs))
    if "scoring" in result:
        yield "cross-validated", f"{result['scoring']} {_shown(result['validation_score'])}"
    if (cut := result.get("probability_threshold")) and not math.isclose(cut["above"], 0.5):
        name = printable(cut["class"])[:LONGEST_NAME]
        yield "threshold", f"predicts {name} above a probability of {cut['above']:.3g}"
    elif result.get("threshold"):
        yield "threshold", f"{_shown(result['threshold'])}, which is taken off the scores"
    for title, key in (("support vectors", "n_support"), ("landmarks", "n_landmarks")):
        if result.get(key) is not None:
            yield title, str(result[key]) + f" of {result['n_train']}" * bool(result["n_train"])
    if "n_refit" in result:
        yield "saved model", _saved_model(result)
    leading = itertools.islice((result.get("importances") or {}).items(), COLUMNS_SHOWN)
    shares = (f"{share:3.0%} {printable(name)[:LONGEST_NAME]}" for name, share in leading if share)
    yield from _listed("relies most on", shares)


def _earlier_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A saved model's own test, to set beside the new one."""
    if "earlier" not in result:
        return
    if not (earlier := result["earlier"]) or earlier["test_error"] is None:
        yield "earlier test", "none was saved with the model"
        return
    ends, meaning = earlier["test_error_interval"], _MEANINGS.get(result["type"], "")
    doubt = ", 95% interval {:.1%} to {:.1%}".format(*ends) if ends else ""
    yield "earlier test", f"{earlier['test_error']:.2%}{meaning} ({earlier['n_test']} rows{doubt})"
    if result["is_worse"] is not None:
        verdict = "CLEARLY WORSE" if result["is_worse"] else "not clearly worse"
        if earlier["test_rmse"] is not None:
            verdict += f": RMSE {_shown(result['test_rmse'])}, from {_shown(earlier['test_rmse'])}"
        elif result.get("judged_by") == earlier["judged_by"]:
            scores = f"{_shown(result['test_score'])}, from {_shown(earlier['test_score'])}"
            verdict += f": {earlier['judged_by']} {scores}"
        yield "since then", verdict


def _moved_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "moved_columns" not in result:
        return
    if (moved := result["moved_columns"]) is None:
        yield "moved columns", "not checked: the rows are too few, or the model is too old"
        return
    lines = [
        f"{printable(own['column'])[:LONGEST_NAME]}: {printable(own['how'])[: 2 * LONGEST_NAME]} "
        f"(shift {own['shift']:.2g})"
        for own in moved[:COLUMNS_SHOWN]
    ]
    rest = [f"and {len(moved) - COLUMNS_SHOWN} more"] if len(moved) > COLUMNS_SHOWN else []
    yield from _listed("moved columns", iter(lines + rest or ["none"]))


def _error_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    meaning = _MEANINGS.get(result["type"], "")
    for part in ("train", "test"):
        if (error := result[f"{part}_error"]) is not None:
            interval = result.get(f"{part}_error_interval")
            doubt = ", 95% interval {:.1%} to {:.1%}".format(*interval) if interval else ""
            if queries := result.get(f"n_{part}_queries"):
                doubt = f" in {queries} {'query' if queries == 1 else 'queries'}{doubt}"
            count = f"{result[f'n_{part}']} {_test_rows(result) if part == 'test' else 'rows'}"
            yield f"{part} error", f"{error:.2%}{meaning} ({count}{doubt})"
    yield from _earlier_rows(result)
    if result["baseline_error"] is not None:
        constant = "the commonest class" if "classes" in result else "the mean"
        how = "a random order" if result["type"] == "rank" else f"always predicting {constant}"
        yield "baseline error", f"{result['baseline_error']:.2%}, by {how}"
    found = result["test_metrics"] or {}
    values = [f"{title} {_shown(found[name])}" for name, title in _METRICS.items() if name in found]
    if "rarer_class" in result:
        values[2] += f" for {printable(result['rarer_class'])[:LONGEST_NAME]}"
    yield from _listed("test metrics", _in_threes(values))
    if found := result.get("prediction_interval"):
        width = f"and are {_shown(found['mean_width'])} wide on average"
        yield (
            f"{found['level']:.0%} intervals",
            f"hold {found['coverage']:.1%} of the test rows, {width}",
        )
    if quantiles := result.get("score_quantiles"):
        names = {"0%": "least", "50%": "median", "100%": "most"}
        yield (
            "scores",
            ", ".join(f"{names.get(k, k)} {value:.3g}" for k, value in quantiles.items()),
        )
    if "beats_baseline" in result:
        verdict = "better" if result["beats_baseline"] else "not clearly better"
        scores = f"{_shown(result['test_score'])} against {_shown(result['baseline_score'])}"
        yield "verdict", f"{verdict} than the baseline, by {result['judged_by']}: {scores}"


def _confusion(result: dict[str, Any]) -> list[str]:
    names = [printable(label) for label in result["classes"]]
    cells = [[f"{'test' if result['n_test'] else 'train'} rows: true \\ predicted", *names]]
    cells += ([name, *map(str, row)] for name, row in zip(names, result["confusion"], strict=True))
    for metric in ("precision", "recall") if result["test_metrics"] else ():
        values = ("-" if v is None else f"{v:.0%}" for v in result["test_metrics"][metric].values())
        for row, cell in zip(cells, [metric, *values], strict=True):
            row.append(cell)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in cells]


def as_table(result: dict[str, Any]) -> str:
    rows = (*_leak_rows(result), *_model_rows(result), *_error_rows(result), *_moved_rows(result))
    lines = [
        textwrap.fill(f"{name:<17}{value}", 80, subsequent_indent=" " * 17, break_on_hyphens=False)
        for name, value in rows
    ]
    if 0 < len(result.get("classes", ())) <= MOST_CLASSES_SHOWN:
        lines += ["", *_confusion(result)]
    return "\n".join(lines)
