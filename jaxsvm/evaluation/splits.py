"""The rows that are kept back to test on."""

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from jaxsvm.rows.sampling import Shuffle


def hold_out(
    n_rows: int,
    fraction: float = 0.25,
    *,
    classes: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    seed: int = 0,
) -> np.ndarray:
    """A mask of this share of the `groups`, or else of the rows of each of the `classes`."""
    if groups is not None:
        units, names = pd.factorize(np.asarray(groups))
        return Shuffle.of(np.zeros(len(names)), seed).share(fraction)[units]
    return Shuffle.of(np.zeros(n_rows) if classes is None else np.asarray(classes), seed).share(
        fraction
    )
