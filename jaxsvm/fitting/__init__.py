"""From a caller's arrays to a fitted model: the fitting functions, and the estimators' fits."""
