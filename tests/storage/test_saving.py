import collections
import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsvm
from jaxsvm import kernels
from jaxsvm.storage import fields, migration, serialiser
from tests.problems import classes, rbf

FIXTURES = Path(__file__).parent / "models"
SCORES = json.loads((FIXTURES / "scores.json").read_text())
X, Y = classes(3)
FRAME, NAMES = pd.DataFrame(X, columns=["a", "b", "ç"]), pd.Series(np.array(["x", "y", "ż"])[Y])
CASES = {
    "probabilities": (jaxsvm.SVC(probability=True, class_weight={"x": 2}), FRAME, NAMES),
    "hard margin": (
        jaxsvm.SVC(C=np.inf, random_state=np.random.RandomState(0)),
        X[:20],
        Y[:20] > 0,
    ),
    "sparse": (jaxsvm.NuSVC(kernel="poly", nu=0.8), sparse.csr_array(X), Y),
    "precomputed": (jaxsvm.SVR(kernel="precomputed"), rbf(X, X, 0.5), Y),
    "kernel object": (
        jaxsvm.NuSVR(kernel=2 * kernels.RBF([1.0, 2.0, 3.0]) + kernels.Linear()),
        X,
        Y,
    ),
    "primal": (jaxsvm.LinearSVC("l1"), FRAME, NAMES),
    "primal regression": (jaxsvm.LinearSVR(fit_intercept=False), X, Y),
    "landmarks": (jaxsvm.NystromSVC(n_landmarks=20), FRAME, NAMES),
    "ranking": (jaxsvm.RankSVM(), X, Y),
    "ranking on landmarks": (jaxsvm.RankSVM(kernel="rbf"), sparse.csr_array(X), Y),
    "one class": (jaxsvm.OneClassSVM(), X, None),
    "tuned": (jaxsvm.TunedSVC(cv=KFold(5, shuffle=True, random_state=0), max_steps=0), X, Y),
    "sweep": (
        jaxsvm.SweepCV(make_pipeline(StandardScaler(), jaxsvm.SVC()), {"svc__C": [1, 2]}),
        X,
        Y,
    ),
}


def outputs(model, rows):
    methods = ("predict", "decision_function", "predict_proba")
    return [getattr(model, method)(rows) for method in methods if hasattr(model, method)]


@pytest.mark.parametrize("case", CASES)
def test_round_trip_is_identical(case, tmp_path):
    model, rows, y = CASES[case]
    queries = [np.arange(len(Y)) % 2] if isinstance(model, jaxsvm.RankSVM) else []
    jaxsvm.save(model.fit(rows, y, *queries), tmp_path / "model")
    loaded = jaxsvm.load(tmp_path / "model")
    assert (type(loaded), set(vars(loaded))) == (type(model), set(vars(model)))
    for found, expected in zip(outputs(loaded, rows), outputs(model, rows), strict=True):
        assert_array_equal(found, expected, strict=True)
    assert_array_equal(loaded.fit(rows, y, *queries).predict(rows), model.predict(rows))


def opened(path):
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else jaxsvm.load(path)


def stored_rows(entry):
    if "X" in entry:
        return np.array(entry["X"])
    return pd.DataFrame(entry["table"]["data"], columns=entry["table"]["columns"])


@pytest.mark.filterwarnings("ignore:In 'kg'.*two ways")  # no decimal mark was stored
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_files_of_every_version_open(tmp_path):
    """`scores.json` holds what each model gave when it was written."""
    for name, expected in SCORES.items():
        jaxsvm.save(first := opened(FIXTURES / name), tmp_path / "again")
        for model in (first, jaxsvm.load(tmp_path / "again")):
            found = outputs(model, stored_rows(expected))
            assert_allclose(found[-1], expected["scores"], atol=1e-9)
            if "decisions" in expected:
                assert_allclose(found[1], expected["decisions"], atol=1e-9)
            if "intervals" in expected:
                assert_allclose(
                    model.predict_interval(stored_rows(expected)), expected["intervals"]
                )


def test_a_rename_needs_only_a_migration_for_files_and_pickles(tmp_path, monkeypatch):
    svm = jaxsvm.SVC().fit(X, Y)
    pickled, svm._scratch = pickle.dumps(svm), object()
    jaxsvm.save(svm, tmp_path / "model")

    def renamed(_, old):
        return {"_width" if name == "_gamma" else name: value for name, value in old.items()}

    rename = (serialiser.VERSION + 1, "SVC", renamed)
    monkeypatch.setattr(migration, "MIGRATIONS", [*migration.MIGRATIONS, rename])
    monkeypatch.setitem(fields.FIELDS, "SVC", fields.FIELDS["SVC"].replace("_gamma", "_width"))
    assert jaxsvm.load(FIXTURES / "v1-svc.jaxsvm")._width > 0
    assert jaxsvm.load(tmp_path / "model")._width == pickle.loads(pickled)._width == svm._gamma


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_is_whole_and_pins_one_path(case):
    model, rows, y = CASES[case]
    queries = [np.arange(len(Y)) % 2] if isinstance(model, jaxsvm.RankSVM) else []
    model = clone(model).fit(rows, y, *queries)
    model.note = collections.OrderedDict(own=range(3))
    content = pickle.dumps(model)
    assert set(re.findall(rb"jaxsvm\.[a-z_.]+", content)) == {b"jaxsvm.storage.pickles"}
    loaded = pickle.loads(content)
    assert (set(vars(loaded)), repr(loaded.note)) == (set(vars(model)), repr(model.note))
    for found, expected in zip(outputs(loaded, rows), outputs(model, rows), strict=True):
        assert_array_equal(found, expected, strict=True)


class Scaled(jaxsvm.SVC):
    def __init__(self, factor=2.0):
        super().__init__(C=factor)
        self.factor = factor


def test_a_users_subclass_keeps_its_constructor_and_pickles():
    loaded = pickle.loads(pickle.dumps(svm := Scaled(3.0).fit(X, Y)))
    assert (type(loaded), loaded.get_params()) == (Scaled, {"factor": 3.0})
    assert_array_equal(loaded.decision_function(X), svm.decision_function(X))


def test_stored_files_lose_no_field():
    # These are now inside `_schema` or `_fitted`, and the scores show that they arrived.
    moved = {"_preprocessor", "_kernel", "_coef_unit", "_pair_reports", "_vote_order", "_costs"}
    moved |= {"_function", "_function_rows"}

    def check(node, version):
        if isinstance(node, dict) and node.get("type") == "estimator":
            loaded = serialiser.decode(node, arrays, version)
            for name in set(node["state"]) - moved - set(fields.fields_of(loaded)):
                pair = (
                    serialiser.decode(node["state"][name], arrays, version),
                    getattr(loaded, name),
                )
                dense = (part.toarray() if sparse.issparse(part) else part for part in pair)
                assert_equal(*(jax.tree.leaves(part) for part in dense), f"{path.name}: {name}")
        for child in node.values() if isinstance(node, dict) else node:
            if isinstance(child, dict | list):
                check(child, version)

    for path in FIXTURES.glob("*.jaxsvm"):
        with np.load(path) as arrays:
            description = json.loads(arrays["model.json"])
            check(description["model"], description["version"])


@pytest.fixture
def saved(tmp_path):
    jaxsvm.save(jaxsvm.SVC().fit(X, Y), tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, name, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, content in (members | {name: change(members[name])}).items():
            archive.writestr(member, content)


def test_damage_gets_a_clear_error_or_changes_nothing(saved):
    content, generator = saved.read_bytes(), np.random.default_rng(0)
    expected = jaxsvm.load(saved).dual_coef_
    for place in generator.integers(len(content), size=100):
        saved.write_bytes(content[:place])
        with pytest.raises(ValueError, match=r"truncated or damaged|not a jaxsvm model"):
            jaxsvm.load(saved)
        saved.write_bytes(content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :])
        try:
            assert_array_equal(jaxsvm.load(saved).dual_coef_, expected)
        except ValueError as error:
            assert str(saved) in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    "name",
    [
        "v2-class-weights",
        "v1-command-line",
        "v3-table-pipeline",
        "v1-sweep-pipeline",
        "v4-mixed-command-line",
        "v6-novelty-pipeline",
    ],
)
def test_a_missing_key_is_refused_at_loading_or_changes_nothing(name, tmp_path):
    def objects(node):
        if isinstance(node, dict):
            yield node
        for child in node.values() if isinstance(node, dict) else node:
            if isinstance(child, dict | list):
                yield from objects(child)

    path, rows = tmp_path / "model", SCORES[f"{name}.jaxsvm"]
    path.write_bytes((FIXTURES / f"{name}.jaxsvm").read_bytes())
    description = json.loads(zipfile.Path(path, "model.json").read_text())
    for node in list(objects(description["model"])):
        for key in list(node) if node.get("type") not in ("array", "scalar") else ():
            value = node.pop(key)
            rewrite(path, "model.json", lambda _: json.dumps(description))
            node[key] = value
            try:
                model = jaxsvm.load(path)
            except ValueError:
                continue
            assert_allclose(outputs(model, stored_rows(rows))[-1], rows["scores"], atol=1e-9)


def test_an_argument_newer_than_a_file_takes_its_default(monkeypatch):
    def constructor(self, *, scale=True, categorical=(), day_first=None, exact_text=False, new=7):
        vars(self).update(scale=scale, new=new)

    monkeypatch.setattr(jaxsvm.TableEncoder, "__init__", constructor)
    assert jaxsvm.load(FIXTURES / "v3-table-pipeline.jaxsvm")[0].new == 7


def test_no_pooled_value_is_kept(tmp_path):
    towns = ["Oslo", " OSLO"] * 100 + [f"Secret {k // 2}" for k in range(0, 200, 2)] + ["SECRET 1"]
    encoder = jaxsvm.TableEncoder(categorical="town")
    with pytest.warns(UserWarning, match="counted as"):
        jaxsvm.save(encoder.fit(pd.DataFrame({"town": towns})), tmp_path / "model")
    assert b"secret" not in ((tmp_path / "model").read_bytes() + pickle.dumps(encoder)).lower()
    old = FIXTURES / "v3-mixed-command-line.jaxsvm"
    jaxsvm.save(jaxsvm.load(old), tmp_path / "model")
    assert (b"hamlet" in old.read_bytes(), b"hamlet" in (tmp_path / "model").read_bytes()) == (1, 0)


def test_a_file_that_was_packed_again_has_limits(saved, monkeypatch):
    expected = jaxsvm.load(saved).dual_coef_
    rewrite(saved, "model.json", bytes, zipfile.ZIP_DEFLATED)
    assert_array_equal(jaxsvm.load(saved).dual_coef_, expected)
    for limit in ("saving.MAX_PACKED_DESCRIPTION", "compression.MAX_UNPACKED_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(f"jaxsvm.io.{limit}", 1000)
            with pytest.raises(ValueError, match="unpacks to more than the limit"):
                jaxsvm.load(saved)
    rewrite(saved, "model.json", bytes, zipfile.ZIP_BZIP2)
    with pytest.raises(ValueError, match="limit on its size can be checked only"):
        jaxsvm.load(saved)


def test_requests_for_metadata_do_not_stop_a_save(tmp_path):
    with sklearn.config_context(enable_metadata_routing=True):
        svm = jaxsvm.SVC().set_fit_request(sample_weight=True).fit(X, Y)
        jaxsvm.save(svm, tmp_path / "model")
    assert_array_equal(jaxsvm.load(tmp_path / "model").predict(X), svm.predict(X))


def test_foreign_and_newer_files(saved, tmp_path):
    np.savez(tmp_path / "arrays.npz", X=X)
    (tmp_path / "pickle").write_bytes(pickle.dumps(X))
    for name in ("arrays.npz", "pickle"):
        with pytest.raises(ValueError, match="not a jaxsvm model"):
            jaxsvm.load(tmp_path / name)
    rewrite(saved, "model.json", lambda text: json.dumps(json.loads(text) | {"version": 99}))
    with pytest.raises(ValueError, match="newer format 99"):
        jaxsvm.load(saved)


def test_loading_runs_no_code(saved):
    np.save(pickled := io.BytesIO(), np.array([print], object))
    rewrite(saved, "array0.npy", lambda _: pickled.getvalue())
    with pytest.raises(ValueError, match="allow_pickle"):
        jaxsvm.load(saved)


def doubled(x):
    return 2 * x


def inner_product(_, x, z):
    return x @ z


def inner_products(A, B):
    return A @ B.T


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (jaxsvm.SVC(kernel=inner_products), "kernel is a function"),
        (jaxsvm.SVC(kernel=kernels.Mapped(doubled, kernels.RBF(0.5))), "kernel is a Mapped"),
        (jaxsvm.SVC(kernel=kernels.Custom(inner_product)), "kernel is a Custom"),
        (make_pipeline(PCA(2), jaxsvm.SVC()), "pca is a PCA"),
    ],
    ids=["function", "mapped", "custom", "pipeline"],
)
def test_a_refusal_names_a_way_that_works(model, cause, tmp_path):
    with pytest.raises(ValueError, match=f"{cause}.*with pickle, or with cloudpickle"):
        jaxsvm.save(model.fit(X, Y), tmp_path / "model")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_an_older_file_has_the_default_of_each_newer_argument():
    for suffix in ("jaxsvm", "pickle"):
        for version, quantile in ((5, 0.5), (6, 0.9)):
            tuned = opened(FIXTURES / f"v{version}-tuned-svr.{suffix}")
            assert (tuned.quantile, tuned.best_estimator_.quantile) == (quantile, quantile)
    assert opened(FIXTURES / "v4-mixed-pipeline.jaxsvm")[0].novelty is False


@pytest.mark.parametrize("suffix", ["jaxsvm", "pickle"])
def test_only_a_newer_file_has_intervals_and_its_test(suffix):
    old, new = (
        opened(FIXTURES / f"v{name}-command-line.{suffix}") for name in ("5-mixed", "6-intervals")
    )
    assert (old.intervals, old.tested, old.profile) == (None, None, None)
    assert (new.tested["n_test"], new.profile.n_rows) == (15, 60)
    assert ("test error" in repr(old), "test error" in repr(new)) == (False, True)
    with pytest.raises(ValueError, match="an earlier release tuned it"):
        opened(FIXTURES / f"v5-tuned-svr.{suffix}").predict_interval(X)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match="kernel is a function, which cannot be stored"):
        jaxsvm.save(jaxsvm.SVC(kernel=lambda A, B: A @ B.T).fit(X, Y), saved)
    with pytest.raises(NotFittedError):
        jaxsvm.save(jaxsvm.SVC(), saved)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jaxsvm.save(jaxsvm.SVC(C=2).fit(X, Y), saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])
