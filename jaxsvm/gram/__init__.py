"""Kernel matrices: the operator K(X, Z), and the Gram matrix K(X, X) as solvers see it.

Start with `operator` and `matrices`. The other modules are the ways in which those two compute.
"""
