"""Read and write LIBSVM's model files.

A file has a header of keys and values, the line `SV`, and then a line for each support vector: its
coefficients, and its `index:value` pairs. `FittedSVM` has the same layout, but with sorted classes,
where a file has them in the order in which LIBSVM first met them.
"""

import dataclasses
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.classifiers import SVC, NuSVC
from jaxsvm.estimators.one_class import OneClassSVM
from jaxsvm.estimators.regressors import SVR, NuSVR
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.fitting.kernel_choice import arguments_of, named_kernel
from jaxsvm.io.atomic import replacing
from jaxsvm.io.libsvm_data import MAX_INDEX, parse_rows, take_columns
from jaxsvm.kernel_names import KERNELS
from jaxsvm.kernels.base import Kernel
from jaxsvm.models.fitted import FittedSVM
from jaxsvm.models.pairs import MAX_CLASSES, class_pairs, pair_numbers
from jaxsvm.models.votes import Votes
from jaxsvm.rows.matrix import Table, suits_dense, tidy
from jaxsvm.solvers.report import imported_report

# These give the estimators and the names of kernels, by LIBSVM's words for them.
TYPES = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
    "one_class": OneClassSVM,
}
LIBSVM_KERNELS = {named.libsvm: name for name, named in KERNELS.items() if named.libsvm}


def write_libsvm_model(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as `svm-train` would, at full precision. Column j is index j + 1.

    Parameters
    ----------
    estimator : estimator
        An SVC, NuSVC, SVR, NuSVR or OneClassSVM, or a search that found one.
    path : str or path-like
        The file to write. It is replaced only once the new one is complete.

    Raises
    ------
    TypeError
        If the estimator is of another kind, such as a pipeline.
    ValueError
        If LIBSVM has no such kernel, or the classes are not 32-bit integers.
    """
    check_is_fitted(estimator)
    svm = getattr(estimator, "best_estimator_", estimator)
    svm_type = next((name for name, cls in TYPES.items() if isinstance(svm, cls)), None)
    if svm_type is None:
        raise TypeError(
            f"A LIBSVM file holds one SVM and no preprocessing, not a {type(svm).__name__}."
        )
    fitted = svm._fitted
    if fitted.votes:
        fitted = _reordered(fitted, fitted.votes, fitted.votes.order)
    header = {
        "svm_type": svm_type,
        **_kernel_header(fitted.kernel),
        "nr_class": len(fitted.coef) + 1,
        "total_sv": len(fitted.support),
        "rho": -fitted.bias,
    }
    if fitted.votes:
        header |= _class_header(fitted.votes, fitted.counts)
        if svm.break_ties:
            _warn_of_other_votes(fitted.votes)

    vectors = sparse.csr_array(fitted.vectors)
    with replacing(path) as file:
        file.writelines(f"{key} {_words(value)}\n".encode() for key, value in header.items())
        file.write(b"SV\n")
        for row, coefficients in enumerate(fitted.coef.T):
            if fitted.kernel.is_precomputed:
                pairs = [f"0:{fitted.support[row] + 1}"]
            else:
                part = slice(*vectors.indptr[row : row + 2])
                entries = zip(vectors.indices[part], vectors.data[part].tolist(), strict=True)
                pairs = [f"{column + 1}:{value}" for column, value in entries]
            file.write(f"{_words(coefficients)} {' '.join(pairs)}\n".encode())


def _words(values: ArrayLike) -> str:
    """Return values between spaces, each with the digits that restore it exactly."""
    return " ".join(map(str, np.ravel(values).tolist()))


def _kernel_header(kernel: Kernel) -> dict[str, Any]:
    """Return the entries of the header that describe the kernel."""
    arguments = arguments_of(kernel) or {}
    name = KERNELS[arguments.pop("kernel")].libsvm if arguments else None
    if name is None or np.ndim(arguments.get("gamma", 0)):
        raise ValueError(
            f"LIBSVM has no kernel like this {type(kernel).__name__}; use jaxsvm.save."
        )
    return {"kernel_type": name} | arguments


def _class_header(votes: Votes, counts: np.ndarray) -> dict[str, Any]:
    """Return the entries of the header that only a classifier has."""
    labels = votes.classes
    if labels.dtype.kind not in "biuf" or (np.abs(labels.astype(float)) >= 2**31).any():
        raise ValueError("LIBSVM's class labels are 32-bit integers; encode the labels first.")
    sigmoids = {"probA": votes.A, "probB": votes.B} if votes.is_calibrated else {}
    return {"label": labels.astype(int), **sigmoids, "nr_sv": counts}


def _warn_of_other_votes(votes: Votes) -> None:
    """Warn if LIBSVM may predict other classes than a model with `break_ties=True` does."""
    if votes.is_calibrated:
        difference = (
            "LIBSVM predicts by a vote, or with -b 1 by probabilities without class weights, and "
            "this model by probabilities with any class weights, so some predictions will differ."
        )
    else:
        difference = (
            "LIBSVM gives a tied vote to the first class, and this model to the class of the "
            "largest scores, so a few predictions will differ."
        )
    if votes.is_calibrated or len(votes.classes) > 2:
        warnings.warn(f"{difference} With break_ties=False, both agree.", stacklevel=3)


def _reordered(fitted: FittedSVM, votes: Votes, order: np.ndarray) -> FittedSVM:
    """Return a classifier with class `order[i]` in place i. A reversed pair changes its sign."""
    n_classes, new_place = len(order), np.argsort(order)
    first, second = class_pairs(n_classes)
    pairs = pair_numbers(n_classes)[order[first], order[second]]
    signs = np.sign(order[second] - order[first])
    votes = votes._replace(classes=votes.classes[order], order=new_place[votes.order])
    if votes.is_calibrated:
        votes = votes._replace(A=votes.A[pairs], B=signs * votes.B[pairs])

    classes = np.repeat(np.arange(n_classes), fitted.counts)
    moved = np.argsort(new_place[classes], kind="stable")
    # A vector's coefficient j is against class j below its own class, and j + 1 from there on.
    own, slots = classes[moved], np.arange(n_classes - 1)[:, None]
    is_later = slots >= new_place[own]
    others = order[slots + is_later]
    coef = fitted.coef[others - (others > own), moved]
    has_rows = not fitted.kernel.is_precomputed
    return dataclasses.replace(
        fitted,
        vectors=fitted.vectors[moved] if has_rows else fitted.vectors,
        support=fitted.support if has_rows else fitted.support[moved],
        coef=np.where(is_later == (others > own), coef, -coef),
        bias=signs * fitted.bias[pairs],
        counts=fitted.counts[order],
        votes=votes,
    )


def read_libsvm_model(path: str | os.PathLike[str]) -> BaseSVM:
    """Read a model file that LIBSVM's `svm-train` or `write_libsvm_model` wrote.

    Index j + 1 is column j, unless the file uses index 0. The file does not record the width of
    its data, so X may have any width. Nor does it record the training rows' numbers, C or ν.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    SVC, NuSVC, SVR, NuSVR or OneClassSVM
        A fitted estimator that predicts as LIBSVM does with this file.

    Raises
    ------
    ValueError
        If the file is damaged, cut short or of another format.
    """
    return read_indexed_model(path)[0]


def is_libsvm_model(path: str | os.PathLike[str]) -> bool:
    """Return whether a file starts as a LIBSVM model does, and not as a ZIP archive."""
    with open(path, "rb") as file:
        start = file.read(4096)
    return not start.startswith(b"PK") and b"svm_type" in start


def read_indexed_model(path: str | os.PathLike[str]) -> tuple[BaseSVM, int]:
    """Return the estimator of `read_libsvm_model`, and the index of its first column."""
    try:
        lines = [line.strip() for line in Path(path).read_text("utf-8-sig").split("\n")]
        if "SV" not in lines:
            raise ValueError("it has no line 'SV'")
        if lines[-1]:
            raise ValueError("its last line has no line end, so it may have been cut short")
        end = lines.index("SV")
        entries = (line.split() for line in lines[:end] if line)
        vectors = {number: line for number, line in enumerate(lines[end + 1 :], end + 2) if line}
        return _estimator(_Header((key, values) for key, *values in entries), vectors)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{os.fspath(path)} is not a whole LIBSVM model file: {error}") from error


class _Header(dict[str, list[str]]):
    """The words that follow each key in a file's header, which are checked as they are read."""

    def numbers(self, key: str, count: int = 1, kind: type = float) -> np.ndarray:
        """Return the `count` finite numbers of an entry."""
        if len(self.get(key, [])) != count:
            raise ValueError(f"{key} must have {count} value{'s' * (count != 1)}")
        values: np.ndarray = np.array([kind(word) for word in self[key]], kind)
        if not np.isfinite(values).all():
            raise ValueError(f"{key} is not finite")
        return values

    def choice(self, key: str, choices: dict[str, Any]) -> Any:
        """Return what `choices` has for the word of an entry."""
        if (word := " ".join(self.get(key, []))) not in choices:
            raise ValueError(f"{key} must be one of {', '.join(choices)}")
        return choices[word]


def _estimator(header: _Header, lines: dict[int, str]) -> tuple[BaseSVM, int]:
    """Check a file's header against its numbered lines of support vectors, and build the model."""
    name = header.choice("kernel_type", LIBSVM_KERNELS)
    arguments = {
        key: header.numbers(key, kind=int if key == "degree" else float).item()
        for key in KERNELS[name].arguments
    }
    svm = header.choice("svm_type", TYPES)(kernel=name, **arguments)
    svm._validate_params()
    n_classes, total = (header.numbers(key, kind=int).item() for key in ("nr_class", "total_sv"))
    if not 2 <= n_classes <= (MAX_CLASSES if is_classifier(svm) else 2):
        raise ValueError(f"nr_class cannot be {n_classes}")
    if total != len(lines):
        raise ValueError(f"total_sv is {total}, but it has {len(lines)} support vectors")
    n_pairs = n_classes * (n_classes - 1) // 2
    votes, counts, shape = None, np.array([total]), tuple[int, ...]()
    if is_classifier(svm):
        labels, counts = (header.numbers(key, n_classes, int) for key in ("label", "nr_sv"))
        if len(set(labels)) < n_classes or (counts < 0).any() or counts.sum() != total:
            raise ValueError("label must not repeat, and nr_sv must add up to total_sv")
        votes, shape = Votes.of(labels), (n_pairs,)
        if "probA" in header:
            A, B = (header.numbers(key, n_pairs) for key in ("probA", "probB"))
            votes = votes._replace(A=A, B=B)

    svm._gamma = arguments.get("gamma", 0.0)
    kernel = named_kernel(name, svm._gamma, svm.degree, svm.coef0)
    coef, by_index = _support_vectors(lines, n_classes - 1)
    first_index = int(kernel.is_precomputed or not (by_index.indices == 0).any())
    vectors, support, training_shape = _as_training_rows(by_index, kernel, first_index)
    svm._fitted = FittedSVM(
        kernel=kernel,
        vectors=vectors,
        coef=coef,
        bias=-header.numbers("rho", n_pairs),
        support=support,
        counts=counts.astype(np.int32),
        training_shape=training_shape,
        coef_unit=np.ones(shape),
        reports=imported_report(shape),
        finds_outliers=isinstance(svm, OneClassSVM),
    )
    if votes:
        svm._fitted = _reordered(svm._fitted, votes, np.argsort(votes.classes))
        svm.set_params(break_ties=False, probability=votes.is_calibrated)
        svm.classes_ = np.sort(votes.classes)
    return svm, first_index


def _support_vectors(lines: dict[int, str], n_coef: int) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return the coefficients, and the vectors with a column for each index from 0."""
    if not lines:  # A regression whose targets all lie within ε has none.
        return np.empty((n_coef, 0)), sparse.csr_matrix((0, 1))
    parts = {number: line.split(maxsplit=n_coef) for number, line in lines.items()}
    if any(len(part) < n_coef for part in parts.values()):
        raise ValueError(f"each support vector needs {n_coef} coefficients")
    coef = np.array([part[:n_coef] for part in parts.values()], float)
    if not np.isfinite(coef).all():
        raise ValueError("a coefficient is not finite")
    # With a label in place of its coefficients, a support vector is a row of data.
    rows = ((number, " ".join(["0", *part[n_coef:]])) for number, part in parts.items())
    return coef.T, parse_rows(rows, largest=sys.float_info.max).matrix


def _as_training_rows(
    vectors: sparse.csr_matrix, kernel: Kernel, first_index: int
) -> tuple[Table, np.ndarray, tuple[int, ...]]:
    """Return the support vectors, their rows' numbers, and X's shape as far as it is known."""
    if kernel.is_precomputed:
        numbers = vectors[:, 0].toarray().ravel()
        if ((numbers < 1) | (numbers > MAX_INDEX)).any():
            raise ValueError("with a precomputed kernel, each support vector is 0:ROW")
        return np.empty((0, 0)), numbers.astype(np.int32) - 1, (int(numbers.max(initial=1)),) * 2
    vectors = take_columns(vectors, first_index, max(vectors.shape[1] - first_index, 1))
    support = np.arange(vectors.shape[0], dtype=np.int32)
    return tidy(vectors, dense=suits_dense(vectors)), support, vectors.shape
