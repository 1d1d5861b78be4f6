"""Reports and importances of models that hold an SVM, against those of the SVM itself."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxsvm
from jaxsvm import SVR, SweepCV, TableEncoder, TunedSVR, evaluation

GENERATOR = np.random.default_rng(0)
TABLE = pd.DataFrame(GENERATOR.normal(size=(192, 2)), columns=["noise", "dose"])
TABLE.insert(0, "site", GENERATOR.choice(["north", "south", "east"], 192))
Y = 3 * TABLE.dose + 2 * (TABLE.site == "east") + 0.3 * GENERATOR.normal(size=192)
TRAIN, TEST = (TABLE[:128], Y[:128]), (TABLE[128:], Y[128:])
BY_COLUMN = make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler())
MODELS = {
    "encoder": make_pipeline(TableEncoder(), SVR(C=10)),
    "mixing step": make_pipeline(TableEncoder(), "passthrough", PCA(4), SVR(C=10)),
    "other encoder": make_pipeline(BY_COLUMN, SVR(C=10)),
    "tuner": make_pipeline(TableEncoder(), TunedSVR(max_steps=0)).set_output(transform="pandas"),
    "search": SweepCV(make_pipeline(TableEncoder(), SVR()), {"svr__C": [1, 10]}, cv=2),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_a_pipeline_is_evaluated_on_its_own_rows(name, tmp_path):
    model = MODELS[name].fit(*TRAIN)
    report = evaluation.report(model, TRAIN, TEST)
    assert report["test_error"] == pytest.approx(1 - model.score(*TEST))
    assert ("points_tried" in report) == (name in ("tuner", "search"))
    shares = evaluation.importances(model, TABLE)
    assert list(shares) == ["dose", "site", "noise"]
    assert shares == evaluation.importances(model, TABLE, list(TABLE))
    if name in ("encoder", "tuner", "search"):
        jaxsvm.save(model, tmp_path / "model")
        assert evaluation.report(jaxsvm.load(tmp_path / "model"), TRAIN, TEST) == report


@pytest.mark.parametrize(
    ("arguments", "best"),
    [
        ({"scoring": "neg_mean_squared_error"}, 0),
        ({"scoring": ["r2", "neg_mean_absolute_error"], "refit": "neg_mean_absolute_error"}, 0),
        ({"scoring": {"own": "r2"}, "refit": "own"}, 1),
        ({}, 1),
    ],
)
def test_a_grids_error_is_how_far_its_score_is_from_the_best(arguments, best):
    X = TABLE[["dose"]]
    search = SweepCV(SVR(), {"C": [10]}, cv=2, **arguments).fit(X, Y)
    scoring = None if best else arguments.get("refit", arguments["scoring"])
    expected = best - cross_val_score(SVR(C=10), X, Y, cv=2, scoring=scoring).mean()
    assert evaluation.report(search, (X, Y))["validation_error"] == pytest.approx(expected, 0.01)


def test_a_function_scores_the_callers_model_and_rows():
    def in_the_east(model, table, y):
        is_east = table.site == "east"
        return -mean_squared_error(y[is_east], model.predict(table[is_east]))

    model = MODELS["encoder"].fit(*TRAIN)
    report = evaluation.report(model, TRAIN, TEST, scoring=in_the_east)
    assert (report["judged_by"], report["test_score"]) == ("in_the_east", in_the_east(model, *TEST))


def test_a_metric_that_the_predictions_do_not_define_is_null():
    X, y = TABLE[["dose"]], np.exp(2 * TABLE.dose)
    svm = SVR(kernel="linear").fit(X, 3 * TABLE.dose)
    report = evaluation.report(svm, (X, y), (X, y), scoring="neg_mean_squared_log_error")
    assert (report["test_score"], report["beats_baseline"]) == (None, False)
