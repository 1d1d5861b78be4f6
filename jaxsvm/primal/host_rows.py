"""A primal estimator's training rows, and the features Φ that are made from them.

On one machine these are all the rows. On a cluster each host has its own share, and every host must
call the same methods in the same order, since most of them exchange something.
"""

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
from jaxsvm.primal.wide_rows import reduced_form
from jaxsvm.rows.matrix import (
    Table,
    as_matrix,
    csr_of,
    is_scipy_sparse,
    is_wide_sparse,
    stacked_rows,
    tidy,
)
from jaxsvm.rows.moments import Moments, moments_of
from jaxsvm.rows.sampling import Seed, seed_of
from jaxsvm.rows.sparse import SparseRows
from jaxsvm.runtime import hosts
from jaxsvm.runtime.arrays import Array, in_jax, in_numpy
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.sizes import SCRATCH_NUMBERS
from jaxsvm.runtime.threads import serial_blas
from jaxsvm.solvers.settings import Settings


class HostRows(NamedTuple):
    """This host's rows X. Indices and per-row values are of all the hosts' rows, host by host."""

    X: Table
    first: int = 0  # The index of X's first row.
    places: hosts.RowPlaces | None = None  # Where each row goes, if there is a mesh.

    @staticmethod
    def read(
        mesh: Mesh | None,
        validate: Callable[[], tuple[Table, np.ndarray]],
        per_row: ArrayLike | None,
    ) -> tuple["HostRows", np.ndarray, ArrayLike | None]:
        """Return this host's rows, with all the hosts' y and their weights or queries.

        `validate` checks this host's X and y and returns them. Its error is raised on every host.
        """
        if not hosts.is_cluster(mesh):
            X, y = validate()
            return HostRows(X, 0, hosts.RowPlaces.of(mesh, [len(y)]) if mesh else None), y, per_row
        own, number = [], mesh.local_devices[0].process_index

        def of_host() -> tuple[int, int, np.ndarray, np.ndarray]:
            X, y = validate()
            own.append(X)
            values = np.asarray(1.0 if per_row is None else per_row)
            values = values if values.ndim else np.full(len(y), values)
            check_consistent_length(y, values)
            return number, X.shape[1], y, values

        numbers, widths, ys, values = zip(*hosts.from_every_host(mesh, of_host), strict=True)
        if np.ptp(widths):
            raise ValueError(
                f"The hosts' rows have different numbers of features: {np.array(widths)}."
            )
        counts = [len(y) for y in ys]
        first, places = sum(counts[: numbers.index(number)]), hosts.RowPlaces.of(mesh, counts)
        return HostRows(own[0], first, places), np.concatenate(ys), np.concatenate(values)

    def _from_every_host(
        self, compute: Callable[[], Sequence[ArrayLike]]
    ) -> list[list[np.ndarray]]:
        return hosts.from_every_host(None if self.places is None else self.places.mesh, compute)

    def padded(self, per_row: np.ndarray) -> np.ndarray:
        """Arrange a value for each row as the rows of `features` are, with 0 for any padding."""
        return per_row if self.places is None else self.places.padded(per_row)

    def take(self, rows: np.ndarray) -> Table:
        """Gather from all the hosts the rows at these indices, which must be in ascending order."""
        indices = rows - self.first
        X = self.X[indices[(indices >= 0) & (indices < self.X.shape[0])]]

        def matrix_of(arrays: list[np.ndarray]) -> Table:
            if len(arrays) == 1:
                return arrays[0]
            return sparse.csr_array(tuple(arrays), (len(arrays[2]) - 1, X.shape[1]))

        own = [X.data, X.indices, X.indptr] if is_scipy_sparse(X) else [X]
        return stacked_rows(list(map(matrix_of, self._from_every_host(lambda: own))))

    def generator(self, random_state: Seed) -> np.random.Generator:
        """Return a generator with the first host's seed, since all the hosts must draw alike."""
        (seed,) = self._from_every_host(lambda: [seed_of(random_state)])[0]
        return np.random.default_rng(seed.item())

    def basis(self, kernel: Kernel, Z: Table) -> tuple[np.ndarray, float]:
        """Return the first host's `basis_for`, since another LAPACK may give other eigenvectors."""
        basis, length = self._from_every_host(lambda: () if self.first else basis_for(kernel, Z))[0]
        return basis, float(length)

    def moments(self, weights: np.ndarray) -> Moments:
        """Return the weighted mean and variance of the values in all the hosts' rows."""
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
        """Return Φ for a linear model, where `constant` is the intercept's feature.

        `is_l2` says that the penalty is ½‖w‖², and `has_kink` that the loss is not a squared one.
        """
        if self.places is not None:
            return self._sharded(self.places, constant)
        X = self.X if settings.backend.is_cpu else settings.on_device(as_matrix(self.X, "X"))
        reduced = reduced_form(X, constant, has_kink, settings) if is_l2 else None
        return Features(X, np.array(constant, float), reduced=reduced)

    def on_landmarks(
        self, constant: float, kernel: Kernel, Z: Table, basis: np.ndarray, settings: Settings
    ) -> Features | Sharded:
        """Return Φ = K(X, Z) @ basis for the landmarks Z. It is held whole where there is room."""
        if self.places is not None:
            return _on_landmarks(self._sharded(self.places, constant, Z), kernel, basis)
        is_cpu, n_numbers = settings.backend.is_cpu, self.X.shape[0] * len(basis)
        if is_cpu and n_numbers <= SCRATCH_NUMBERS:
            with serial_blas:
                values = product(kernel_values(kernel, self.X, Z), basis)
            return Features(values, np.array(constant, float))
        rows = settings.on_device(as_matrix(stacked_rows([Z, self.X]), "X"))
        features = Landmarks.of(in_numpy(kernel), rows, basis if is_cpu else in_jax(basis))
        is_stored = not is_cpu and n_numbers <= settings.room(basis.dtype, on_device=True)
        return Features(_whole(features) if is_stored else features, np.array(constant, float))

    def _sharded(
        self, places: hosts.RowPlaces, constant: float, Z: "Table | None" = None
    ) -> Sharded:
        """Send each device its rows, after a copy of the landmarks Z if there are any."""
        # All the devices need rows of one form, so the hosts must agree on it.
        is_wide = np.any(self._from_every_host(lambda: [is_wide_sparse(self.X)]))

        def of_device(rows: np.ndarray) -> Features:
            X = self.X[rows] if Z is None else stacked_rows([Z, self.X[rows]])
            X = SparseRows.from_scipy(csr_of(X)) if is_wide else tidy(X, dense=True)
            return Features(X, np.array(constant, float))

        parts = hosts.from_devices(places.mesh, list(map(of_device, places.own)))
        return Sharded(parts, places.mesh)


@compiled()
def _whole(features: Landmarks) -> Array:
    return features.kernel_values() @ features.basis


@compiled()
def _on_landmarks(rows: Sharded, kernel: Kernel, basis: Array) -> Sharded:
    """Turn each device's landmarks and rows into the rows' features."""

    def of_part(part: Features, shared: tuple[Kernel, Array]) -> Features:
        kernel, basis = shared
        return part._replace(X=Landmarks.of(kernel, part.X, basis))

    return rows.map(of_part, (kernel, basis))
