"""Fitted models, and their prediction."""
