"""A primal estimator's training rows: all of them, or on a cluster this host's share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import sparse
from sklearn.utils import check_consistent_length

from jaxsvm.estimators.kernel_choice import Moments, moments_of
from jaxsvm.estimators.training import seed_of
from jaxsvm.kernels import Kernel
from jaxsvm.primal.features import Features
from jaxsvm.primal.landmarks import Landmarks, basis_for
from jaxsvm.primal.sharded import Sharded
from jaxsvm.problem.operator import kernel_values
from jaxsvm.rows.matrix import as_matrix, csr_of, stacked_rows, suits_dense
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import hosts
from jaxsvm.runtime.control import compiled, on_host

# Up to this many numbers, the features of landmarks are computed once and kept.
STORED_NUMBERS = 2**24


class Share(NamedTuple):
    """Indices and per-row values are of all the hosts' rows, host after host."""

    X: Any
    first: int = 0  # the index of X's first row
    layout: hosts.Layout | None = None

    @staticmethod
    def read(
        mesh: Mesh | None, validate: Callable[[], tuple[Any, np.ndarray]], per_row: Any
    ) -> tuple["Share", np.ndarray, Any]:
        """With every host's y, and their weights or queries."""
        if mesh is None or not mesh.is_multi_process:
            X, y = validate()
            return Share(X, 0, hosts.Layout.of(mesh, [len(y)]) if mesh else None), y, per_row
        own = []

        def of_host() -> tuple[int, int, np.ndarray, np.ndarray]:
            X, y = validate()
            own.append(X)
            values = np.ones(len(y)) if per_row is None else np.asarray(per_row)
            check_consistent_length(y, values := values if values.ndim else np.full(len(y), values))
            return mesh.local_devices[0].process_index, X.shape[1], y, values

        numbers, widths, ys, values = zip(*hosts.from_every_host(mesh, of_host), strict=True)
        if len(set(widths)) > 1:
            raise ValueError(f"The hosts' rows have different numbers of features: {widths}.")
        counts = [len(y) for y in ys]
        first = sum(counts[: numbers.index(mesh.local_devices[0].process_index)])
        share = Share(own[0], first, hosts.Layout.of(mesh, counts))
        return share, np.concatenate(ys), np.concatenate(values)

    def _from_every_host(self, compute: Callable[[], Any]) -> list[Any]:
        return hosts.from_every_host(self.layout and self.layout.mesh, compute)

    def padded(self, per_row: np.ndarray) -> Any:
        """To go with the rows of `features`."""
        return per_row if self.layout is None else self.layout.padded(per_row)

    def take(self, rows: np.ndarray) -> Any:
        """For indices in ascending order."""
        own = rows[(rows >= self.first) & (rows < self.first + self.X.shape[0])] - self.first
        return stacked_rows(self._from_every_host(lambda: self.X[own]))

    def generator(self, random_state: Any) -> np.random.Generator:
        """The first host's, since all must draw alike."""
        return np.random.default_rng(self._from_every_host(lambda: seed_of(random_state))[0])

    def basis(self, kernel: Kernel, Z: Any) -> tuple[np.ndarray, float]:
        """The first host's, since another LAPACK could give other eigenvectors."""
        return self._from_every_host(lambda: None if self.first else basis_for(kernel, Z))[0]

    def moments(self, weights: np.ndarray) -> Moments:
        own = weights[self.first :][: self.X.shape[0]]
        parts = self._from_every_host(lambda: (own.sum(), own.any() and moments_of(self.X, own)))
        totals, moments = zip(*(part for part in parts if part[0] > 0), strict=True)
        means, variances = np.array(moments).T
        mean = np.average(means, weights=totals)
        return Moments(mean, np.average(variances + (means - mean) ** 2, weights=totals))

    def features(self, constant: float, Z: Any = None) -> Any:
        """Φ of the rows themselves. On a mesh, each device's may come after Z."""
        if self.layout is None:
            return Features(self.X, np.float64(constant))
        is_wide = sparse.issparse(self.X) and not suits_dense(self.X)
        is_wide = any(self._from_every_host(lambda: is_wide))

        def of_device(rows: np.ndarray) -> Features:
            X: Any = self.X[rows] if Z is None else stacked_rows([Z, self.X[rows]])
            X = on_host(SparseRows.from_scipy, csr_of(X)) if is_wide else X
            return Features(X.toarray() if sparse.issparse(X) else X, np.float64(constant))

        mesh = self.layout.mesh
        return Sharded(hosts.stacked(mesh, list(map(of_device, self.layout.own))), mesh)

    def on_landmarks(self, constant: float, kernel: Kernel, Z: Any, basis: np.ndarray) -> Any:
        if self.layout is not None:
            return _on_landmarks(self.features(constant, Z), kernel, basis)
        if self.X.shape[0] * len(basis) <= STORED_NUMBERS:
            return Features(kernel_values(kernel, self.X, Z) @ basis, np.float64(constant))
        rows = as_matrix(stacked_rows([Z, self.X]), "X")
        return Features(Landmarks.of(kernel, rows, basis), np.float64(constant))


@compiled()
def _on_landmarks(rows: Sharded, kernel: Kernel, basis: Any) -> Sharded:
    def of_part(part: Features, shared: Any) -> Features:
        return part._replace(X=Landmarks.of(shared[0], part.X, shared[1]))

    return rows.map(of_part, (kernel, basis))
