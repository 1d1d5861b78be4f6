"""Judging a fitted model: its errors, its reasons, and whether its test can be trusted.

These functions give what the command line reports. Each takes an SVM, a tuner, a search, a
pipeline or a loaded model, with rows in the form that this model takes.
"""

from jaxsvm.evaluation.certainty import predict_interval
from jaxsvm.evaluation.explanations import explain
from jaxsvm.evaluation.leaks import check_leaks
from jaxsvm.evaluation.monitoring import moved_columns
from jaxsvm.evaluation.reliance import importances
from jaxsvm.evaluation.splits import copies, hold_out
from jaxsvm.evaluation.summary import report
from jaxsvm.selection.splitters import GroupFolds, TimeFolds

__all__ = [
    "GroupFolds",
    "TimeFolds",
    "check_leaks",
    "copies",
    "explain",
    "hold_out",
    "importances",
    "moved_columns",
    "predict_interval",
    "report",
]
