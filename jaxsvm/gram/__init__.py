"""The kernel operator K(X, Z), and the Gram matrix as solvers see it."""
