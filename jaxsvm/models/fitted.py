"""The record of a fitted estimator. Prediction, model files, LIBSVM's format and ONNX all read it.

Its arrays are NumPy's and SciPy's, so that they stay in float64. On a CPU, a built-in kernel is
scored by `host_scorer`. Everything else goes through `prediction`, and needs float64 enabled.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import sparse

from jaxsvm.gram.offsets import without_offset
from jaxsvm.gram.operator import kernel_expansion, kernel_values
from jaxsvm.gram.prepared import mapped_rows
from jaxsvm.kernels import RBF, Kernel, Mapped
from jaxsvm.models.float32_scorer import MANY_VALUES, Float32Scorer
from jaxsvm.models.host_scorer import Finish, HostScorer, KernelScorer, weighted_sums
from jaxsvm.models.model import Model, OutlierDetector
from jaxsvm.models.multiclass import MulticlassModel
from jaxsvm.models.pairs import pair_of_each
from jaxsvm.models.prediction import checked_scores, finite, in_tiles
from jaxsvm.models.votes import Votes
from jaxsvm.problem.rounding import refuse_rounding
from jaxsvm.rows.matrix import Matrix, Table, as_matrix, count_rows, gathered, tidy, widened
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array, in_numpy
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.runtime.control import map_over
from jaxsvm.runtime.threads import THREADED_WORK, serial_blas
from jaxsvm.solvers.report import Report

# Up to this many pairs of classes, a dense product gives their scores sooner than a sparse one.
FEW_PAIRS = 10


class MatrixFunction(NamedTuple):
    """A user's function from two sets of rows, of any type, to their kernel matrix."""

    function: Callable[[Any, Any], ArrayLike]
    training_rows: object

    def __call__(self, rows: object) -> np.ndarray:
        """Return the checked kernel values of these rows against the training rows."""
        K = np.asarray(tidy(self.function(rows, self.training_rows), dense=True), np.float64)
        shape = (count_rows(rows), count_rows(self.training_rows))
        if K.shape != shape:
            raise ValueError(f"The kernel function must return shape {shape}, got {K.shape}.")
        if not np.isfinite(K).all():
            raise ValueError("The kernel function returned NaN or infinity.")
        return K


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """A model with the score Σⱼ coef[j] k(vectors[j], x) + bias for each row of `coef`.

    A linear model from the primal has no `vectors`, and its `coef` weighs the features themselves.
    """

    kernel: Kernel
    vectors: "Table | None"
    coef: Table
    bias: np.ndarray | float

    def __getstate__(self) -> dict[str, object]:
        """Return the fields to pickle, which leaves out what prediction has prepared."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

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

    def scores(self, X: Table, then: Finish = lambda scores: scores) -> np.ndarray:
        """Return the rows × scores of X, or what `then` makes of them a tile at a time."""
        if self.vectors is None:
            return np.asarray(then(weighted_sums(X, self.coef) + self.bias))
        if backends.current().is_cpu and self.host_scorer is not None:
            return self.host_scorer.scores(X, lambda scores: then(finite(scores)))
        vectors, scores_of = self._compiled_scorer()

        def of_tile(rows: Table, indices: np.ndarray) -> Array:
            return then(checked_scores(scores_of(rows), len(indices)))

        return in_tiles(vectors, np.size(self.bias), X, of_tile)

    @functools.cached_property
    def host_scorer(self) -> HostScorer | None:
        """The scorer in NumPy, or None if the kernel needs compiled code."""
        if not self.kernel.has_numpy_form:
            return None
        with np.errstate(all="ignore"), jax.enable_x64(True):
            vectors = as_matrix(self.vectors, "the support vectors")
            scorer = KernelScorer(self.kernel, vectors, self.coef_by_score(), self.bias)
        return scorer if scorer.tiling.is_numpy else None

    def _compiled_scorer(self) -> tuple[Matrix, Callable[[Table], Array]]:
        """Return the vectors on the default device, and a function that scores a tile there."""
        place: Callable = in_numpy if backends.current().is_cpu else jax.device_put
        vectors = as_matrix(self.vectors, "landmarks_")
        biases = np.broadcast_to(self.bias, len(self.coef))
        kernel, Z, coefs, biases = place((self.kernel, vectors, self.coef, biases))

        @np.errstate(all="ignore")
        def scores_of(rows: Table) -> Array:
            return _expansions(kernel, place(as_matrix(rows, "X", like=Z)), Z, coefs, biases)

        return Z, scores_of


@compiled_unless_numpy
def _expansions(kernel: Kernel, X: Matrix, Z: Matrix, coefs: Array, biases: Array) -> Array:
    sums = map_over(lambda coef: kernel_expansion(kernel, X, Z, coef, coef != 0), coefs)
    return sums.T + biases[None]


@dataclasses.dataclass(frozen=True, eq=False)
class FittedSVM(Fitted):
    """An exact fit, over its support vectors.

    A classifier has a score for each pair of classes, which is positive for the first. Its `coef`
    has LIBSVM's layout, as in `MulticlassModel`, and its support vectors come class by class.

    Attributes
    ----------
    vectors : matrix
        The support vectors. It is empty for a precomputed kernel.
    support : array
        Their indices among the training rows.
    counts : array
        The number of them in each class.
    training_shape : tuple
        The shape of the training input.
    coef_unit : array
        The scale of the coefficients, which lets a warm start follow a change of C.
    reports : Report
        How the solve ended. A classifier has an entry for each pair.
    votes : Votes or None
        How a classifier turns its scores into answers.
    finds_outliers : bool
        Whether it is a one-class model.
    function : MatrixFunction or None
        The function that computes a precomputed kernel's input, if the user gave one.
    """

    vectors: Table
    bias: np.ndarray
    support: np.ndarray
    counts: np.ndarray
    training_shape: tuple[int, ...]
    coef_unit: Array
    reports: Report
    votes: Votes | None = None
    finds_outliers: bool = False
    function: MatrixFunction | None = None

    def __post_init__(self) -> None:
        # A record whose parts do not agree fails here, and not at its first prediction.
        n_classes, count = len(self.counts), len(self.support)
        has_vectors = self.kernel.is_precomputed or self.vectors.shape[0] == count
        has_coef = self.coef.shape == (max(n_classes - 1, 1), count)
        has_biases = self.bias.shape == (max(math.comb(n_classes, 2), 1),)
        if not (has_vectors and has_coef and has_biases and self.counts.sum() == count):
            raise ValueError("The support vectors, coefficients and biases do not agree in number.")

    @property
    def width(self) -> int:
        """The number of columns in the rows that it scores."""
        return self.training_shape[0] if self.kernel.is_precomputed else self.vectors.shape[1]

    @property
    def sign(self) -> int:
        """The factor that gives scikit-learn's scores, which favour the second of two classes."""
        return -1 if self.votes is not None and len(self.counts) == 2 else 1

    @property
    def report(self) -> Report:
        """One report for the whole fit."""
        return self.reports if self.votes is None else self.reports.worst()

    @property
    def labels(self) -> np.ndarray:
        """The number of each support vector's class."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def coef_by_score(self) -> Table:
        count = len(self.support)
        return self.coef if len(self.bias) == 1 else self._coef_by_pair(np.arange(count), count)

    def _coef_by_pair(self, columns: np.ndarray, width: int) -> Table:
        """Return pairs × `width`, with each support vector's coefficients in one of `columns`."""
        slots, vectors = self.coef.nonzero()
        pairs = pair_of_each(self.labels, len(self.coef) + 1)[slots, vectors]
        where, shape = (pairs, columns[vectors]), (len(self.bias), width)
        if len(self.bias) > FEW_PAIRS:
            return sparse.csr_array((self.coef[slots, vectors], where), shape)
        coef = np.zeros(shape)
        coef[where] = self.coef[slots, vectors]
        return coef

    def normals(self) -> Table:
        if self.kernel.is_precomputed:
            return self._coef_by_pair(self.support, self.width)
        coef, vectors = self.coef_by_score(), self.vectors
        if sparse.issparse(vectors):
            return type(vectors)(sparse.csr_array(coef) @ vectors)
        if len(self.support) and not self.finds_outliers:
            vectors = without_offset(self.kernel, vectors)
        with serial_blas:
            return coef @ vectors

    def basis_values(self, X: Table, indices: np.ndarray) -> np.ndarray:
        if self.kernel.is_precomputed:
            return tidy(X[:, self.support[indices]], dense=True)
        return super().basis_values(X, indices)

    @functools.cached_property
    def model(self) -> Model | MulticlassModel:
        """The fit as a pytree in NumPy, padded so that nearby sizes share compiled code."""
        return self._as_pytree(sizes.bucket(len(self.support)))

    def _as_pytree(self, size: int) -> Model | MulticlassModel:
        """Return the fit as a pytree, with its support vectors repeated to make `size` rows."""
        count = len(self.support)
        if self.kernel.is_precomputed:
            # It has a column for each training row, since that is what a prediction is given.
            places, size = self.support, self.width
            X: Matrix = np.empty((0, size))
        else:
            places, blank = np.arange(count), sparse.csr_array((size, self.width))
            rows = gathered(self.vectors, np.resize(places, size)) if count else blank
            with jax.enable_x64(True):
                X = as_matrix(rows, "support_vectors_")
        coef, labels = np.zeros((len(self.coef), size)), np.zeros(size, np.int32)
        coef[:, places], labels[places] = self.coef, self.labels
        if self.votes is not None:
            return MulticlassModel(
                self.kernel, X, coef, self.bias, self.coef_unit, labels, self.reports
            )
        kind = OutlierDetector if self.finds_outliers else Model
        return kind(self.kernel, X, coef[0], self.bias[0], self.coef_unit, self.reports)

    def unpadded_model(self) -> Model | MulticlassModel:
        """Return the fit as a pytree of JAX's arrays, in JAX's current precision."""
        if not jax.enable_x64.value and len(self.support):
            refuse_rounding("support_vectors_", self.vectors, self.kernel)
        return jax.tree.map(jnp.asarray, self._as_pytree(max(len(self.support), 1)))

    def with_threshold(self, threshold: float) -> "FittedSVM":
        """Return a fit of one class or two with its boundary moved to this uncalibrated score.

        Any probabilities stay as they are.
        """
        votes = self.votes
        if votes is not None and votes.is_calibrated:
            B = votes.B - votes.A * threshold
            votes = votes._replace(B=B, costs=np.exp([0.5 * B[0], -0.5 * B[0]]))
        return dataclasses.replace(self, bias=self.bias - self.sign * threshold, votes=votes)

    def as_wide_as(self, X: Table) -> tuple["FittedSVM", Table]:
        """Return the fit and the rows, with columns of zeros added to the narrower of them.

        A LIBSVM file does not say how wide its data is, so either side may lack such columns.
        """
        width = self.width
        if X.shape[1] <= width:
            # Missing kernel values are not zeros, so they are left for the model to refuse.
            is_whole = X.shape[1] == width or self.kernel.is_precomputed
            return self, X if is_whole else widened(X, width)
        vectors, shape = widened(self.vectors, X.shape[1]), (X.shape[1], X.shape[1])
        return dataclasses.replace(self, vectors=vectors, training_shape=shape), X

    def with_feature_map(self, kernel: Mapped, X: Table) -> "FittedSVM":
        """Turn this fit to the features that `kernel` makes of X into a fit to X itself."""
        vectors = X[self.support]
        whole = dataclasses.replace(self, kernel=kernel, vectors=vectors, training_shape=X.shape)
        vars(whole)["_inner"] = self
        return whole

    @functools.cached_property
    def _inner(self) -> "FittedSVM | None":
        """The fit that scores the output of a user's function, if the rows go through one.

        For a `Mapped` kernel it holds the mapped support vectors, so that they are mapped once.
        """
        if self.function is not None:
            return dataclasses.replace(self, function=None)
        if type(self.kernel) is not Mapped:
            return None
        rows = tidy(self.vectors, dense=True)
        # With no support vector, a blank row still shows the width of the features.
        features = mapped_rows(self.kernel, rows if len(rows) else np.zeros((1, self.width)))
        return dataclasses.replace(self, kernel=self.kernel.kernel, vectors=features[: len(rows)])

    def _after_function(self, X: Table, predict: Callable[[Table], np.ndarray]) -> np.ndarray:
        """Give X to the user's function a tile at a time, and its output to `predict`."""

        def of_tile(rows: Table, indices: np.ndarray) -> np.ndarray:
            if self.function is not None:
                return predict(self.function(rows)[: len(indices)])
            rows = tidy(rows, dense=True)
            placed = rows if backends.current().is_cpu else jax.device_put(rows)
            return predict(mapped_rows(cast(Mapped, self.kernel), placed)[: len(indices)])

        return in_tiles(self.model.X, len(self.bias), X, of_tile)

    def scores(self, X: Table, then: Finish = lambda scores: scores) -> np.ndarray:
        if self._inner is not None:
            return self._after_function(X, partial(self._inner.scores, then=then))
        return super().scores(X, then)

    def classify(self, X: Table, votes: Votes, break_ties: bool) -> np.ndarray:
        """Return the class of each row, as `votes.predictions` decides it."""
        if self._inner is not None:
            inner = partial(self._inner.classify, votes=votes, break_ties=break_ties)
            return self._after_function(X, inner)
        decide = partial(votes.predictions, break_ties=break_ties)
        needs_only_signs = break_ties and not votes.is_calibrated
        is_many = needs_only_signs and X.shape[0] * len(self.support) >= MANY_VALUES
        if not (is_many and backends.current().is_cpu and self._float32_scorer):
            return self.scores(X, decide)
        # Only the rows that float32 leaves undecided need float64.
        scores = self._float32_scorer.sure_scores(X)
        classes = votes.classes[1 * (scores < 0)]
        if len(undecided := np.flatnonzero(scores == 0)):
            classes[undecided] = self.scores(X[undecided], decide)
        return classes

    def is_light_work(self, X: Table) -> bool:
        """Return whether NumPy scores these rows on the caller's thread, with no part for JAX."""
        if type(X) is not np.ndarray or not backends.current().is_cpu or not self.host_scorer:
            return False
        return len(X) * self.host_scorer.row_work < THREADED_WORK

    @functools.cached_property
    def host_scorer(self) -> HostScorer | None:
        """The scorer in NumPy, or None if the kernel needs compiled code."""
        count, n_pairs = len(self.support), len(self.bias)
        if not count:
            return None
        if self.kernel.is_precomputed:
            return HostScorer(self.normals(), self.bias)
        # A linear model predicts from its normals, unless they would take too much memory.
        if self.kernel.is_linear and n_pairs <= min(count, sizes.SCRATCH_NUMBERS // self.width):
            return HostScorer(np.asfortranarray(tidy(self.normals(), dense=True)), self.bias)
        return super().host_scorer

    @functools.cached_property
    def _float32_scorer(self) -> Float32Scorer | None:
        """The quicker scorer of two classes, if the kernel is RBF and the vectors are dense."""
        if type(self.kernel) is not RBF or len(self.bias) > 1:
            return None
        if not isinstance(vectors := getattr(self.host_scorer, "vectors", None), np.ndarray):
            return None
        return Float32Scorer(self.kernel, vectors, self.coef[0], self.bias)

    def _compiled_scorer(self) -> tuple[Matrix, Callable[[Table], Array]]:
        # Each device keeps its copy of the model. Calls that overlap may both make one.
        copies = vars(self).setdefault("_on_devices", {})
        key = (jax.default_device.value, backends.imposed())
        if key not in copies:
            copies[key] = jax.device_put(self.model)
        model = copies[key]
        if isinstance(model, MulticlassModel):
            return model.X, partial(model.decision_function, shape="ovo")
        return model.X, model.decision_function
