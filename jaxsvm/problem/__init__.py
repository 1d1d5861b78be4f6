"""The quadratic programme, its kernel matrix, and each formulation's reduction to it."""
