"""A classifier of two features, drawn on its plane."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxsvm.models.model import KernelMachine, Model
from jaxsvm.plot.axes import add_legend, axes_or_new, label_axes
from jaxsvm.runtime.arrays import Array
from jaxsvm.runtime.compiling import compiled

LEVELS = ((-1, "dotted", "f = −1"), (0, "solid", "f = 0"), (1, "dashed", "f = +1"))
MARKERS = "os^vDP<>Xp"
# Light and dark in turn, so that neighbours differ in greyscale too.
COLOURS = ("#fdd9a0", "#08519c", "#a1d99b", "#a50f15", "#dadaeb", "#252525")
BORDER = 0.08


class _Plane(NamedTuple):
    X: np.ndarray
    y: np.ndarray | None
    mesh: np.ndarray  # resolution × resolution × 2
    feature_names: Sequence[Any]

    @staticmethod
    def of(X: Any, y: Any, feature_names: Sequence[Any] | None, resolution: int) -> "_Plane":
        names = getattr(X, "columns", ("x₁", "x₂")) if feature_names is None else feature_names
        X = np.asarray(X.toarray() if hasattr(X, "toarray") else X, float)
        if X.ndim != 2 or X.shape[1] != 2:
            raise ValueError(f"A plane needs rows of two features, got shape {X.shape}.")
        border = BORDER * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
        ticks = np.linspace(X.min(axis=0) - border, X.max(axis=0) + border, resolution)
        mesh = np.stack(np.meshgrid(*ticks.T), axis=-1)
        return _Plane(X, None if y is None else np.asarray(y), mesh, list(names))

    @property
    def points(self) -> np.ndarray:
        return self.mesh.reshape(-1, 2)

    def draw(
        self, ax: Axes, scores: Any, vectors: np.ndarray, class_names: Sequence[Any] | None
    ) -> list[tuple[Any, Any]]:
        """Contours, rows and support vectors. Returns the legend's entries."""
        scores = np.asarray(scores).reshape(*self.mesh.shape[:2], -1)
        labels = np.zeros(len(self.X)) if self.y is None else self.y
        classes = np.unique(labels)
        names = class_names if class_names is not None else ["rows"] if self.y is None else classes
        if len(names) != len(classes):
            raise ValueError(f"class_names must name the {len(classes)} classes, in sorted order.")
        entries: list[tuple[Any, Any]] = []
        styles = zip(itertools.cycle(MARKERS), itertools.cycle(COLOURS))
        for label, name, (marker, colour) in zip(classes, names, styles, strict=False):
            x1, x2 = self.X[labels == label].T
            style: Any = {"marker": marker, "color": colour, "edgecolors": "black"}
            entries.append((ax.scatter(x1, x2, 20, linewidths=0.5, zorder=3, **style), name))
        rings = ax.scatter(
            vectors[:, 0],
            vectors[:, 1],
            s=95,
            facecolors="none",
            edgecolors="black",
            linewidths=0.7,
        )
        entries.append((rings, "support vector"))

        if scores.shape[-1] == 1:
            lines: list[Any] = [(scores[..., 0], *level) for level in LEVELS]
        else:
            regions = scores.argmax(axis=-1)
            lines = [(regions == k, 0.5, "solid", "boundary") for k in range(scores.shape[-1])]
        for values, level, line, _ in lines:
            if values.min() < level < values.max():
                ax.contour(
                    *self.mesh.transpose(2, 0, 1),
                    values,
                    [level],
                    colors="black",
                    linestyles=line,
                    linewidths=1.1,
                )
        kinds = {name: line for _, _, line, name in lines}
        entries += [(Line2D([], [], color="black", linestyle=s), name) for name, s in kinds.items()]
        ax.set(xlim=self.mesh[0, [0, -1], 0], ylim=self.mesh[[0, -1], 0, 1])
        label_axes(ax, *self.feature_names)
        return entries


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
    """The rows, their support vectors, and the contours −1, 0 and +1 of a model or an estimator.

    For more than two classes it draws the boundaries between them.
    """
    plane, ax = _Plane.of(X, y, feature_names, resolution), axes_or_new(ax)
    if isinstance(model, KernelMachine):
        fitted: Any = model
        scores, vectors = (
            fitted.decision_function(plane.points),
            np.asarray(fitted.X)[np.asarray(fitted.support)],
        )
    else:
        scores, vectors = _of_estimator(model, X, plane)
    add_legend(
        ax, plane.draw(ax, scores, vectors, class_names), loc="upper left", bbox_to_anchor=(1, 1)
    )
    return ax


def _of_estimator(estimator: Any, X: Any, plane: _Plane) -> tuple[np.ndarray, np.ndarray]:
    svm, is_wrapped = estimator, False
    while not hasattr(svm, "support_"):
        is_wrapped |= hasattr(svm, "steps")
        svm = svm[-1] if hasattr(svm, "steps") else svm.best_estimator_
    points = type(X)(plane.points, columns=X.columns) if hasattr(X, "columns") else plane.points
    classes = getattr(svm, "classes_", ())
    if len(classes) > 2:
        scores = estimator.predict(points)[:, None] == classes
    else:
        scores = estimator.decision_function(points)
    if is_wrapped:  # its support vectors are transformed, so X must be the training rows
        return scores, plane.X[svm.support_]
    vectors = svm.support_vectors_
    return scores, vectors.toarray() if hasattr(vectors, "toarray") else vectors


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
    """A decision plane for each point of a grid of one or two parameters, all in one `vmap`.

    `fit` takes the parameters by name and returns a model of X. The last parameter runs across.
    `ax` and the result are arrays of axes with an entry for each point.
    """
    if len(grid) not in (1, 2):
        raise ValueError(f"grid must have one or two parameters, got {len(grid)}.")
    plane, shape = _Plane.of(X, y, feature_names, resolution), (1, *map(len, grid.values()))[-2:]
    values: Any = np.array(list(itertools.product(*grid.values())), float)

    def evaluate(point: jax.Array) -> tuple[Array, ...]:
        model = fit(**dict(zip(grid, point, strict=True)))
        errors = (model.predict(plane.X) != y).sum()
        return model.decision_function(plane.points), model.support, errors

    results = jax.device_get(compiled()(jax.vmap(evaluate))(values))
    if ax is None:
        from matplotlib import pyplot

        size = (3 * shape[1], 2.8 * shape[0] + 0.4)
        _, ax = pyplot.subplots(
            *shape, figsize=size, layout="constrained", sharex=True, sharey=True
        )
    axes = np.asarray(ax, object).reshape(shape)
    for cell, point, scores, support, errors in zip(axes.flat, values, *results, strict=True):
        entries = plane.draw(cell, scores, plane.X[support], class_names)
        title = ", ".join(f"{name} = {value:g}" for name, value in zip(grid, point, strict=True))
        counts = f"{support.sum()} support vectors, {errors} wrong"
        cell.set_title(f"{title}\n{counts}", fontsize="medium", parse_math=False)
    figure = axes.flat[0].figure
    if not figure.legends:
        add_legend(figure, entries, loc="outside lower center", ncols=min(len(entries), 6))
    return axes
