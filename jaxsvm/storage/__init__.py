"""Fitted estimators as plain data, for model files and for pickles."""
