"""Estimate a tuned model's accuracy by nested cross-validation, beside a nested grid search."""

import time

import numpy as np
import sklearn.svm
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsvm

GRID = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}


def main(n_rows: int = 150, n_tables: int = 4, folds: int = 5) -> dict[str, np.ndarray]:
    searches = {
        "TunedSVC": jaxsvm.TunedSVC("auto", cv=folds),
        "GridSearchCV": GridSearchCV(sklearn.svm.SVC(), GRID, cv=folds),
    }
    results = {}
    for name, search in searches.items():
        scores, start = [], time.perf_counter()
        for seed in range(n_tables):
            # Generated, so that there are enough new rows to know the true accuracy.
            X, y = make_classification(n_rows + 5000, 20, n_informative=4, random_state=seed)
            (X, X_new), (y, y_new) = np.split(X, [n_rows]), np.split(y, [n_rows])
            pipeline = make_pipeline(StandardScaler(), search)
            nested = cross_val_score(pipeline, X, y, cv=folds).mean()
            pipeline.fit(X, y)
            scores.append([search.best_score_, nested, pipeline.score(X_new, y_new)])
        own, nested, true = results[name] = np.mean(scores, axis=0)
        print(
            f"{name}: best_score_ {own:.1%}, nested {nested:.1%}, on new rows {true:.1%}, "
            f"in {time.perf_counter() - start:.0f} s"
        )
    return results


if __name__ == "__main__":
    main()
