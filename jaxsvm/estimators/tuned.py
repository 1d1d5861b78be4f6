"""Estimators that tune their own hyperparameters by gradient descent."""

import math
import time
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm import kernels
from jaxsvm.estimators.base import POSITIVE
from jaxsvm.estimators.classifiers import SVC
from jaxsvm.estimators.devices import PLACEMENT, OnDevice
from jaxsvm.estimators.kernel_choice import NAME_OF, is_precomputed
from jaxsvm.estimators.regressors import SVR
from jaxsvm.estimators.search import Search
from jaxsvm.estimators.starts import FAMILIES, opening
from jaxsvm.estimators.training import all_or_nothing, keep_arguments, seed_of
from jaxsvm.kernels import Kernel
from jaxsvm.selection.folds import deal, fingerprints, splits_of
from jaxsvm.solvers.settings import SOLVERS

_KERNEL = [StrOptions(set(FAMILIES)), Kernel]


class _Tuned(OnDevice):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "kernel": [*_KERNEL, list, tuple],
        "degree": [Interval(Integral, 1, None, closed="left"), list, tuple],
        "per_feature": ["boolean"],
        "cv": ["cv_object"],
        "loss": [str, callable, None],
        "max_steps": [Interval(Integral, 0, None, closed="left")],
        "max_time": [*POSITIVE, None],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "solver": [StrOptions(set(SOLVERS))],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        **PLACEMENT,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune on held-out rows, and refit on all. `groups` goes to a splitter given as `cv`."""
        self._validate_params()
        with self._placed(), all_or_nothing(self) as draft:
            draft._fit(X, y, sample_weight, groups)
        return self

    def get_metadata_routing(self) -> Any:
        """It asks for `groups` if its splitter does."""
        request = super().get_metadata_routing()
        wanted = get_routing_for_object(self.cv).split.requests.get("groups")
        if wanted and request.fit.requests.get("groups") is None:
            request.fit.add_request(param="groups", alias=wanted)
        return request

    def _estimator(self, **params: Any) -> Any:
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        deadline = time.monotonic() + (self.max_time or math.inf)
        given, takes_matrix = (X, y), is_precomputed(self.kernel)
        reader = self._estimator(kernel="precomputed" if takes_matrix else "rbf")
        X, targets, sample_weight, weights = reader._read(X, y, sample_weight)
        validate_data(self, *given, skip_check_array=True)
        if n_classes := len(getattr(reader, "classes_", ())) or None:
            self.classes_ = reader.classes_
        seed = seed_of(self.random_state)
        openings = [
            opening(kernel, degree, X, targets, weights, n_classes is None)
            for kernel, degree in self._choices()
        ]

        def dealt(n_folds: int) -> np.ndarray:
            keys = fingerprints(openings[0].kernel, X, weights, seed)
            return deal(
                keys, targets if n_classes else np.zeros(len(targets)), weights > 0, n_folds
            )

        splits = splits_of(5 if self.cv is None else self.cv, *given, groups, dealt)
        options = {"loss": self.loss, "solver": self.solver, "tol": self.tol}
        options["verbose"] = True if self.verbose else None
        search = Search(X, targets, weights, splits, n_classes, seed, deadline, options)
        best = search.run(openings, self.max_steps, self.per_feature)

        self.history_, self.best_loss_ = search.history(), float(best.loss)
        kernel = jax.tree.map(
            lambda leaf: np.asarray(leaf).tolist() if not leaf.ndim else np.asarray(leaf),
            best.kernel,
        )
        params = {"C": float(best.C)} | (
            {} if best.epsilon is None else {"epsilon": float(best.epsilon)}
        )
        self.best_params_ = params | _described(kernel)
        if len(openings) > 1:
            self.best_params_["kernel"] = NAME_OF.get(type(kernel), kernel)
        self.best_estimator_ = self._estimator(**params, **_as_arguments(kernel))
        self.best_estimator_.set_params(
            solver=self.solver,
            tol=self.tol,
            verbose=self.verbose,
            device=self.device,
            n_jobs=self.n_jobs,
        )
        self.best_estimator_.fit(X, np.asarray(y).ravel(), sample_weight)
        self.__dict__.pop("feature_importances_", None)
        if self.per_feature:
            self.feature_importances_ = _importances(kernel, X, weights)

    def _choices(self) -> list[tuple[Any, int]]:
        """The discrete choices: each kernel, and for a polynomial each degree."""
        listed = [
            list(v) if isinstance(v, list | tuple) else [v] for v in (self.kernel, self.degree)
        ]
        for kernel in listed[0]:
            if not isinstance(kernel, Kernel) and kernel not in FAMILIES:
                raise ValueError(
                    f"kernel must be a kernel object or one of {FAMILIES}, got {kernel!r}."
                )
            if self.per_feature and kernel != "rbf":
                raise ValueError("per_feature=True gives a width to each feature of kernel='rbf'.")
        if not all(listed):
            raise ValueError("kernel and degree must not be empty lists.")
        return [(k, d) for k in listed[0] for d in (listed[1] if k == "poly" else listed[1][:1])]

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, accept_sparse="csr")

    def predict(self, X: Any) -> np.ndarray:
        """`best_estimator_`'s predictions."""
        X = self._checked(X)
        return self.best_estimator_.predict(X)


def _described(kernel: Any) -> dict[str, Any]:
    if type(kernel) is kernels.RBF:
        return {"gamma": kernel.gamma, "sigma": kernel.sigma}
    return dict(vars(kernel)) if type(kernel) in NAME_OF else {"kernel": kernel}


def _as_arguments(kernel: Any) -> dict[str, Any]:
    """In scikit-learn's terms, where it has them."""
    described = {name: value for name, value in _described(kernel).items() if name != "sigma"}
    if type(kernel) not in NAME_OF or np.ndim(described.get("gamma", 0)):
        return {"kernel": kernel}
    return {"kernel": NAME_OF[type(kernel)], **described}


def _importances(kernel: Any, X: Any, weights: np.ndarray) -> np.ndarray:
    """Each feature's share of the squared distances that the kernel sees."""
    X = X if isinstance(X, np.ndarray) else X.toarray()
    variances = np.average(
        (X - np.average(X, axis=0, weights=weights)) ** 2, axis=0, weights=weights
    )
    shares = variances * kernel.gamma
    return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))


class TunedSVC(ClassifierMixin, _Tuned):
    """An `SVC` whose C and kernel parameters are found by descent on a cross-validated loss.

    `class_weight="balanced"` weights the loss too, and so aims at balanced accuracy.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Tuned._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "probability": ["boolean"],
    }

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        per_feature: bool = False,
        cv: Any = 5,
        random_state: Any = None,
        degree: Any = 3,
        loss: Any = None,
        class_weight: Any = None,
        probability: bool = False,
        max_steps: int = 12,
        max_time: float | None = None,
        tol: float = 1e-3,
        solver: str = "auto",
        verbose: bool = False,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _estimator(self, **params: Any) -> SVC:
        given = {
            name: getattr(self, name) for name in ("class_weight", "probability", "random_state")
        }
        return SVC(**params, **given)

    def decision_function(self, X: Any) -> np.ndarray:
        """`best_estimator_`'s scores."""
        X = self._checked(X)
        return self.best_estimator_.decision_function(X)

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        """`best_estimator_`'s probabilities."""
        X = self._checked(X)
        return self.best_estimator_.predict_proba(X)

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """`best_estimator_`'s log probabilities."""
        X = self._checked(X)
        return self.best_estimator_.predict_log_proba(X)


class TunedSVR(RegressorMixin, _Tuned):
    """An `SVR` whose C, ε and kernel parameters are found by descent on a cross-validated loss."""

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        per_feature: bool = False,
        cv: Any = 5,
        random_state: Any = None,
        degree: Any = 3,
        loss: Any = None,
        max_steps: int = 12,
        max_time: float | None = None,
        tol: float = 1e-3,
        solver: str = "auto",
        verbose: bool = False,
        device: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _estimator(self, **params: Any) -> SVR:
        return SVR(**params)
