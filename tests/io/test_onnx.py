"""onnxruntime gives an exported model's labels, scores and probabilities."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import jaxsvm
from jaxsvm import SVC, SVR, TableEncoder, kernels
from jaxsvm.io import write_onnx
from tests.problems import classes, curve, rbf, table

FIXTURES = Path(__file__).parents[1] / "storage" / "models"
(X, Y), NEW = classes(), np.vstack([classes(seed=1)[0][:120], classes()[0][:8]])
WIDTHS = [1.0, 2.0, 0.5]
KERNELS = [
    *("rbf", "linear", "poly", "laplacian", "exponential", "tanimoto"),
    kernels.Sigmoid(0.001, -1.0),
    2 * kernels.RBF(WIDTHS) * kernels.Laplacian(WIDTHS)
    + kernels.Exponential(WIDTHS) * kernels.Linear(),
]


@pytest.fixture
def agrees(tmp_path):
    def check(model, rows, inputs=None):
        write_onnx(model, path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        found = dict(zip(names, session.run(None, inputs or {"X": rows}), strict=True))
        scorer = model.decision_function if hasattr(model, "decision_function") else model.predict
        assert_allclose(found["scores"], scorer(rows), atol=1e-8, strict=True)
        if hasattr(model, "decision_function"):
            assert found["label"].tolist() == model.predict(rows).tolist()
        else:
            assert_array_equal(found["label"], found["scores"])
        assert ("probabilities" in found) == hasattr(model, "predict_proba")
        if "probabilities" in found:
            assert_allclose(found["probabilities"], model.predict_proba(rows), atol=1e-8)

    return check


@pytest.mark.filterwarnings("ignore:.*not positive semidefinite")
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: str(kernel)[:9])
def test_each_kernel(kernel, agrees):
    agrees(SVC(kernel=kernel).fit(X, Y), NEW)


def test_two_empty_fingerprints_are_alike(agrees):
    agrees(SVC(kernel="tanimoto").fit(X > 0.5, Y), 1.0 * (NEW > 0.5))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("kind", [jaxsvm.NuSVC, SVR, jaxsvm.NuSVR, jaxsvm.OneClassSVM])
def test_each_formulation(kind, kernel, agrees):
    agrees(kind(kernel=kernel, **{"nu": 0.7} if kind is not SVR else {}).fit(X, Y), NEW)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("probability", [False, True])
def test_votes_ties_probabilities_and_costs(n_classes, probability, agrees):
    rows, y = classes(n_classes)
    labels = np.array(["a", "é b", "c", "d"])[y]
    svm = SVC(probability=probability, class_weight={"a": 3}).fit(rows, labels)
    for shape, break_ties in [("ovr", True), ("ovo", True), ("ovr", False), ("ovo", False)]:
        agrees(svm.set_params(decision_function_shape=shape, break_ties=break_ties), 2 * NEW)


@pytest.mark.parametrize(
    "labels",
    [[False, True], [-1.0, 2.0], np.array(["x", "y"], object), np.array([1, 2**64 - 1], "u8")],
)
def test_labels_keep_their_type(labels, agrees):
    agrees(SVC().fit(X, np.array(labels)[Y]), NEW)


def test_tuned_models_keep_their_threshold(agrees):
    tuned = jaxsvm.TunedSVC(scoring="f1", probability=True, max_steps=0).fit(X, Y)
    assert tuned.threshold_ != 0
    agrees(tuned, NEW)
    agrees(jaxsvm.SweepCV(SVR(), {"C": [1, 2]}).fit(*curve()), NEW)


def test_primal_models(agrees):
    agrees(jaxsvm.LinearSVC().fit(X, Y).sparsify(), NEW)
    agrees(jaxsvm.LinearSVC(fit_intercept=False).fit(*classes(4)), NEW)
    for kind in (jaxsvm.LinearSVR, jaxsvm.NystromSVR):
        agrees(kind().fit(*curve()), NEW)
    agrees(jaxsvm.RankSVM().fit(*curve(), np.arange(len(X)) % 2), NEW)
    agrees(jaxsvm.NystromSVC(n_landmarks=20).fit(*classes(4)), NEW)


def test_unusual_inputs(agrees):
    agrees(SVC(kernel="precomputed").fit(rbf(X, X, 0.5), Y), rbf(NEW, X, 0.5))
    agrees(SVC().fit(sparse.csr_array(X), Y), NEW)
    agrees(SVR(epsilon=10).fit(X, Y), NEW)
    far = np.where(np.arange(len(X))[:, None] % 3 == 0, [999_999_999, 0, 0], 0)
    agrees(SVC(gamma=0.5).fit(X + far, Y), NEW + far)


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.MinMaxScaler((-1, 1), clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        *map(preprocessing.Normalizer, ("l1", "l2", "max")),
    ],
)
def test_scalers(step, agrees):
    agrees(make_pipeline(step, "passthrough", SVC()).fit(X, Y), np.vstack([0 * X[:1], 2 * NEW[1:]]))


def inputs_of(frame):
    seconds = (frame.joined - pd.Timestamp(0)).dt.total_seconds()
    words = {name: frame[name].astype("string").fillna("") for name in ("plan", "member")}
    columns = frame.assign(joined=seconds, **words).items()
    return {name: v.to_numpy(object if name in words else float)[:, None] for name, v in columns}


def test_a_table_from_its_raw_columns(agrees):
    pipeline, new = make_pipeline(TableEncoder(), SVC(probability=True)).fit(*table()), table(1)[0]
    new.loc[:5, "plan"] = ["unseen", "GOLD", "gold ", "Gold.", "N/A", None]
    new.loc[3:8, ["age", "income", "joined"]] = None
    assert "heavy tails" in " ".join(pipeline[0].notes_)
    agrees(pipeline, new, inputs_of(new))


def session_of(model, folder):
    write_onnx(model, folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a refusal is expected, and need not be logged
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_row_that_python_refuses_gets_no_label(value, tmp_path):
    rows = np.array([[0, 1, 0], [0, value, 0]])
    clipped = make_pipeline(preprocessing.MinMaxScaler(clip=True), jaxsvm.LinearSVC())
    for model in (SVC(), jaxsvm.OneClassSVM(), clipped):
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            model.fit(X, Y).predict(rows)
        with pytest.raises(Exception, match="X has a missing or infinite value"):
            session_of(model, tmp_path).run(["label"], {"X": rows})


def test_a_table_takes_an_empty_batch_but_no_infinity(tmp_path):
    frame, y = table()
    svm = SVC(kernel="laplacian", probability=True)
    session = session_of(make_pipeline(TableEncoder(), svm).fit(frame, y), tmp_path)
    found = session.run(None, {name: cells[:0] for name, cells in inputs_of(frame).items()})
    assert [output.shape for output in found] == [(0,), (0,), (0, 2)]
    with pytest.raises(Exception, match="income is infinite"):
        session.run(["label"], inputs_of(frame.assign(income=np.inf)))


def test_a_model_of_version_1(agrees):
    model = jaxsvm.load(FIXTURES / "v1-command-line.jaxsvm")
    rows = np.array([[0.5, "up", np.nan], [-1, "", 0.2], [2, "sideways", 0]], object)
    a, b, c = np.hsplit(rows, 3)
    agrees(model, rows, {"a": a.astype(float), "b": b, "c": c.astype(float)})


def test_it_is_served_without_jax(tmp_path):
    pipeline, new = make_pipeline(TableEncoder(), SVC()).fit(*table()), table(1)[0]
    write_onnx(pipeline, tmp_path / "model.onnx")
    (tmp_path / "inputs").write_bytes(pickle.dumps(inputs_of(new)))
    program = """
import pickle, sys
sys.modules.update(jax=None, jaxsvm=None, onnx=None)
import onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
print(*session.run(["label"], pickle.load(open("inputs", "rb")))[0])
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.split() == pipeline.predict(new).tolist()


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (SVC(kernel=lambda A, B: A @ B.T), X, "A kernel function cannot"),
        (SVC(kernel=kernels.Custom(lambda _, x, z: x @ z)), X, "The kernel Custom cannot"),
        (make_pipeline(PCA(), SVC()), X, "The pipeline's PCA cannot"),
        (PCA(), X, "A PCA cannot"),
        (
            make_pipeline(TableEncoder(), SVC()),
            {"note": [f"it is {k}" for k in range(128)]},
            "'note' cannot",
        ),
        (make_pipeline(TableEncoder(), SVC()), {"label": X[:, 0]}, "'label' cannot"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(model, rows, message, tmp_path):
    (path := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(ValueError, match=message):
        write_onnx(model.fit(pd.DataFrame(rows) if isinstance(rows, dict) else rows, Y), path)
    assert path.read_text() == "earlier"


def test_an_unfitted_model_and_a_missing_package(tmp_path, monkeypatch):
    with pytest.raises(NotFittedError):
        write_onnx(SVC(), tmp_path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"jaxsvm\[onnx\]"):
        write_onnx(SVC(), tmp_path / "model.onnx")
