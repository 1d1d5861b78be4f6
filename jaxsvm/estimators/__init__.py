"""The scikit-learn classes: they validate, call the core in float64, and expose attributes."""
