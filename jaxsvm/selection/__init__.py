"""Choosing hyperparameters: folds, validation losses, descent and sweeps."""
