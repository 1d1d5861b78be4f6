"""Data files, and their preparation for a model."""
