"""The type of an array that may be of either library. `array_type.pyi` describes it to mypy."""

import jax
import numpy as np

Array = jax.Array | np.ndarray
