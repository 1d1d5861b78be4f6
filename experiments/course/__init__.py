"""A course on SVMs, as twelve experiments that compute their own answers.

Each experiment is a module with a function `run(lab, report)`. It takes its data from the `Lab`,
and writes its questions, answers and figures to the `Report`. Start with `e01_primal.py`.
"""
