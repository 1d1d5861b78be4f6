"""The data that the experiments use, either generated or read from a student's own files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.impute import SimpleImputer

import jaxsvm

BREAST_CANCER = Path(__file__).parents[2] / "data" / "bcw.csv"
ROWS_IN_A_CLASS = 50
# The lab trains on 400 of the 699 breast cancer rows.
TRAIN_SHARE = 400 / 699
# A general QP solver and a tight tolerance, so that answers which should be equal are seen to be.
EXACT: dict[str, Any] = {"solver": "osqp", "tol": 1e-8}


class Split(NamedTuple):
    """Training rows and test rows, with their labels."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def errors(self, model: Any) -> dict[str, float]:
        """Return a model's training and test errors, in per cent."""
        return {
            "train error": 100 * float(np.mean(model.predict(self.X) != self.y)),
            "test error": 100 * float(np.mean(model.predict(self.X_test) != self.y_test)),
        }

    def transformed(self, transformer: Any) -> "Split":
        """Return the split after a transformer, which learns from the training rows alone."""
        X = transformer.fit_transform(self.X)
        return self._replace(X=X, X_test=transformer.transform(self.X_test))


class Table(NamedTuple):
    """Rows of two classes, with y = +1 for the class that sorts last."""

    X: np.ndarray
    y: np.ndarray
    names: list[str]

    @staticmethod
    def read(path: Path) -> "Table":
        """Read a data file of any format that `read_data` knows, with the class last."""
        data = jaxsvm.io.read_data(path)
        classes = np.unique(np.asarray(data.labels))
        if len(classes) != 2 or not hasattr(data.features, "columns"):
            raise ValueError(f"{path} must be a table with two classes, and it has {len(classes)}.")
        y = np.where(data.labels == classes[1], 1.0, -1.0)
        return Table(data.features.to_numpy(float), y, list(data.features.columns))

    def split(self, seed: int) -> Split:
        """Return a shuffled split, with missing cells filled by the training rows' medians."""
        order = np.random.default_rng(seed).permutation(len(self.y))
        train, test = np.split(order, [round(TRAIN_SHARE * len(order))])
        split = Split(self.X[train], self.y[train], self.X[test], self.y[test])
        return split.transformed(SimpleImputer(strategy="median"))


@dataclass(frozen=True)
class Lab:
    """The settings of one run of the course, and the data sets that follow from them."""

    seed: int = 0
    linsep_file: Path | None = None
    nlinsep_file: Path | None = None
    cancer_file: Path = BREAST_CANCER
    sentences: Path | None = None
    quick: bool = False  # Whether to use fewer repeats and smaller grids.

    def linsep(self) -> tuple[np.ndarray, np.ndarray]:
        """Return X and y for two clouds in the plane that a line separates."""
        if self.linsep_file:
            return Table.read(self.linsep_file)[:2]
        y = np.repeat([1.0, -1.0], ROWS_IN_A_CLASS)
        along, across = np.random.default_rng(self.seed).normal(size=(2, len(y)))
        # Each class keeps at least 0.5 away from a line, on its own side.
        across = y * (0.5 + np.abs(0.9 + 0.6 * across))
        # The clouds are turned and moved, so that neither w nor b is trivial.
        rotation, centre = [[0.8, 0.6], [-0.6, 0.8]], [2, 1]
        return np.column_stack([across, 1.2 * along]) @ rotation + centre, y

    def nlinsep(self) -> tuple[np.ndarray, np.ndarray]:
        """Return X and y for two noisy, interlocking arcs that no line separates."""
        if self.nlinsep_file:
            return Table.read(self.nlinsep_file)[:2]
        y = np.repeat([1.0, -1.0], ROWS_IN_A_CLASS)
        angle = np.pi * np.tile(np.linspace(0, 1, ROWS_IN_A_CLASS), 2)
        arcs = y[:, None] * np.column_stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25])
        return arcs + 0.2 * np.random.default_rng(self.seed).normal(size=arcs.shape), y

    def cancer(self) -> Table:
        """Return the breast cancer table."""
        return Table.read(self.cancer_file)
