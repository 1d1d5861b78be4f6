"""The record of a fitted estimator. Prediction, model files, LIBSVM's format and ONNX all read it.

Its arrays are NumPy's and SciPy's, so that they stay in float64. Predict with float64 enabled.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import sparse

from jaxsvm.gram.offsets import without_offset
from jaxsvm.gram.operator import kernel_expansion, kernel_values
from jaxsvm.gram.prepared import mapped_rows
from jaxsvm.kernels import RBF, Mapped
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.float32_scorer import MANY_VALUES, Float32Scorer
from jaxsvm.models.host_scorer import Finish, HostScorer
from jaxsvm.models.model import Model, OutlierDetector, on_rows
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.pairs import pair_of_each
from jaxsvm.models.prediction import finished, finite, in_tiles
from jaxsvm.models.votes import Votes
from jaxsvm.problem.rounding import refuse_rounding
from jaxsvm.rows.matrix import Matrix, Table, as_matrix, count_rows, gathered, tidy, widened
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, in_numpy
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.control import map_over
from jaxsvm.runtime.threads import THREADED_WORK, serial_blas
from jaxsvm.solvers.report import Report

# Up to so many pairs of classes, one dense product gives their scores sooner than a sparse one.
FEW_PAIRS = 10
# The most numbers in the dense weights that a linear model predicts from.
MOST_WEIGHTS = 2**24


class MatrixFunction(NamedTuple):
    """A user's function from two sets of rows, of any type, to their kernel matrix."""

    function: Callable[[Any, Any], ArrayLike]
    training_rows: object

    def __call__(self, rows: object) -> np.ndarray:
        K = np.asarray(tidy(self.function(rows, self.training_rows), dense=True), np.float64)
        shape = (count_rows(rows), count_rows(self.training_rows))
        if K.shape != shape:
            raise ValueError(f"The kernel function must return shape {shape}, got {K.shape}.")
        if not np.isfinite(K).all():
            raise ValueError("The kernel function returned NaN or infinity.")
        return K


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """A score for each row of `coef`: Σⱼ coef[j] k(vectors[j], x) + bias.

    A linear model from the primal has no `vectors`, and its `coef` weighs the features themselves.
    """

    kernel: Kernel
    vectors: "Table | None"
    coef: Table
    bias: np.ndarray | float

    @property
    def has_normals(self) -> bool:
        """Whether the scores are linear in the input, as with a linear or a precomputed kernel."""
        return self.kernel.is_linear or self.kernel.is_precomputed

    def normals(self) -> Table:
        """Return the W for which the scores are X Wᵀ + bias, if the model `has_normals`."""
        return self.coef if self.vectors is None else self.coef @ self.vectors

    def coef_by_score(self) -> Table:
        """Return the coefficients as a matrix of scores × vectors."""
        return self.coef

    def basis_values(self, X: Table, indices: np.ndarray) -> np.ndarray:
        """Return, for each row of X, the values that these columns of `coef` multiply."""
        if self.vectors is None:
            return tidy(X[:, indices], dense=True)
        return kernel_values(self.kernel, X, self.vectors[indices])

    @functools.cached_property
    def host_scorer(self) -> HostScorer | None:
        """What scores it in NumPy, or None if its kernel needs compiled code."""
        biases = np.broadcast_to(self.bias, self.coef.shape[:1])
        return _host_scorer(self.kernel, self.vectors, self.coef, biases)

    def scores(self, X: Table, then: Finish = lambda scores: scores) -> np.ndarray:
        """Rows × scores, or what `then` makes of them."""
        if self.vectors is None:
            # SciPy multiplies by a vector several times sooner than by a matrix of one column.
            is_one = type(self.coef) is np.ndarray and len(self.coef) == 1
            sums = (X @ self.coef[0])[:, None] if is_one else tidy(X @ self.coef.T, dense=True)
            return np.asarray(then(sums + self.bias))
        is_cpu = backends.current().is_cpu
        if is_cpu and self.host_scorer is not None:
            return self.host_scorer.scores(X, lambda scores: then(finite(scores)))
        place: Callable = in_numpy if is_cpu else jax.device_put
        biases = np.broadcast_to(self.bias, len(self.coef))
        kernel, Z, coefs, biases = place(
            (self.kernel, as_matrix(self.vectors, "landmarks_"), self.coef, biases)
        )

        @np.errstate(all="ignore")
        def of_tile(rows: Table, indices: np.ndarray) -> Array:
            scores = _expansions(kernel, place(as_matrix(rows, "X", like=Z)), Z, coefs, biases)
            return finished(scores, then, len(indices))

        return in_tiles(Z, len(biases), X, of_tile)


@compiled_unless_numpy
def _expansions(kernel: Kernel, X: Matrix, Z: Matrix, coefs: Array, biases: Array) -> Array:
    sums = map_over(lambda coef: kernel_expansion(kernel, X, Z, coef, coef != 0), coefs)
    return sums.T + biases[None]


@dataclasses.dataclass(frozen=True, eq=False)
class FittedSVM(Fitted):
    """An exact fit, over its support vectors.

    A classifier has a score for each pair of classes, positive for the first, and LIBSVM's layout
    of `coef`, with its support vectors class by class.
    """

    vectors: Table  # empty for a precomputed kernel
    bias: np.ndarray
    support: np.ndarray  # their indices among the training rows
    counts: np.ndarray  # in each class
    training_shape: tuple[int, ...]
    coef_unit: Array
    reports: Report  # of each pair, for a classifier
    votes: Votes | None = None
    finds_outliers: bool = False
    function: MatrixFunction | None = None

    def __post_init__(self) -> None:
        # A record whose parts do not agree fails here, and not at its first prediction.
        n_classes, count = len(self.counts), len(self.support)
        has_rows = self.kernel.is_precomputed or self.vectors.shape[0] == count
        shapes = ((max(n_classes - 1, 1), count), (max(math.comb(n_classes, 2), 1),))
        if (
            not has_rows
            or (self.coef.shape, self.bias.shape) != shapes
            or self.counts.sum() != count
        ):
            raise ValueError("The support vectors, coefficients and biases do not agree in number.")

    def __getstate__(self) -> dict[str, object]:
        """Its fields, without what prediction has prepared."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def width(self) -> int:
        """The columns of the rows that it scores."""
        is_matrix = self.kernel.is_precomputed
        return self.training_shape[0] if is_matrix else self.vectors.shape[1]

    @property
    def sign(self) -> int:
        """What turns its scores into scikit-learn's, which are positive for the second of two."""
        return -1 if self.votes is not None and len(self.counts) == 2 else 1

    @property
    def report(self) -> Report:
        return self.reports if self.votes is None else self.reports.worst()

    @functools.cached_property
    def model(self) -> Model | MulticlassModel:
        """The pytree in NumPy, padded so that models of about one size share compiled code."""
        count = len(self.support)
        if self.kernel.is_precomputed:
            # A column for each of the caller's rows, since that is what prediction is given.
            places, size = self.support, self.training_shape[0]
            X: Matrix = np.empty((0, size))
        else:
            places, size = np.arange(count), sizes.bucket(count)
            blank = sparse.csr_array((size, self.vectors.shape[1])) if not count else None
            with jax.enable_x64(True):
                X = as_matrix(
                    gathered(self.vectors, sizes.padded(places)) if count else blank,
                    "support_vectors_",
                )
        coef, labels = np.zeros((len(self.coef), size)), np.zeros(size, np.int32)
        coef[:, places], labels[places] = self.coef, self.labels
        if self.votes is not None:
            return MulticlassModel(
                self.kernel, X, coef, self.bias, self.coef_unit, labels, self.reports
            )
        kind = OutlierDetector if self.finds_outliers else Model
        return kind(self.kernel, X, coef[0], self.bias[0], self.coef_unit, self.reports)

    @property
    def labels(self) -> np.ndarray:
        """The number of each support vector's class."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def unpadded_model(self) -> Model | MulticlassModel:
        """In JAX's arrays, and in its current precision."""
        if not jax.enable_x64.value and len(self.support):
            refuse_rounding("support_vectors_", self.vectors, self.kernel)
        model = self.model
        if not self.kernel.is_precomputed:
            model = on_rows(model, np.arange(max(len(self.support), 1)))
        return jax.tree.map(jnp.asarray, model)

    def basis_values(self, X: Table, indices: np.ndarray) -> np.ndarray:
        if self.kernel.is_precomputed:
            return tidy(X[:, self.support[indices]], dense=True)
        return super().basis_values(X, indices)

    def coef_by_score(self) -> Table:
        return self._coef_by_pair()

    def normals(self) -> Table:
        if self.kernel.is_precomputed:
            return self._coef_by_pair(self.support, self.width)
        vectors = self.vectors
        if len(self.support) and not self.finds_outliers and not sparse.issparse(vectors):
            vectors = without_offset(self.kernel, vectors)
        coef = self._coef_by_pair()
        if not sparse.issparse(vectors):
            with serial_blas:
                return coef @ vectors
        return type(vectors)(sparse.csr_array(coef) @ vectors)

    def _coef_by_pair(self, columns: np.ndarray | None = None, width: int = 0) -> Table:
        """Pairs × support vectors, or with those in these `columns` of so many.

        It is sparse if there are many pairs.
        """
        if columns is None and len(self.bias) == 1:
            return self.coef
        slots, vectors = self.coef.nonzero()
        pairs = pair_of_each(self.labels, len(self.coef) + 1)[slots, vectors]
        where = (pairs, vectors if columns is None else columns[vectors])
        shape = (len(self.bias), width or len(self.support))
        if len(self.bias) > FEW_PAIRS:
            return sparse.csr_array((self.coef[slots, vectors], where), shape)
        coef = np.zeros(shape)
        coef[where] = self.coef[slots, vectors]
        return coef

    def with_threshold(self, threshold: float) -> "FittedSVM":
        """Of one class or two, with its boundary at this uncalibrated score. Probabilities stay."""
        votes = self.votes
        if votes is not None and votes.is_calibrated:
            B = votes.B - votes.A * threshold
            votes = votes._replace(B=B, costs=np.exp([0.5 * B[0], -0.5 * B[0]]))
        return dataclasses.replace(self, bias=self.bias - self.sign * threshold, votes=votes)

    def as_wide_as(self, X: Table) -> tuple["FittedSVM", Table]:
        """A LIBSVM file does not say how wide its data is, so either side may lack zero columns."""
        width = self.width
        if X.shape[1] <= width:
            # Missing kernel values are not zeros, and the model refuses them.
            is_whole = X.shape[1] == width or self.kernel.is_precomputed
            return self, X if is_whole else widened(X, width)
        vectors, shape = widened(self.vectors, X.shape[1]), (X.shape[1], X.shape[1])
        return dataclasses.replace(self, vectors=vectors, training_shape=shape), X

    def behind(self, kernel: Mapped, X: Table) -> "FittedSVM":
        """This fit of X's mapped rows, as a fit of X."""
        vectors = X[self.support]
        whole = dataclasses.replace(self, kernel=kernel, vectors=vectors, training_shape=X.shape)
        object.__setattr__(whole, "_inner", self)
        return whole

    @functools.cached_property
    def _inner(self) -> "FittedSVM":
        """A `Mapped` kernel's fit on the mapped support vectors, so that they are mapped once."""
        assert isinstance(self.kernel, Mapped)
        rows = tidy(self.vectors, dense=True)
        # With no support vector, a blank row still shows the features' width.
        vectors = mapped_rows(self.kernel, rows if len(rows) else np.zeros((1, rows.shape[1])))
        vectors = vectors[: len(rows)]
        return dataclasses.replace(self, kernel=self.kernel.kernel, vectors=vectors)

    def _after_mapping(self, X: Table, predict: Callable[[Table], np.ndarray]) -> np.ndarray:
        def of_tile(rows: Table, indices: np.ndarray) -> np.ndarray:
            assert isinstance(self.kernel, Mapped)
            rows = tidy(rows, dense=True)
            if backends.current().is_cpu:
                return predict(mapped_rows(self.kernel, rows))
            return predict(mapped_rows(self.kernel, jax.device_put(rows))[: len(indices)])

        return self._in_tiles(X, of_tile)

    def _in_tiles(self, X: Table, function: Callable[[Table, np.ndarray], Array]) -> np.ndarray:
        return in_tiles(self.model.X, len(self.bias), X, function)

    @functools.cached_property
    def host_scorer(self) -> HostScorer | None:
        """What scores it in NumPy, or None if its kernel needs compiled code."""
        kernel, count, n_pairs = self.kernel, len(self.support), len(self.bias)
        if not count:
            return None
        if kernel.is_linear and n_pairs <= min(count, MOST_WEIGHTS // self.width):
            return HostScorer(
                None, None, np.asfortranarray(tidy(self.normals(), dense=True)), self.bias
            )
        if kernel.is_precomputed:
            return HostScorer(None, None, self._coef_by_pair(self.support, self.width), self.bias)
        return _host_scorer(kernel, self.vectors, self._coef_by_pair(), self.bias)

    def is_light_work(self, X: Table) -> bool:
        """Whether NumPy scores these dense rows on the caller's thread, with no part for JAX."""
        if type(X) is not np.ndarray or not backends.current().is_cpu or not self.host_scorer:
            return False
        return self.host_scorer.work_of(len(X)) < THREADED_WORK

    @functools.cached_property
    def _float32_scorer(self) -> Float32Scorer | None:
        if type(self.kernel) is not RBF or len(self.bias) > 1 or self.host_scorer is None:
            return None
        if not isinstance(vectors := self.host_scorer.vectors, np.ndarray):
            return None
        return Float32Scorer(self.kernel, vectors, self.coef[0], self.bias)

    @functools.cached_property
    def _on_devices(self) -> dict[object, Model | MulticlassModel]:
        return {}

    def _on_device(self) -> Model | MulticlassModel:
        """The default device's copy of `model`. Calls that overlap may both make one."""
        key = (jax.default_device.value, backends.imposed())
        if key not in self._on_devices:
            self._on_devices[key] = jax.device_put(self.model)
        return self._on_devices[key]

    def scores(self, X: Table, then: Finish = lambda scores: scores) -> np.ndarray:
        """Rows × scores, or what `then` makes of them, a tile at a time."""
        if type(self.kernel) is Mapped:
            return self._after_mapping(X, partial(self._inner.scores, then=then))
        if (function := self.function) is not None:
            inner = self._on_matrix
            return self._in_tiles(
                X, lambda rows, indices: inner.scores(function(rows)[: len(indices)], then)
            )
        if backends.current().is_cpu and self.host_scorer is not None:
            return self.host_scorer.scores(X, lambda scores: then(finite(scores)))
        model = self._on_device()

        def of_tile(rows: Table, indices: np.ndarray) -> Array:
            if isinstance(model, MulticlassModel):
                return finished(model.decision_function(rows, "ovo"), then, len(indices))
            return finished(model.decision_function(rows), then, len(indices))

        return self._in_tiles(X, of_tile)

    @functools.cached_property
    def _on_matrix(self) -> "FittedSVM":
        """This fit, for the matrix that its `function` gives."""
        shape = (self.training_shape[0],) * 2
        return dataclasses.replace(self, function=None, training_shape=shape)

    def classify(self, X: Table, votes: Votes, break_ties: bool) -> np.ndarray:
        """The class of each row."""
        if type(self.kernel) is Mapped:
            inner = partial(self._inner.classify, votes=votes, break_ties=break_ties)
            return self._after_mapping(X, inner)
        decide = partial(votes.predictions, break_ties=break_ties)
        is_plain = break_ties and self.function is None and not votes.is_calibrated
        is_many = is_plain and X.shape[0] * len(self.support) >= MANY_VALUES
        if not (is_many and backends.current().is_cpu and self._float32_scorer):
            return self.scores(X, decide)
        # Only the rows that float32 leaves undecided need float64.
        scores = self._float32_scorer.sure_scores(X)
        classes = votes.classes[1 * (scores < 0)]
        if len(undecided := np.flatnonzero(scores == 0)):
            classes[undecided] = self.scores(X[undecided], decide)
        return classes


def _host_scorer(
    kernel: Kernel, vectors: Table, coef: Table, bias: np.ndarray
) -> HostScorer | None:
    if not kernel.has_numpy_form:
        return None
    with np.errstate(all="ignore"), jax.enable_x64(True):
        scorer = HostScorer(kernel, as_matrix(vectors, "the support vectors"), coef, bias)
    return scorer if scorer.tiling.is_numpy else None
