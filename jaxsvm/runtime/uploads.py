"""The rows that one call has sent to its GPU, which are remembered so that they go only once."""

import collections
import threading
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsvm.runtime import backends, meshes
from jaxsvm.runtime.arrays import T

# This many sets of rows are kept. A fit with probabilities goes back and forth among the caller's
# rows, those that it trains on, and those with their copies merged.
KEPT = 3


class Uploads:
    """A small cache that lasts for one fit or search, in which the caller's rows do not change."""

    def __init__(self) -> None:
        self._sent: collections.deque[tuple[Any, object, Any]] = collections.deque(maxlen=KEPT)
        self._sending = threading.Lock()

    def send(self, rows: T, mesh: Mesh | None) -> T:
        """Return a copy of the host's rows on the default device, or on each device of the mesh."""
        with self._sending:
            for number, (earlier, place, _) in enumerate(self._sent):
                if place == _place(mesh) and _are_equal(earlier, rows):
                    self._sent.rotate(-1 - number)  # so that it is the last to be dropped
                    break
            else:
                self._sent.append((rows, _place(mesh), meshes.replicate(rows, mesh)))
            return self._sent[-1][2]

    def note(self, rows: T, mesh: Mesh | None, copy: T) -> None:
        """Remember a copy of these rows that the card has made for itself."""
        with self._sending:
            self._sent.append((rows, _place(mesh), copy))


def _place(mesh: Mesh | None) -> object:
    """Say where a copy goes now. The candidates of one search may name different cards."""
    return backends.default_device() if mesh is None else mesh


def _are_equal(first: Any, second: Any) -> bool:
    """Compare two dense or sparse matrices by value, which costs far less than sending one."""
    own, others = jax.tree.leaves(first), jax.tree.leaves(second)
    is_alike = (type(first), first.shape, first.dtype) == (type(second), second.shape, second.dtype)
    return first is second or (is_alike and all(map(np.array_equal, own, others)))
