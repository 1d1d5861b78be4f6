"""`jaxsvm tune TABLE --kernel auto` on raw tables beside tuned boosting, and its ONNX export.

`encoding` times reading and encoding alone, beside pandas and scikit-learn.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import RandomizedSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxsvm
from experiments.benchmarks.auto import BOOSTING_TRIALS
from experiments.benchmarks.measure import (
    in_new_process,
    median_seconds,
    peak_gigabytes,
    print_table,
    seconds,
)
from experiments.benchmarks.scripts import run_python
from experiments.benchmarks.sets import LABELS, Sets

RMSE = "neg_root_mean_squared_error"
# It reads a table with pandas alone, and can import neither JAX nor jaxsvm.
SERVE = """
import sys
sys.modules.update(jax=None, jaxsvm=None)
import numpy, onnxruntime, pandas
session, table = onnxruntime.InferenceSession("model.onnx"), pandas.read_csv("damaged.csv")
columns = {
    given.name: table[[given.name]].astype(object).fillna("").to_numpy()
    if "string" in given.type else table[[given.name]].to_numpy(float)
    for given in session.get_inputs()
}
label, scores = session.run(["label", "scores"], columns)
numpy.savez("served.npz", label=numpy.array(label.tolist()), scores=scores)
"""


def _tuned(folder: Path, parts: list[pd.DataFrame], *flags: str) -> tuple[Any, float]:
    """Return the command's test metrics, and its whole time with an empty cache."""
    for name, part in zip(("train", "test"), parts, strict=True):
        part.to_csv(folder / f"{name}.csv", index=False)
    files = (f"{folder}/train.csv", "--test", f"{folder}/test.csv", "--out", f"{folder}/model")
    command = ["-m", "jaxsvm", "tune", *files, "--kernel", "auto", "--json", *flags]
    result, whole = run_python(command, str(folder))
    return result["test_metrics"], whole


def _served_difference(folder: Path, rows: pd.DataFrame) -> float:
    """Return how far ONNX's scores are from ours on odd rows, or inf if a label differs."""
    chance = np.random.default_rng(0).random(rows.shape)
    is_word = ~rows.columns.isin(rows.select_dtypes("number").columns)
    rows.mask(chance < 0.05).mask((chance > 0.95) & is_word, "new").to_csv(
        path := folder / "damaged.csv", index=False
    )
    model = jaxsvm.load(folder / "model")
    jaxsvm.io.write_onnx(model, folder / "model.onnx")
    subprocess.run([sys.executable, "-c", SERVE], check=True, cwd=folder)
    with np.load(folder / "served.npz") as served:
        if not hasattr(model, "classes_"):
            return float(np.abs(served["scores"] - model.predict(path)).max())
        agrees = (served["label"] == model.predict(path)).all()
        difference = np.abs(served["scores"] - model.decision_function(path)).max()
        return float(difference) if agrees else np.inf


def _of_table(table: pd.DataFrame, label: str, seed: int) -> list[float]:
    is_regression = table[label].dtype.kind in "if"
    parts = train_test_split(table, test_size=0.3, random_state=seed)
    kind = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    scoring = RMSE if is_regression else "roc_auc"
    peer = RandomizedSearchCV(
        kind(random_state=seed), BOOSTING_TRIALS, scoring=scoring, cv=3, random_state=seed
    )
    words = dict.fromkeys(table.select_dtypes(exclude="number"), "category")
    X = table.astype(words).drop(columns=label)
    train, test = ((X.loc[part.index], part[label]) for part in parts)
    _, peer_time = seconds(lambda: peer.fit(*train))
    flags = ("--label", label, "--scoring", scoring, "--type", "svr" if is_regression else "svc")
    with tempfile.TemporaryDirectory() as folder:
        metrics, whole = _tuned(Path(folder), parts, *flags, "--seed", str(seed))
        difference = _served_difference(Path(folder), parts[1].drop(columns=label))
    ours = metrics["root_mean_squared_error"] if is_regression else 100 * metrics["roc_auc"]
    theirs = get_scorer(scoring)(peer, *test) * (-1 if is_regression else 100)
    return [theirs, ours, peer_time, whole, difference]


def _of_sentences(table: pd.DataFrame, seed: int) -> list[float]:
    train, test = parts = train_test_split(table, test_size=0.3, random_state=seed)
    peer = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10))
    _, peer_time = seconds(lambda: peer.fit(train.sentence, train.liked))
    with tempfile.TemporaryDirectory() as folder:
        metrics, whole = _tuned(Path(folder), parts, "--seed", str(seed))
    return [
        100 * peer.score(test.sentence, test.liked),
        100 * metrics["accuracy"],
        peer_time,
        whole,
    ]


def _write_large_table(path: Path, n_rows: int, n_categorical: int) -> None:
    """Twenty columns and a label."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(n_rows, 20)).round(4)).add_prefix("x")
    for name in table.columns[:n_categorical]:
        table[name] = random.choice(["north", "south", "east", "west", "centre", "abroad"], n_rows)
    table.assign(y=random.integers(2, size=n_rows)).to_csv(path, index=False)


def _encoding_costs(path: Path, is_ours: bool) -> list[float]:
    """Seconds and gigabytes for the whole file, and milliseconds for a frame of one row."""
    words = make_column_selector(dtype_exclude="number")
    peer = make_column_transformer((OneHotEncoder(), words), remainder=StandardScaler())
    encoder = jaxsvm.TableEncoder() if is_ours else peer
    read = jaxsvm.io.read_data  # imported before the clock starts

    def encode() -> None:
        encoder.fit_transform(read(path).features if is_ours else pd.read_csv(path).iloc[:, :-1])

    before, whole = peak_gigabytes(), seconds(encode)[1]
    row = pd.read_csv(path, nrows=1).iloc[:, :-1]
    return [
        whole,
        peak_gigabytes() - before,
        1e3 * median_seconds(lambda: encoder.transform(row), 50),
    ]


def encoding(sets: Sets) -> None:
    """Time the reading and encoding of a large file, beside pandas and scikit-learn."""

    def rows() -> Iterator[list[Any]]:
        for n_categorical in (0, 6):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "table.csv")
                _write_large_table(path, sets.max_rows or 1_000_000, n_categorical)
                runs = [
                    [in_new_process(_encoding_costs, path, is_ours) for is_ours in (False, True)]
                    for _ in range(sets.seeds)
                ]
            yield [n_categorical, *np.median(runs, axis=0).T.ravel().tolist()]

    header = [f"{who}, {unit}" for unit in ("s", "GB", "ms a row") for who in ("The peer", "Ours")]
    print_table("Reading and encoding", ["Columns of words", *header], rows())


def tables(sets: Sets) -> None:
    """Compare the command on raw tables with tuned boosting."""

    def rows() -> Iterator[list[Any]]:
        for name, label in LABELS.items() if sets.tables else ():
            table = pd.read_csv(f"{sets.tables}/{name}.csv.gz", nrows=sets.max_rows)
            runs = np.array([_of_table(table, label, seed) for seed in range(sets.seeds)])
            yield [name, *runs[:, :-1].mean(axis=0).tolist(), f"{runs[:, -1].max():.0e}"]
        if sets.sentences:
            table = sets.sentiment()
            runs = np.array([_of_sentences(table, seed) for seed in range(sets.seeds)])
            yield ["sentences", *runs.mean(axis=0).tolist(), ""]

    header = ("Table", "The peer's score", "Ours", "The peer, s", "Our command, s", "ONNX's error")
    print_table("Raw tables", header, rows())
