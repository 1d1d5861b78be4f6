"""What --plot draws for each command.

A picture is a row of panels, and a panel is a function that draws on the `ax` that it is given.
matplotlib is optional, so it is imported only when a picture is asked for.
"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.class_weight import compute_sample_weight

import jaxsvm
from jaxsvm.cli.flags import REGRESSORS
from jaxsvm.evaluation.chain import best_of
from jaxsvm.evaluation.summary import Rows
from jaxsvm.kernels import RBF
from jaxsvm.rows.sampling import Shuffle
from jaxsvm.selection.search import FIRST_SAMPLE

Panel = Callable[..., object]
# The surface behind a descent has this many points a side, and each costs a cross-validation.
SURFACE_POINTS = 7


def image_format(path: str) -> str:
    """Return the format that a file's name asks for, or refuse one that matplotlib lacks."""
    from matplotlib.backend_bases import FigureCanvasBase

    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf, got {path}")
    return suffix


def draw(panels: list[Panel], file: BinaryIO, path: str) -> None:
    """Draw the panels side by side, and write them to `file` in the format of `path`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.2 * len(panels) + 1, 5), layout="constrained")
    for place, panel in enumerate(panels, 1):
        panel(ax=figure.add_subplot(1, len(panels), place))
    figure.savefig(file, format=image_format(path), dpi=130)


def panels_for(
    options: Namespace, estimator: BaseEstimator, rows: Rows, test: Rows | None, names: list[str]
) -> list[Panel]:
    """Return the command's panels, which show `rows`, and the reliability of any `test` rows.

    `names` are those of the features. There are no panels without --plot.
    """
    if not options.plot:
        return []
    plot, X, y = jaxsvm.plot, rows[0], rows[1]
    if options.command == "tune":
        panels = _tuning_panels(options, estimator, rows, names)
    elif options.command == "sweep":
        panels = [partial(_draw_sweep, options, estimator)]
    elif options.command == "fit" and X.shape[1] == 2 and options.type not in REGRESSORS:
        names = [name if options.no_scale else f"{name}, standardised" for name in names]
        labels = None if options.type == "one-class" else y
        panels = [partial(plot.decision_plane, estimator, X, labels, feature_names=names)]
    else:
        panels = [partial(plot.score_distribution, estimator, X, y)]
    if test is not None and hasattr(best_of(estimator), "predict_proba"):
        panels.append(partial(plot.reliability, best_of(estimator), *test))
    return panels


def _tuning_panels(
    options: Namespace, tuner: BaseEstimator, rows: Rows, names: list[str]
) -> list[Panel]:
    panels: list[Panel] = [partial(jaxsvm.plot.loss_by_step, tuner)]
    # `jaxsvm.sweep` gives the tuner's own loss only for the default metric and folds.
    is_default = not (options.scoring or options.quantile or options.group or options.time)
    if options.kernel == "rbf" and options.type != "one-class" and is_default:
        panels.insert(0, partial(_draw_descent, options, tuner, rows))
    if hasattr(tuner, "feature_importances_"):
        panels.append(partial(jaxsvm.plot.feature_widths, tuner, feature_names=names))
    return panels


def _draw_descent(options: Namespace, tuner: BaseEstimator, rows: Rows, ax: Any) -> None:
    """Draw the descent's path on the validation loss, which is swept on a sample of the rows."""
    tried = np.array([(r["C"], r["sigma"]) for r in tuner.history_ if np.ndim(r["sigma"]) == 0])
    C, sigmas = np.geomspace(tried.min(axis=0) / 2, tried.max(axis=0) * 2, SURFACE_POINTS).T
    strata = rows[1] if options.type == "svc" else np.zeros(len(rows[1]))
    sample = Shuffle.of(strata, options.seed).first(FIRST_SAMPLE)
    X, y = rows[0][sample], rows[1][sample]
    problem = {"epsilon": tuner.best_params_.get("epsilon")}
    if options.type == "svc":
        classes, y = np.unique(y, return_inverse=True)
        weights = compute_sample_weight(tuner.class_weight, y)
        problem = {"n_classes": len(classes), "sample_weight": weights}
    with jax.enable_x64(True):
        swept = jaxsvm.sweep(list(map(RBF, sigmas)), X, y, C, cv=options.cv, **problem)
    jaxsvm.plot.validation_surface(C, sigmas, np.asarray(swept.loss), tuner, ax)


def _draw_sweep(options: Namespace, search: BaseEstimator, ax: Any) -> None:
    """Draw the error over γ and C, or ν for a ν-SVC. A ν-SVR shows its best ν at each point."""
    name = "nu" if options.type == "nu-svc" else "C"
    perfect, noun = (0, "pinball loss") if options.quantile else (1, "error")
    points = pd.DataFrame([{"gamma": 1} | point for point in search.cv_results_["params"]])
    points["error"] = perfect - search.cv_results_["mean_test_score"]
    errors = points.groupby(["gamma", name])["error"].min().unstack()
    jaxsvm.plot.validation_surface(
        errors.columns.tolist(),
        errors.index.tolist(),
        errors.to_numpy(),
        ax=ax,
        name="gamma",
        loss_name=f"cross-validated {noun}",
    )
    ax.set_xlabel(name)
    if "gamma" not in search.best_params_:
        ax.set_ylabel(f"{options.kernel} kernel")
        ax.tick_params(axis="y", which="both", left=False, labelleft=False)
