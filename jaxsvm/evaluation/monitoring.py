"""Whether a model still works: how new rows and their errors differ from those of its own test."""

import math
from typing import Any

from scipy import sparse

from jaxsvm.preprocessing.encoder import TableEncoder
from jaxsvm.preprocessing.profile import FEWEST_ROWS, Profile

_SCORE = ("test_score", "gain_interval")
# The entries of a report that a saved model keeps.
KEPT = (
    *("type", "group", "time", "n_test", "test_error", "test_error_interval", "test_rmse"),
    *("judged_by", "rarer_class", *_SCORE),
)


def moved_columns(training: Any, X: Any) -> list[dict[str, Any]]:
    """The columns whose values in X are clearly unlike training's, the farthest first.

    `training` is the training rows, or a model that the command line saved. Each entry has the
    `column`, its `shift` in standard deviations, and `how` it moved, in words.
    """
    if hasattr(type(training), "fit"):
        if getattr(training, "profile", None) is None:
            raise TypeError("This model keeps no profile of its rows. Give the training rows.")
        moved = moved_features(training, training.transform(X))
    elif sparse.issparse(training):
        if (X := sparse.csr_array(X)).shape[1] != training.shape[1]:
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
    """`moved_columns` of rows that a saved model has already encoded, or None if it cannot tell."""
    schema = model.schema
    return model.profile and model.profile.moved(features, schema.sources, schema.feature_names)


def kept_of(result: dict[str, Any]) -> dict[str, Any]:
    """What a saved model keeps of its report."""
    return {name: result.get(name) for name in KEPT}


def is_worse(now: dict[str, Any], earlier: dict[str, Any] | None) -> bool | None:
    """Whether the error or the metric is worse by more than two reports' intervals allow.

    It is None if either report has no interval.
    """
    if not earlier or not (now["test_error_interval"] and earlier["test_error_interval"]):
        return None
    (error, low, _), (old, _, high) = _error_with_ends(now), _error_with_ends(earlier)
    return error - old > math.hypot(error - low, high - old) or _has_lower_score(now, earlier)


def _has_lower_score(now: dict[str, Any], earlier: dict[str, Any]) -> bool:
    """A model can lose a rare class with hardly any change in its error."""
    is_own = now.get("judged_by") == earlier["judged_by"] not in ("accuracy", "r2", None)
    if not is_own or any(own[key] is None for own in (now, earlier) for key in _SCORE):
        return False
    widths = (own["gain_interval"][1] - own["gain_interval"][0] for own in (now, earlier))
    return earlier["test_score"] - now["test_score"] > math.hypot(*widths) / 2


def _error_with_ends(result: dict[str, Any]) -> list[float]:
    """A regression's share of the variance would rise with no fault if the targets spread less."""
    error, rmse = result["test_error"], result.get("test_rmse")
    unit = rmse**2 / error if rmse and error else 1.0
    return [unit * value for value in (error, *result["test_error_interval"])]
