"""Fast, exact and differentiable support vector machines on JAX."""
