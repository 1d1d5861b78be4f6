import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from jaxsvm import SVC, evaluation, plot
from tests.problems import classes


def test_the_bars_lead_from_the_baseline_to_the_score():
    X, y = classes(d=6)
    X = pd.DataFrame(X, columns=["$a$", "_b", "c" * 99, "d", "e", "f"])
    svm = SVC(kernel="linear").fit(X, np.array(["no", r"$\yes$"])[y])
    found = evaluation.explain(svm, X)
    ax = plot.contributions(found, -3, Figure().subplots(), count=3)
    ax.figure.draw_without_rendering()
    starts, widths = np.array([(bar.get_x(), bar.get_width()) for bar in ax.patches]).T
    assert_allclose(starts, [found.baseline[-3], *(starts + widths)[:-1]])
    assert_allclose(starts[-1] + widths[-1], svm.decision_function(X)[-3])
    names = [text.get_text() for text in ax.get_yticklabels()]
    assert names[0][:3] == found.contributions.iloc[-3].abs().idxmax()[:3]
    assert names[-1] == "3 other columns"
    with pytest.raises(ValueError, match="among the 128 rows"):
        plot.contributions(found, 128)


@pytest.mark.parametrize("k", [2, 3])
def test_calibrated_probabilities_follow_the_diagonal(k):
    svm = SVC(probability=True, random_state=0).fit(*classes(k, n=400))
    X, y = classes(k, n=3000, seed=1)
    for labels, is_true in ((y, True), ((y + 1) % k, False)):
        said, shares = plot.reliability(svm, X, labels, Figure().subplots()).lines[0].get_data()
        assert len(said) > 4
        assert (np.abs(said - shares).mean() < 0.07) == is_true
    with pytest.raises(TypeError, match="probability=True"):
        plot.reliability(SVC().fit(X[:9], y[:9]), X, y)
