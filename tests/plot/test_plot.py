import io
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsvm
from jaxsvm import plot
from tests.problems import classes

X, Y = classes(d=2)
NAMES = ["_a$x^$", "$b_c$"]
HISTORY = [(1, 1, 0.3), (4, 2, 0.4), (2, 3, 0.2)]
TUNED = SimpleNamespace(
    history_=[{"C": C, "sigma": sigma, "loss": loss, "stage": 0} for C, sigma, loss in HISTORY],
    best_estimator_=SimpleNamespace(
        _fitted=SimpleNamespace(kernel=jaxsvm.kernels.RBF(np.array([5.0, 2.0])))
    ),
)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn_text(ax):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


@pytest.mark.parametrize("kind", ["estimator", "model", "pipeline"])
def test_contours_and_rings_are_the_models(kind, ax):
    rows = pd.DataFrame(X, columns=NAMES) if kind == "pipeline" else X
    svm = jaxsvm.SVC()
    model = (make_pipeline(StandardScaler(), svm) if kind == "pipeline" else svm).fit(rows, Y)
    assert plot.decision_plane(svm.model_ if kind == "model" else model, rows, Y, ax) is ax
    contours = [artist for artist in ax.collections if isinstance(artist, ContourSet)]
    assert [contour.levels[0] for contour in contours] == [-1, 0, 1]
    assert len({str(contour.get_linestyle()) for contour in contours}) == 3
    for contour in contours:
        points = contour.get_paths()[0].vertices
        points = pd.DataFrame(points, columns=NAMES) if kind == "pipeline" else points
        assert_allclose(model.decision_function(points), contour.levels[0], atol=0.01)
    assert_allclose(ax.collections[2].get_offsets(), X[svm.support_], atol=1e-6)


def test_names_are_drawn_as_typed(ax):
    labels = np.array(NAMES)[Y]
    plot.decision_plane(jaxsvm.SVC().fit(X, labels), X, labels, ax, feature_names=NAMES)
    assert [drawn_text(ax).count(f">{name}<") for name in NAMES] == [2, 2]
    with pytest.raises(ValueError, match="two features"):
        plot.decision_plane(None, np.eye(3), ax=ax)


def test_surface_shows_the_path_that_improved(ax):
    plot.validation_surface([1, 2, 4], [1, 3], [[3, 2, 4], [5, 1, 6]], TUNED, ax)
    best, tried, path, _ = (line.get_xydata().tolist() for line in ax.lines)
    assert (best, len(tried), path) == ([[2, 3]], 3, [[1, 1], [2, 3]])


def test_loss_by_step(ax):
    tried, best = plot.loss_by_step(TUNED, ax).lines
    assert_array_equal(tried.get_ydata(), [0.3, 0.4, 0.2])
    assert_array_equal(best.get_ydata(), [0.3, 0.2, 0.2])


def test_widths_are_sorted_and_named(ax):
    plot.feature_widths(TUNED, ax, feature_names=NAMES)
    assert [label.get_text() for label in ax.get_yticklabels()] == NAMES[::-1]
    assert all(f">{name}<" in drawn_text(ax) for name in NAMES)
