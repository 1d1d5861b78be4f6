"""The rows that one call has sent to its card, so that they go there once."""

import collections
import threading
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsvm.runtime import backends, meshes

T = TypeVar("T")

# A fit with probabilities takes turns among the caller's rows, those that it trains on, and those
# with their copies merged.
KEPT = 3


class Uploads:
    """It lasts for one fit or search, during which the caller's arrays do not change."""

    def __init__(self) -> None:
        self._sent: collections.deque[tuple[Any, object, Any]] = collections.deque(maxlen=KEPT)
        self._sending = threading.Lock()

    def send(self, rows: T, mesh: Mesh | None) -> T:
        """The default device's copy of rows in NumPy, or a copy on each device of the mesh."""
        with self._sending:
            for number, (earlier, place, _) in enumerate(self._sent):
                if place == _place(mesh) and _are_equal(earlier, rows):
                    self._sent.rotate(-1 - number)  # so that it is the last to be dropped
                    break
            else:
                self._sent.append((rows, _place(mesh), meshes.replicate(rows, mesh)))
            return self._sent[-1][2]

    def note(self, rows: T, mesh: Mesh | None, copy: T) -> None:
        """A copy of these rows that the card has made for itself."""
        with self._sending:
            self._sent.append((rows, _place(mesh), copy))


def _place(mesh: Mesh | None) -> object:
    """Where a copy goes now. The candidates of one search may name different cards."""
    return backends.default_device() if mesh is None else mesh


def _are_equal(first: Any, second: Any) -> bool:
    own, others = jax.tree.leaves(first), jax.tree.leaves(second)
    is_alike = (type(first), first.shape, first.dtype) == (type(second), second.shape, second.dtype)
    return first is second or (is_alike and all(map(np.array_equal, own, others)))
