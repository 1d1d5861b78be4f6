"""The quadratic programme, and each formulation's reduction to it."""
