"""What --plot draws for each command."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

import jaxsvm
from jaxsvm import kernels, plot
from jaxsvm.cli.estimators import axes_of_sweep, best_of
from jaxsvm.estimators.inputs import encode_labels
from jaxsvm.evaluation.summary import Rows
from jaxsvm.fitting.training import Training
from jaxsvm.rows.matrix import Table
from jaxsvm.rows.sampling import Shuffle
from jaxsvm.selection.search import FIRST_SAMPLE

# Points on each side of the surface behind a descent.
SURFACE_POINTS = 7
DPI = 130


def image_format(path: str) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf, got {path}")
    return suffix


def draw(
    options: Namespace,
    estimator: BaseEstimator,
    rows: Rows,
    test: Rows | None,
    feature_names: list[str],
    file: BinaryIO,
) -> None:
    """The picture of a command that trains."""
    X, y = rows
    has_surface = options.command == "tune" and options.kernel == "rbf" and not options.scoring
    has_surface &= options.type != "one-class" and not (options.group or options.time)
    has_surface &= not options.quantile
    has_widths = hasattr(estimator, "feature_importances_")
    has_curve = test is not None and hasattr(best_of(estimator), "predict_proba")
    figure, axes = _panels(1 + has_surface + has_widths + has_curve)
    if options.command == "tune":
        if has_surface:
            plot.validation_surface(*_surface(options, estimator, X, y), estimator, next(axes))
        plot.loss_by_step(estimator, next(axes))
        if has_widths:
            plot.feature_widths(estimator, next(axes), feature_names=feature_names)
    elif options.command == "sweep":
        _draw_sweep(options, estimator, y, next(axes))
    elif X.shape[1] == 2 and not options.type.endswith("svr"):
        names = [name + ("" if options.no_scale else ", standardised") for name in feature_names]
        labels = None if options.type == "one-class" else y
        plot.decision_plane(estimator, X, labels, next(axes), feature_names=names)
    else:
        plot.score_distribution(estimator, X, y, next(axes))
    if test is not None and has_curve:
        plot.reliability(best_of(estimator), test[0], test[1], next(axes))
    figure.savefig(file, format=image_format(options.plot), dpi=DPI)


def draw_evaluation(path: str, svm: BaseEstimator, X: Table, y: np.ndarray, file: BinaryIO) -> None:
    """A saved model's scores on labelled rows, and the reliability of any probabilities."""
    figure, axes = _panels(1 + hasattr(svm, "predict_proba"))
    plot.score_distribution(svm, X, y, next(axes))
    if (ax := next(axes, None)) is not None:
        plot.reliability(svm, X, y, ax)
    figure.savefig(file, format=image_format(path), dpi=DPI)


def _panels(count: int) -> tuple[Figure, Iterator[Axes]]:
    figure = Figure(figsize=(5.2 * count + 1, 5), layout="constrained")
    return figure, iter(figure.subplots(1, count, squeeze=False).flat)


def _draw_sweep(options: Namespace, search: BaseEstimator, y: np.ndarray, ax: Axes) -> None:
    name, values, gammas = axes_of_sweep(options, y)
    scores = search.cv_results_["mean_test_score"].reshape(len(gammas), len(values), -1)
    perfect, noun = (0, "pinball loss") if options.quantile else (1, "error")
    errors, rows = perfect - scores.max(axis=2), [gamma or 1 for gamma in gammas]
    plot.validation_surface(
        values, rows, errors, ax=ax, name="gamma", loss_name=f"cross-validated {noun}"
    )
    ax.set_xlabel(name)
    if gammas == [None]:
        ax.set_ylabel(f"{options.kernel} kernel")
        ax.tick_params(axis="y", which="both", left=False, labelleft=False)


def _surface(
    options: Namespace, tuned: BaseEstimator, X: Table, y: np.ndarray
) -> tuple[Any, Any, Any]:
    """The tuner's loss on a grid about the points that it tried, on a sample of the rows."""
    tried = np.array([(r["C"], r["sigma"]) for r in tuned.history_ if np.ndim(r["sigma"]) == 0])
    C, sigmas = np.geomspace(tried.min(axis=0) / 2, tried.max(axis=0) * 2, SURFACE_POINTS).T
    weights = np.zeros(len(y))
    weights[
        Shuffle.of(y if options.type == "svc" else weights, options.seed).first(FIRST_SAMPLE)
    ] = 1
    problem: dict[str, Any] = {"epsilon": tuned.best_params_.get("epsilon")}
    if options.type == "svc":
        classes, _, y, weights = encode_labels(y, weights, tuned.class_weight)
        problem["n_classes"] = len(classes)
    _, X, y, weights, _ = Training.of(kernels.RBF(1.0), X, y, weights)
    with jax.enable_x64(True):
        grid = [kernels.RBF(sigma) for sigma in sigmas]
        swept = jaxsvm.sweep(grid, X, y, C, cv=options.cv, sample_weight=weights, **problem)
        return C, sigmas, np.asarray(swept.loss)
