"""The quadratic programme (QP) that every kernel SVM reduces to.

Read `qp` for the problem, `constraints` for its optimality conditions, and `formulations` for each
kind of SVM written as that problem. `inputs` and `rounding` check a caller's arguments, and
`objectives` lets a caller check a solution.
"""
