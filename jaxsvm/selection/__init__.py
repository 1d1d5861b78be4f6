"""Choosing hyperparameters: splits, losses, descent, sweeps and the choice of a kernel."""
