"""How good a fitted model is, and what it relies on: what the command line reports."""

from jaxsvm.evaluation.reliance import importances
from jaxsvm.evaluation.splits import hold_out
from jaxsvm.evaluation.summary import report

__all__ = ["hold_out", "importances", "report"]
