"""The scikit-learn estimators, which check their input, fit in float64 and expose the result."""
