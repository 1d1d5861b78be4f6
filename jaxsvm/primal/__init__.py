"""The primal solver, which minimises penalty(w) + loss(Φw) for a Φ that it only multiplies.

`linear.py` poses the problem and finds a start, and `newton.py` solves it and certifies the result.
`features.py` holds Φ, `terms.py` and `pair_loss.py` the losses and penalties, and `derivative.py`
the derivative of a solution.
"""
