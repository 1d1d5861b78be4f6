"""Plots of a classifier of two features, drawn on their plane."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxsvm.models.model import KernelMachine, Model
from jaxsvm.plot.axes import BLUE, Legend, add_legend, axes_or_new, labelled
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled

# These are the level, the style and the name of each contour of a decision function f.
CONTOURS = ((-1, "dotted", "f = −1"), (0, "solid", "f = 0"), (1, "dashed", "f = +1"))
MARKERS = "os^vDP<>Xp"
# The colours are light and dark in turn, so that successive classes differ in greyscale too.
COLOURS = ("#fdd9a0", BLUE, "#a1d99b", "#a50f15", "#dadaeb", "#252525")


class _Plane:
    """Some rows of two features, and a square `mesh` of `points` that covers them."""

    def __init__(
        self,
        X: Any,
        y: Any,
        feature_names: Sequence[Any] | None,
        class_names: Sequence[Any] | None,
        resolution: int,
    ) -> None:
        self.X = np.asarray(_dense(X), float)
        if self.X.ndim != 2 or self.X.shape[1] != 2:
            raise ValueError(f"A plane needs rows of two features, got shape {self.X.shape}.")
        own_names = getattr(X, "columns", ("x₁", "x₂"))
        self.feature_names = own_names if feature_names is None else feature_names

        labels = ["rows"] * len(self.X) if y is None else np.ravel(y)
        classes, self.class_numbers = np.unique(labels, return_inverse=True)
        self.class_names = classes if class_names is None else class_names
        if len(self.class_names) != len(classes):
            raise ValueError(f"class_names must name the {len(classes)} classes, in sorted order.")

        low, high = self.X.min(axis=0), self.X.max(axis=0)
        border = 0.08 * np.where(high > low, high - low, 1)
        self.mesh = np.meshgrid(*np.linspace(low - border, high + border, resolution).T)
        self.points = np.stack(self.mesh, axis=-1).reshape(-1, 2)

    def draw(self, ax: Axes, scores: Any, support_vectors: np.ndarray) -> Legend:
        """Draw the rows, the support vectors, and the contours of the scores at `points`."""
        legend: Legend = []
        for k, name in enumerate(self.class_names):
            x1, x2 = self.X[self.class_numbers == k].T
            style: Any = {"marker": MARKERS[k % len(MARKERS)], "color": COLOURS[k % len(COLOURS)]}
            dots = ax.scatter(x1, x2, 20, edgecolors="black", linewidths=0.5, zorder=3, **style)
            legend.append((dots, name))
        x1, x2 = support_vectors.T
        rings = ax.scatter(x1, x2, 95, facecolors="none", edgecolors="black", linewidths=0.7)
        contours = self._draw_contours(ax, np.reshape(scores, (*self.mesh[0].shape, -1)))
        ax.set(xlim=self.points[[0, -1], 0], ylim=self.points[[0, -1], 1])
        labelled(ax, *self.feature_names)
        return [*legend, (rings, "support vector"), *contours]

    def _draw_contours(self, ax: Axes, scores: np.ndarray) -> Legend:
        """Draw the contours of one score, or the boundary of each class if each has a score."""
        if scores.shape[-1] == 1:
            contours: list[Any] = [(scores[..., 0], *contour) for contour in CONTOURS]
        else:
            winners = scores.argmax(axis=-1)
            contours = [(winners == k, 0.5, "solid", "boundary") for k in range(scores.shape[-1])]
        for values, level, style, _ in contours:
            if values.min() < level < values.max():
                ax.contour(
                    *self.mesh, values, [level], colors="black", linestyles=style, linewidths=1.1
                )
        styles = {name: style for _, _, style, name in contours}
        return [(Line2D([], [], color="black", linestyle=styles[name]), name) for name in styles]


def _dense(X: Any) -> Any:
    """Return a sparse matrix as an array, and anything else as it is."""
    return X.toarray() if hasattr(X, "toarray") else X


def decision_plane(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    feature_names: Sequence[Any] | None = None,
    class_names: Sequence[Any] | None = None,
    resolution: int = 128,
) -> Axes:
    """Draw rows of two features, with a model's support vectors and its contours −1, 0 and +1.

    For more than two classes, it draws the boundaries between them in place of the contours.

    Parameters
    ----------
    model : model or fitted estimator
        The result of a function such as `fit_svc`, or an estimator, a search or a pipeline.
    X : table or array of shape (n_rows, 2)
        The rows to draw. For a pipeline they must be the training rows.
    y : array-like of shape (n_rows,), optional
        Their classes.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure is made.
    feature_names : sequence, optional
        The labels of the two axes. By default they are a frame's column names, or x₁ and x₂.
    class_names : sequence, optional
        The legend's name for each class, in the sorted order of y.
    resolution : int, default=128
        The number of points along each axis at which the model is scored.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    plane, ax = _Plane(X, y, feature_names, class_names, resolution), axes_or_new(ax)
    scores, support_vectors = _evaluate(model, X, plane)
    add_legend(ax, plane.draw(ax, scores, support_vectors), loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _evaluate(model: Any, X: Any, plane: _Plane) -> tuple[np.ndarray, np.ndarray]:
    """Return a model's or an estimator's scores at the plane's points, and its support vectors."""
    svm, is_in_pipeline = model, False
    if isinstance(model, KernelMachine):
        return svm.decision_function(plane.points), np.asarray(svm.X)[np.asarray(svm.support)]
    while not hasattr(svm, "support_"):
        is_in_pipeline |= hasattr(svm, "steps")
        svm = svm[-1] if hasattr(svm, "steps") else svm.best_estimator_
    points = type(X)(plane.points, columns=X.columns) if hasattr(X, "columns") else plane.points
    if len(getattr(svm, "classes_", ())) > 2:
        scores = model.predict(points)[:, None] == svm.classes_
    else:
        scores = model.decision_function(points)
    # In a pipeline, the SVM's own support vectors are transformed rows.
    return scores, plane.X[svm.support_] if is_in_pipeline else _dense(svm.support_vectors_)


def panel(
    fit: Callable[..., Model],
    grid: Mapping[str, Sequence[float]],
    X: Any,
    y: Any,
    ax: Any = None,
    *,
    feature_names: Sequence[Any] | None = None,
    class_names: Sequence[Any] | None = None,
    resolution: int = 96,
) -> np.ndarray:
    """Draw a decision plane for each point of a grid, with all the models fitted in one `vmap`.

    Parameters
    ----------
    fit : callable
        It takes the grid's parameters by name, and returns a model that is fitted to X and y.
    grid : mapping from str to sequence of float
        The values of one or two parameters. The last parameter runs across the figure.
    X : array of shape (n_rows, 2)
        The training rows.
    y : array of shape (n_rows,)
        Their classes.
    ax : array of matplotlib Axes, optional
        Where to draw, with an entry for each point. By default a new figure is made.
    feature_names, class_names : sequence, optional
        The labels of the axes and the names of the classes, as in `decision_plane`.
    resolution : int, default=96
        The number of points along each axis at which the models are scored.

    Returns
    -------
    ndarray of matplotlib Axes
        The axes that were drawn on, in two dimensions.
    """
    if len(grid) not in (1, 2):
        raise ValueError(f"grid must have one or two parameters, got {len(grid)}.")
    plane = _Plane(X, y, feature_names, class_names, resolution)
    points: Any = np.array(list(itertools.product(*grid.values())), float)

    def evaluate(point: jax.Array) -> tuple[Array, ...]:
        model = fit(**dict(zip(grid, point, strict=True)))
        n_wrong = (model.predict(plane.X) != y).sum()
        return model.decision_function(plane.points), model.support, n_wrong

    results = jax.device_get(compiled()(jax.vmap(evaluate))(points))
    n_across = len([*grid.values()][-1])
    n_down = len(points) // n_across
    if ax is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(3 * n_across, 2.8 * n_down + 0.4), layout="constrained")
        ax = figure.subplots(n_down, n_across, sharex=True, sharey=True)
    axes = np.asarray(ax, object).reshape(n_down, n_across)
    for cell, point, scores, support, n_wrong in zip(axes.flat, points, *results, strict=True):
        legend = plane.draw(cell, scores, plane.X[support])
        title = ", ".join(f"{name} = {value:g}" for name, value in zip(grid, point, strict=True))
        counts = f"{support.sum()} support vectors, {n_wrong} wrong"
        cell.set_title(f"{title}\n{counts}", fontsize="medium", parse_math=False)
    if not cell.figure.legends:
        add_legend(cell.figure, legend, loc="outside lower center", ncols=min(len(legend), 6))
    return axes
