"""Fitted models, and their predictions.

The fitting functions return the pytrees of `model`, `multiclass` and `linear`, which JAX can
transform. An estimator keeps the plain record of `fitted` instead.
"""
