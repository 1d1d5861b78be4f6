"""The data sets: read from a folder of `NAME.npz` files, or generated in their shapes."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification, make_friedman1
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, minmax_scale, scale

import jaxsvm

# Rows, features and classes (0 for regression) of each generated stand-in.
SHAPES = {
    "a9a": (48_842, 123, 2),
    "abalone": (4177, 10, 0),
    "california_housing": (20_640, 8, 0),
    "cod_rna": (59_535, 8, 2),
    "covtype20k": (20_000, 54, 7),
    "cpu_act": (8192, 21, 0),
    "electricity": (45_312, 6, 2),
    "ijcnn1": (49_990, 22, 2),
    "magic": (19_020, 10, 2),
    "mnist5k": (5000, 784, 10),
    "pendigits": (10_992, 16, 10),
    "phoneme": (5404, 5, 2),
    "spambase": (4601, 57, 2),
    "usps": (9298, 256, 10),
    "w8a": (49_749, 300, 2),
}
IMAGES, INDICATORS = ("mnist5k", "usps"), ("a9a", "w8a")
NOISE_COLUMNS = 20
# The label of each table of R's modeldata package.
LABELS = {
    "ames": "Sale_Price",
    "credit_data": "Status",
    "lending_club": "Class",
    "mlc_churn": "churn",
}


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def binary(self) -> "Split":
        """Return the problem of telling the odd classes from the even ones."""
        return self._replace(y=self.y % 2, y_test=self.y_test % 2)

    def error(self, classifier: Any) -> float:
        """Return the classifier's error on the test rows, in per cent."""
        return 100 * float(np.mean(classifier.predict(self.X_test) != self.y_test))


def clouds(n_rows: int, n_test: int, width: int = 20) -> Split:
    """Generate two classes that overlap alike at any width, from one distribution at any size."""
    shape = np.random.default_rng(0)
    centres, labels = shape.normal(size=(8, width)) * 0.8 * (20 / width) ** 0.5, np.arange(8) % 2

    def draw(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        generator = np.random.default_rng(seed)
        X, cloud = generator.normal(size=(count, width)), generator.integers(8, size=count)
        for k, centre in enumerate(centres):
            X[cloud == k] += centre
        return X, labels[cloud]

    return Split(*draw(n_rows, 1), *draw(n_test, 2))


def _table_encoder() -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=words
    )


class Sets(NamedTuple):
    folder: Path | None = None
    max_rows: int | None = None  # cuts every set short, for a trial run
    seeds: int = 3
    keep: Path | None = None  # a folder for the slow peer's results
    guide: Path | None = None  # a folder with the LIBSVM guide's files
    figures: Path | None = None  # a folder for plots
    tables: Path | None = None  # a folder of NAME.csv.gz
    sentences: Path | None = None  # a folder of NAME_labelled.txt
    rounds: int = 3  # of the slow peers' new processes
    suite: Path | None = None  # a folder of tables with an index.csv

    def table(self, name: str, rows: int | None = None, seed: int = 0) -> Split:
        """Return a table standardised and one-hot, with 30% to test on. The rarer class is 1."""
        assert self.tables is not None
        data = jaxsvm.io.read_data(self.tables / f"{name}.csv.gz", label=LABELS[name])
        y: Any = data.labels
        if y.dtype.kind not in "fi":
            classes, counts = np.unique(y, return_counts=True)
            y = 1 * (y == classes[counts.argmin()])
        order = np.random.default_rng(seed).permutation(len(y))[: self.max_rows]
        test, train = np.split(order, [len(order) * 3 // 10])
        X = (encoder := _table_encoder()).fit_transform(data.features.iloc[train := train[:rows]])
        X_test = encoder.transform(data.features.iloc[test])
        return Split(X, y[train], X_test, y[test])

    def sentiment(self) -> pd.DataFrame:
        assert self.sentences is not None
        layout: Any = {"sep": "\t", "names": ["sentence", "liked"], "quoting": 3}
        files = sorted(self.sentences.glob("*_labelled.txt"))
        return pd.concat([pd.read_csv(file, **layout) for file in files])

    def split(
        self,
        name: str,
        rows: int | None = None,
        test_rows: int = 5000,
        seed: int = 0,
        raw: bool = False,
    ) -> Split:
        """Shuffled and scaled rows, of which at least a tenth are kept back to test on.

        A name that ends in + gets columns of noise.
        """
        X, y = self.read(name.removesuffix("+"))
        generator = np.random.default_rng(seed)
        order = generator.permutation(len(y))[: self.max_rows]
        X, y = X[order].astype(float), y[order]
        if name in IMAGES:
            X = minmax_scale(X.ravel()).reshape(X.shape)
        elif not raw and name not in INDICATORS:
            X = scale(X)
        if name.endswith("+"):
            X = np.hstack([X, generator.normal(size=(len(X), NOISE_COLUMNS))])
        rows = min(rows or len(y), len(y) - len(y) // 10)
        return Split(X[:rows], y[:rows], X[rows:][:test_rows], y[rows:][:test_rows])

    def read(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a set's rows and targets from the folder, or generated ones if there is none."""
        n_rows, n_features, n_classes = SHAPES[name]
        if self.folder is not None:
            with np.load(self.folder / f"{name}.npz") as arrays:
                X, y = arrays["X"], arrays["y"]
            return X, np.unique(y, return_inverse=True)[1] if n_classes else y.astype(float)
        n_rows = min(n_rows, self.max_rows or n_rows)
        if not n_classes:
            return make_friedman1(n_rows, n_features, noise=1.0, random_state=0)
        informative = min(n_features, 12)
        return make_classification(
            n_rows,
            n_features,
            n_informative=informative,
            n_redundant=0,
            n_classes=n_classes,
            random_state=0,
        )
