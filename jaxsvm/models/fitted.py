"""The record of a fitted estimator. Prediction, model files, LIBSVM's format and ONNX all read it.

Its arrays are NumPy's and SciPy's, so that they stay in float64. Predict with float64 enabled.
"""

import dataclasses
import functools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import _num_samples

from jaxsvm.gram.offsets import without_offset
from jaxsvm.gram.operator import kernel_expansion
from jaxsvm.gram.prepared import mapped_rows
from jaxsvm.kernels import Mapped, Precomputed
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.model import Model, OutlierDetector, on_rows
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.pairs import pair_of_each
from jaxsvm.models.prediction import Predictor, finished, finite, in_tiles
from jaxsvm.models.votes import Votes
from jaxsvm.rows.matrix import Matrix, Table, as_matrix, gathered, tidy, widened
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, in_numpy
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.control import map_over
from jaxsvm.solvers.report import Report

# Up to so many calls for a few rows each are quicker than one that prepares the support vectors.
SMALL_CALLS = 4


class MatrixFunction(NamedTuple):
    """A user's function from two sets of rows, of any type, to their kernel matrix."""

    function: Callable[[Any, Any], ArrayLike]
    training_rows: object

    def __call__(self, rows: object) -> np.ndarray:
        K, shape = (
            self.function(rows, self.training_rows),
            (_num_samples(rows), _num_samples(self.training_rows)),
        )
        K = np.asarray(tidy(K, dense=True), np.float64)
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

    def normals(self) -> Table:
        """Of a linear kernel's hyperplanes."""
        return self.coef if self.vectors is None else self.coef @ self.vectors

    def scores(
        self, X: Table, then: Callable[[Array], Array] = lambda scores: scores
    ) -> np.ndarray:
        """Rows × scores, or what `then` makes of them."""
        if self.vectors is None:
            return np.asarray(then(tidy(X @ self.coef.T, dense=True) + self.bias))
        Z, is_cpu = as_matrix(self.vectors, "landmarks_"), backends.current().is_cpu
        place: Callable = in_numpy if is_cpu else jax.device_put
        biases = np.broadcast_to(self.bias, len(self.coef))
        kernel, Z, coefs, biases = place((self.kernel, Z, self.coef, biases))

        @np.errstate(all="ignore")
        def scores_of(rows: Table) -> Array:
            return _expansions(kernel, place(as_matrix(rows, "X", like=Z)), Z, coefs, biases)

        if is_cpu and isinstance(X, np.ndarray):  # which the operator takes in tiles of its own
            return np.asarray(then(finite(scores_of(X))))
        return in_tiles(
            Z, len(biases), X, lambda rows, indices: finished(scores_of(rows), then, len(indices))
        )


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
        _ = self.model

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
        if isinstance(self.kernel, Precomputed):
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
        model = self.model
        if not isinstance(self.kernel, Precomputed):
            model = on_rows(model, np.arange(max(len(self.support), 1)))
        return jax.tree.map(jnp.asarray, model)

    def normals(self) -> Table:
        vectors, coef = self.vectors, self.coef
        if len(self.support) and not self.finds_outliers and not sparse.issparse(vectors):
            vectors = without_offset(self.kernel, vectors)
        pairs = pair_of_each(self.labels, len(coef) + 1)
        where = (pairs.ravel(), np.tile(np.arange(coef.shape[1]), len(coef)))
        normals = sparse.csr_array((coef.ravel(), where), (len(self.bias), coef.shape[1])) @ vectors
        return type(vectors)(normals) if sparse.issparse(normals) else normals

    def with_threshold(self, threshold: float) -> "FittedSVM":
        """Of one class or two, with its boundary at this uncalibrated score. Probabilities stay."""
        votes = self.votes
        if votes is not None and votes.is_calibrated:
            B = votes.B - votes.A * threshold
            votes = votes._replace(B=B, costs=np.exp([0.5 * B[0], -0.5 * B[0]]))
        return dataclasses.replace(self, bias=self.bias - self.sign * threshold, votes=votes)

    def as_wide_as(self, X: Table) -> tuple["FittedSVM", Table]:
        """A LIBSVM file does not say how wide its data is, so either side may lack zero columns."""
        width = self.model.X.shape[1]
        if X.shape[1] <= width:
            # Missing kernel values are not zeros, and the model refuses them.
            is_whole = X.shape[1] == width or isinstance(self.kernel, Precomputed)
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
    def _predictors(self) -> dict[object, Predictor]:
        return {}

    @property
    def predictor(self) -> Predictor:
        """For the default device. Calls that overlap may both make one, which does no harm."""
        key = (jax.default_device.value, backends.imposed())
        if key not in self._predictors:
            self._predictors[key] = Predictor(self.model)
        return self._predictors[key]

    def scores(self, X: Table, then: Callable[[Array], Array] | None = None) -> np.ndarray:
        """Or what `then` makes of them, a tile at a time."""
        if type(self.kernel) is Mapped:
            return self._after_mapping(X, partial(self._inner.scores, then=then))
        predictor = self.predictor

        def of_tile(rows: Table, indices: np.ndarray) -> Array:
            rows = rows if self.function is None else self.function(rows)
            model = predictor.model_for(rows)
            if isinstance(model, MulticlassModel):
                # A bound method is a pytree, and making one would be a fifth of one row's time.
                return finished(
                    MulticlassModel.decision_function(model, rows, "ovo"), then, len(indices)
                )
            return finished(model.decision_function(rows), then, len(indices))

        return self._in_tiles(X, of_tile)

    def classify(self, X: Table, votes: Votes, break_ties: bool) -> np.ndarray:
        if type(self.kernel) is Mapped:
            inner = partial(self._inner.classify, votes=votes, break_ties=break_ties)
            return self._after_mapping(X, inner)
        exact = partial(self.scores, then=partial(votes.predictions, break_ties=break_ties))
        is_plain = break_ties and self.function is None and not votes.is_calibrated
        rough = self.predictor.in_float32 if is_plain and self.predictor.is_many(X) else None
        if rough is None:
            return exact(X)
        # Only the rows that float32 leaves undecided need float64.
        scores = self._in_tiles(X, lambda rows, _: rough.sure_scores(rows))
        classes = votes.classes[1 * (scores > 0)]
        undecided, few = np.flatnonzero(scores == 0), sizes.FEWEST_PREDICTED
        step = few if len(undecided) <= SMALL_CALLS * few else len(undecided)
        for part in (undecided[start : start + step] for start in range(0, len(undecided), step)):
            classes[part] = exact(X[part])
        return classes
