"""Estimate a tuned model's accuracy by nested cross-validation, beside a nested grid search."""

import time
from typing import Any

import numpy as np
import sklearn.svm
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsvm

# This is the grid that LIBSVM's guide recommends.
GRID = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}


def accuracies(search: Any, n_rows: int, folds: int, seed: int) -> tuple[float, float, float]:
    """Return a search's own estimate of its accuracy, the nested estimate, and the true value."""
    # The table is generated, so that there are enough new rows to know the true accuracy.
    rows, labels = make_classification(n_rows + 5000, 20, n_informative=4, random_state=seed)
    X, X_new = np.split(rows, [n_rows])
    y, y_new = np.split(labels, [n_rows])
    pipeline = make_pipeline(StandardScaler(), search)
    # Each outer fold repeats the whole search, so its test rows have no part in any choice.
    nested = cross_val_score(pipeline, X, y, cv=folds).mean()
    pipeline.fit(X, y)
    return search.best_score_, nested, pipeline.score(X_new, y_new)


def main(n_rows: int = 150, n_tables: int = 4, folds: int = 5) -> dict[str, np.ndarray]:
    """Return each search's three accuracies, as means over some tables."""
    searches = {
        "TunedSVC": jaxsvm.TunedSVC("auto", cv=folds),
        "GridSearchCV": GridSearchCV(sklearn.svm.SVC(), GRID, cv=folds),
    }
    results = {}
    for name, search in searches.items():
        start = time.perf_counter()
        by_table = [accuracies(search, n_rows, folds, seed) for seed in range(n_tables)]
        results[name] = np.mean(by_table, axis=0)
        own, nested, true = results[name]
        print(
            f"{name}: best_score_ {own:.1%}, nested {nested:.1%}, on new rows {true:.1%}, "
            f"in {time.perf_counter() - start:.0f} s"
        )
    return results


if __name__ == "__main__":
    main()
