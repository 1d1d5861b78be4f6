"""From a caller's arrays to a fitted model: the functional API, and the estimators' fits."""
