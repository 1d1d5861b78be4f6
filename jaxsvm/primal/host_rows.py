"""A primal estimator's training rows: all of them, or on a cluster this host's share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_consistent_length

from jaxsvm.gram.operator import kernel_values
from jaxsvm.kernels import Kernel
from jaxsvm.primal.features import Features, product
from jaxsvm.primal.landmarks import Landmarks, basis_for
from jaxsvm.primal.sharded import Sharded
from jaxsvm.primal.wide_rows import shorter_form
from jaxsvm.rows.matrix import Table, as_matrix, csr_of, is_scipy_sparse, stacked_rows, suits_dense
from jaxsvm.rows.moments import Moments, moments_of
from jaxsvm.rows.sampling import Seed, seed_of
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import hosts
from jaxsvm.runtime.arrays import Array, in_jax, in_numpy
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.threads import serial_blas
from jaxsvm.solvers.settings import Settings

# Up to this many numbers, the features of landmarks are computed once and kept.
STORED_NUMBERS = 2**24


class HostRows(NamedTuple):
    """Indices and per-row values are of all the hosts' rows, host after host."""

    X: Table
    first: int = 0  # the index of X's first row
    places: hosts.RowPlaces | None = None

    @staticmethod
    def read(
        mesh: Mesh | None,
        validate: Callable[[], tuple[Table, np.ndarray]],
        per_row: ArrayLike | None,
    ) -> tuple["HostRows", np.ndarray, ArrayLike | None]:
        """With every host's y, and their weights or queries."""
        if not hosts.is_cluster(mesh):
            X, y = validate()
            return HostRows(X, 0, hosts.RowPlaces.of(mesh, [len(y)]) if mesh else None), y, per_row
        own, number = [], mesh.local_devices[0].process_index

        def of_host() -> tuple[int, int, np.ndarray, np.ndarray]:
            X, y = validate()
            own.append(X)
            values = np.ones(len(y)) if per_row is None else np.asarray(per_row)
            check_consistent_length(y, values := values if values.ndim else np.full(len(y), values))
            return number, X.shape[1], y, values

        numbers, widths, ys, values = zip(*hosts.from_every_host(mesh, of_host), strict=True)
        if np.ptp(widths):
            raise ValueError(
                f"The hosts' rows have different numbers of features: {np.array(widths)}."
            )
        counts = [len(y) for y in ys]
        rows = HostRows(
            own[0], sum(counts[: numbers.index(number)]), hosts.RowPlaces.of(mesh, counts)
        )
        return rows, np.concatenate(ys), np.concatenate(values)

    def _from_every_host(
        self, compute: Callable[[], Sequence[ArrayLike]]
    ) -> list[list[np.ndarray]]:
        return hosts.from_every_host(None if self.places is None else self.places.mesh, compute)

    def padded(self, per_row: np.ndarray) -> np.ndarray:
        """To go with the rows of `features`."""
        return per_row if self.places is None else self.places.padded(per_row)

    def take(self, rows: np.ndarray) -> Table:
        """For indices in ascending order."""
        X = self.X[rows[(rows >= self.first) & (rows < self.first + self.X.shape[0])] - self.first]
        parts = self._from_every_host(
            lambda: [X.data, X.indices, X.indptr] if is_scipy_sparse(X) else [X]
        )

        def matrix(own: list[np.ndarray]) -> Table:
            return (
                own[0]
                if len(own) == 1
                else sparse.csr_array(tuple(own), (len(own[2]) - 1, X.shape[1]))
            )

        return stacked_rows(list(map(matrix, parts)))

    def generator(self, random_state: Seed) -> np.random.Generator:
        """The first host's, since all must draw alike."""
        return np.random.default_rng(
            self._from_every_host(lambda: [seed_of(random_state)])[0][0].item()
        )

    def basis(self, kernel: Kernel, Z: Table) -> tuple[np.ndarray, float]:
        """The first host's, since another LAPACK could give other eigenvectors."""
        basis, length = self._from_every_host(lambda: () if self.first else basis_for(kernel, Z))[0]
        return basis, float(length)

    def moments(self, weights: np.ndarray) -> Moments:
        own = weights[self.first :][: self.X.shape[0]]
        parts = self._from_every_host(
            lambda: (own.sum(), *moments_of(self.X, own)) if own.any() else ()
        )
        totals, means, variances = np.array([part for part in parts if part]).T
        mean = np.average(means, weights=totals)
        return Moments(mean, np.average(variances + (means - mean) ** 2, weights=totals))

    def features(
        self, constant: float, is_l2: bool, has_kink: bool, settings: Settings
    ) -> Features | Sharded:
        """Φ of the rows themselves. `is_l2` says whether the penalty is ½‖w‖²."""
        if self.places is not None:
            return self._sharded(self.places, constant)
        X = self.X if settings.backend.is_cpu else settings.on_device(as_matrix(self.X, "X"))
        shorter = shorter_form(X, constant, has_kink, settings) if is_l2 else None
        return Features(X, np.array(constant, float), shorter=shorter)

    def _sharded(
        self, places: hosts.RowPlaces, constant: float, Z: "Table | None" = None
    ) -> Sharded:
        """Each device's rows may come after Z."""
        is_wide = is_scipy_sparse(self.X) and not suits_dense(self.X)
        is_wide = bool(np.any(self._from_every_host(lambda: [is_wide])))

        def of_device(rows: np.ndarray) -> Features:
            X = self.X[rows] if Z is None else stacked_rows([Z, self.X[rows]])
            X = SparseRows.from_scipy(csr_of(X)) if is_wide else X
            return Features(X.toarray() if is_scipy_sparse(X) else X, np.array(constant, float))

        return Sharded(
            hosts.from_devices(places.mesh, list(map(of_device, places.own))), places.mesh
        )

    def on_landmarks(
        self, constant: float, kernel: Kernel, Z: Table, basis: np.ndarray, settings: Settings
    ) -> Features | Sharded:
        if self.places is not None:
            return _on_landmarks(self._sharded(self.places, constant, Z), kernel, basis)
        is_cpu, n_numbers = settings.backend.is_cpu, self.X.shape[0] * len(basis)
        if is_cpu and n_numbers <= STORED_NUMBERS:
            with serial_blas:
                values = product(kernel_values(kernel, self.X, Z), basis)
            return Features(values, np.array(constant, float))
        rows = settings.on_device(as_matrix(stacked_rows([Z, self.X]), "X"))
        features = Landmarks.of(in_numpy(kernel), rows, basis if is_cpu else in_jax(basis))
        is_stored = not is_cpu and n_numbers <= settings.room(basis.dtype, on_device=True)
        return Features(_whole(features) if is_stored else features, np.array(constant, float))


@compiled()
def _whole(features: Landmarks) -> Array:
    return features.kernel_values() @ features.basis


@compiled()
def _on_landmarks(rows: Sharded, kernel: Kernel, basis: Array) -> Sharded:
    def of_part(part: Features, shared: tuple[Kernel, Array]) -> Features:
        return part._replace(X=Landmarks.of(shared[0], part.X, shared[1]))

    return rows.map(of_part, (kernel, basis))
