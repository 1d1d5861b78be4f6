"""The Tanimoto kernel, which compares fingerprints of molecules, and other sets and counts."""

from jaxsvm.kernels.standard import BuiltIn
from jaxsvm.rows.matrix import Matrix
from jaxsvm.rows.points import Points
from jaxsvm.runtime.arrays import Array, namespace


class Tanimoto(BuiltIn):
    """The Tanimoto kernel ⟨x, z⟩ / (‖x‖² + ‖z‖² − ⟨x, z⟩), which is 1 for two rows of zeros.

    For bits it is the Jaccard index: the share of the bits in either row that are in both. It has
    no parameters.
    """

    def prepare(self, X: Matrix, centre: Array) -> Points:
        return Points.of(X)

    def between(self, rows: Points, columns: Points) -> Array:
        inner = rows.inner(columns)
        union = rows.sizes[:, None] + columns.sizes[None, :]
        union -= inner
        # Adding 1 above and below makes 0 / 0 into 1, and keeps its derivative finite.
        are_empty = (union == 0).astype(union.dtype)
        inner += are_empty
        union += are_empty
        inner /= union
        return inner

    def diagonal(self, rows: Points) -> Array:
        return namespace(rows.sizes).ones_like(rows.sizes)
