"""The type of an array of either NumPy or JAX. `array_type.pyi` describes it to mypy."""

import jax
import numpy as np

Array = jax.Array | np.ndarray
