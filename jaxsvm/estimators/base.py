"""What every estimator and tuner shares: its device, its budget, and a fit that fails cleanly."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self, TypeVar

import jax
import joblib
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval

from jaxsvm.estimators.arguments import POSITIVE, Arguments, argument, at_least
from jaxsvm.estimators.inputs import new_rows
from jaxsvm.estimators.placement import Device, Work, default_for, name_of, resolve
from jaxsvm.fitting.kernel_choice import is_precomputed
from jaxsvm.kernels import Kernel
from jaxsvm.kernels.fields import fields_by_name, with_field
from jaxsvm.kernels.traces import float64_enabled
from jaxsvm.kernels.tracing import flattened, holds_function, row_type_of, traced_for
from jaxsvm.rows.matrix import MatrixLike, Table, tidy
from jaxsvm.runtime import process, threads
from jaxsvm.selection.metrics import accuracy
from jaxsvm.solvers.settings import Controls
from jaxsvm.storage.pickles import Stored

E = TypeVar("E")
K = TypeVar("K")

# joblib reads some files to find a container's quota of CPUs, so its answer is kept.
_cpu_quota = functools.cache(joblib.cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """Return the threads for `n_jobs`. As in joblib, −1 is every core and −2 all but one.

    None stands for joblib's own setting, or else for −1.
    """
    count = n_jobs or joblib.parallel.get_active_backend()[1] or -1
    return count if count > 0 else max(min(threads.usable_cores(), _cpu_quota()) + 1 + count, 1)


@contextlib.contextmanager
def all_or_nothing(estimator: E) -> Iterator[E]:
    """Yield a draft to fit, which replaces the estimator's state only if the fit succeeds."""
    draft = object.__new__(type(estimator))
    vars(draft).update(vars(estimator))
    yield draft
    estimator.__dict__ = draft.__dict__


class Estimator(Arguments, Stored, BaseEstimator):
    """The base of every estimator and tuner, which says where it computes and for how long.

    Parameters
    ----------
    tol : float, default=1e-3
        The violation of the KKT conditions at which a fit stops, as in LIBSVM.
    max_time : float or None, default=None
        A budget in seconds, compilation included. A fit that it cuts short warns, and keeps the
        best model so far.
    verbose : bool or int, default=False
        Whether to show a progress bar. Long work shows one on a terminal anyway.
    device : str, jax.Device, jax.sharding.Mesh or None, default=None
        Where to compute: a device, a name such as "gpu:1", or a mesh to share the work over. By
        default it is the CPU or the GPU, whichever should end sooner.
    n_jobs : int or None, default=None
        The number of threads on a CPU, counted as in joblib. By default it is joblib's setting,
        or else every core that the process may use.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of the training rows.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if the rows came as a frame with names of text.
    """

    tol: float = argument(1e-3, POSITIVE)
    max_time: float | None = argument(None, POSITIVE, None)
    verbose: bool | int = argument(False, "verbose")
    device: str | Device | Mesh | None = argument(None, None, str, jax.Device, Mesh)
    n_jobs: int | None = argument(
        None, Interval(Integral, None, 0, closed="neither"), at_least(1), None
    )

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """Cache the names, which scikit-learn would find again in each `clone` and `get_params`."""
        return super()._get_param_names()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's arguments.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add the fields of a kernel object, such as `kernel__sigma`.

        Returns
        -------
        dict
            Each argument's value, by its name.
        """
        params = super().get_params(deep)
        if deep and isinstance(kernel := params.get("kernel"), Kernel):
            params |= {f"kernel__{name}": value for name, value in fields_by_name(kernel).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change some of the estimator's arguments.

        Parameters
        ----------
        **params
            New values, by the names that `get_params` gives. A kernel object is never changed in
            place: setting one of its fields replaces it with a copy.

        Returns
        -------
        self
            The estimator.
        """
        kernel: Any = params.get("kernel", getattr(self, "kernel", None))
        # A part of the kernel is replaced before its own fields are set.
        for name in sorted(params, key=len) if isinstance(kernel, Kernel) else ():
            if name.startswith("kernel__"):
                kernel = with_field(kernel, name.removeprefix("kernel__"), params.pop(name))
                params["kernel"] = kernel
        # A callable kernel may have parameters of its own, which scikit-learn sets.
        nested = [name for name in params if name.startswith("kernel__")]
        if nested and not hasattr(kernel, "set_params"):
            raise ValueError(f"{nested[0]} needs a kernel object, such as kernels.RBF(1.0).")
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(getattr(self, "kernel", None))
        tags.input_tags.sparse = True
        return tags

    @contextlib.contextmanager
    def _placed(self, work: Work) -> Iterator[None]:
        """Run the block in float64, on the device and the threads that suit this work."""
        process.enter()
        with threads.limit(thread_count(self.n_jobs)):
            device = default_for(work) if self.device is None else resolve(self.device)
            with jax.default_device(device or jax.default_device.value), float64_enabled():
                yield

    @contextlib.contextmanager
    def _fitting(self, work: Work) -> Iterator[Self]:
        """Check the arguments, and yield a draft to fit on the device that suits this work."""
        self._validate_params()
        with self._placed(work), all_or_nothing(self) as draft:
            yield draft

    def _flattened(self, X: MatrixLike) -> MatrixLike:
        """Return training rows as a matrix. A kernel's function may take rows of any shape."""
        if not holds_function(getattr(self, "kernel", None)):
            return X
        self._row_type = row_type_of(X)
        return flattened(X, self._row_type)

    def _traced(self, kernel: K) -> K:
        """Return the kernel with its functions as they are now, for the rows of `_flattened`."""
        return traced_for(kernel, self._row_type) if holds_function(kernel) else kernel

    def _validate_rows(self, X: MatrixLike) -> Table:
        """Check new rows against the columns of training."""
        return tidy(new_rows(self, X))

    def _placement(self) -> dict[str, Any]:
        """Return the arguments that a tuner passes on to the estimators that it fits."""
        return {name: getattr(self, name) for name in ("verbose", "device", "n_jobs")}

    def _controls(self) -> Controls:
        return Controls(
            max_time=self.max_time, verbose=True if self.verbose else None, mesh=self._mesh
        )

    @property
    def _mesh(self) -> Mesh | None:
        return self.device if isinstance(self.device, Mesh) else None

    def __sklearn_clone__(self) -> Self:
        """Share a device with the clone. JAX's devices can be neither copied nor pickled."""
        if not isinstance(self.device, jax.Device | Mesh):
            return super().__sklearn_clone__()
        return copy.copy(self).__sklearn_clone__().set_params(device=self.device)

    def __getstate__(self) -> dict[str, object]:
        """Store a device by its name."""
        state = super().__getstate__()
        if isinstance(self.device, jax.Device | Mesh):
            return state | {"device": name_of(resolve(self.device))}
        return state


class ScoredByAccuracy(ClassifierMixin):
    """A classifier whose `score` does without scikit-learn's metrics, which are slow to import."""

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            New rows, with the columns of training.
        y : array of shape (n_rows,)
            Their true classes.
        sample_weight : array of shape (n_rows,) or None, default=None
            How much each row counts.

        Returns
        -------
        float
            The share of the rows whose class is predicted correctly.
        """
        predicted = self.predict(X)
        # Labels like the predictions need none of the checks, which outlast the prediction.
        is_alike = (
            type(y) is np.ndarray and y.shape == predicted.shape and y.dtype == predicted.dtype
        )
        if is_alike and predicted.dtype.kind in "iubU" and sample_weight is None:
            return float(np.count_nonzero(y == predicted) / len(predicted))
        return accuracy(y, predicted, sample_weight)
