"""Whether a model still works: how new rows and their errors differ from those of its own test."""

import math
from typing import Any

from scipy import sparse

from jaxsvm.preprocessing.encoder import TableEncoder
from jaxsvm.preprocessing.profile import FEWEST_ROWS, Profile

# A saved model keeps these entries of its report, to compare a later one with.
KEPT_ENTRIES = (
    "type",
    "group",
    "time",
    "n_test",
    "test_error",
    "test_error_interval",
    "test_rmse",
    "judged_by",
    "rarer_class",
    "test_score",
    "gain_interval",
)


def moved_columns(training: Any, X: Any) -> list[dict[str, Any]]:
    """Find the columns whose values in new rows are clearly unlike those in training.

    A column has moved if the mean or spread of its features differs by more than luck explains.
    This needs no labels.

    Parameters
    ----------
    training : array-like, sparse matrix, frame or FileModel
        The training rows, or a model that the command line saved.
    X : array-like, sparse matrix or frame
        At least ten new rows, with the same columns.

    Returns
    -------
    list of dict
        An entry for each such column, the farthest first. It has the `column`, its `shift` in
        standard deviations, and `how` it moved, in words.
    """
    if hasattr(type(training), "fit"):
        if getattr(training, "profile", None) is None:
            raise TypeError("This model keeps no profile of its rows. Give the training rows.")
        moved = moved_features(training, training.transform(X))
    elif sparse.issparse(training):
        X = sparse.csr_array(X)
        if X.shape[1] != training.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, but training had {training.shape[1]}.")
        names = [f"x{k}" for k in range(X.shape[1])]
        moved = Profile.of(sparse.csr_array(training)).moved(X, names, names)
    else:
        encoder = TableEncoder().set_output(transform="default")
        profile = Profile.of(encoder.fit_transform(training))
        moved = profile.moved(
            encoder.transform(X), encoder.sources_, encoder.get_feature_names_out()
        )
    if moved is None:
        raise ValueError(
            f"It takes {FEWEST_ROWS} rows on each side to tell whether a column has moved."
        )
    return moved


def moved_features(model: Any, features: Any) -> list[dict[str, Any]] | None:
    """Return `moved_columns` of rows that a saved model has encoded, or None if it cannot tell."""
    schema = model.schema
    return model.profile and model.profile.moved(features, schema.sources, schema.feature_names)


def is_worse(now: dict[str, Any], earlier: dict[str, Any] | None) -> bool | None:
    """Return whether a report is worse than an earlier one, or None if either has no interval.

    A difference counts if it exceeds √(a² + b²), where a and b are the two intervals' reaches.
    """
    if not earlier or not (now["test_error_interval"] and earlier["test_error_interval"]):
        return None
    (error, low, _), (old, _, high) = _error_and_ends(now), _error_and_ends(earlier)
    return error - old > math.hypot(error - low, high - old) or _has_lower_score(now, earlier)


def _error_and_ends(report: dict[str, Any]) -> list[float]:
    """Return the test error and the ends of its interval, which for a regression are MSEs.

    1 − R² would rise with no fault of the model's if the new targets were less spread out.
    """
    error, rmse = report["test_error"], report.get("test_rmse")
    unit = rmse**2 / error if rmse and error else 1.0
    return [unit * value for value in (error, *report["test_error_interval"])]


def _has_lower_score(now: dict[str, Any], earlier: dict[str, Any]) -> bool:
    """Compare the tuned metric too, since a model can lose a rare class and keep its error."""
    metric = earlier["judged_by"]
    if metric in ("accuracy", "r2", None) or now.get("judged_by") != metric:
        return False
    scores = now["test_score"], earlier["test_score"]
    intervals = now["gain_interval"], earlier["gain_interval"]
    if None in (*scores, *intervals):
        return False
    return scores[1] - scores[0] > math.hypot(*((high - low) / 2 for low, high in intervals))
