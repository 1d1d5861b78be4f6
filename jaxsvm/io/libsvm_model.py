"""Read and write LIBSVM's model files."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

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

TYPES = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
    "one_class": OneClassSVM,
}
LIBSVM_KERNELS = {named.libsvm: name for name, named in KERNELS.items() if named.libsvm}


class _Pairs(NamedTuple):
    """The parts of a model that depend on the order of its classes, in LIBSVM's signs.

    A model without classes counts as having one group of support vectors and one pair.
    """

    counts: np.ndarray  # the number of support vectors in each class
    vectors: np.ndarray  # which support vector is in each place
    coef: np.ndarray  # each vector's coefficient against each other class
    rho: np.ndarray  # minus each pair's bias
    A: np.ndarray  # the slope of each pair's Platt sigmoid, or empty
    B: np.ndarray  # the offset of each pair's Platt sigmoid, or empty

    def reordered(self, order: np.ndarray) -> "_Pairs":
        """Return the model with class `order[i]` in place i. A reversed pair changes its sign."""
        k, (first, second) = len(order), class_pairs(len(order))
        source = pair_numbers(k)[order[first], order[second]]
        sign = np.sign(order[second] - order[first])
        members = np.split(np.arange(len(self.vectors)), np.cumsum(self.counts)[:-1])
        blocks = []
        for place, own in enumerate(order):
            others = np.delete(order, place)
            flipped = (others > own) != (np.arange(k - 1) >= place)
            block = self.coef[np.ix_(others - (others > own), members[own])]
            blocks.append(np.where(flipped[:, None], -block, block))
        vectors = self.vectors[np.concatenate([members[own] for own in order])]
        A, B = (self.A[source], sign * self.B[source]) if len(self.A) else (self.A, self.B)
        return _Pairs(self.counts[order], vectors, np.hstack(blocks), sign * self.rho[source], A, B)


def write_libsvm_model(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as `svm-train` would, at full precision. Column j is index j + 1.

    Args:
        estimator: an SVC, NuSVC, SVR, NuSVR or OneClassSVM, or a search that found one.
        path: the file to write. It is replaced only once the new one is complete.

    Raises:
        TypeError: the estimator is of another kind, such as a pipeline.
        ValueError: LIBSVM has no such kernel, or the classes are not 32-bit integers.
    """
    check_is_fitted(estimator)
    svm = getattr(estimator, "best_estimator_", estimator)
    svm_type = next((name for name, cls in TYPES.items() if isinstance(svm, cls)), None)
    if svm_type is None:
        raise TypeError(
            f"A LIBSVM file holds one SVM and no preprocessing, not a {type(svm).__name__}."
        )
    fitted, none, of_classes = svm._fitted, np.empty(0), {}
    header = {"svm_type": svm_type, **_kernel_header(fitted.kernel)}
    coef, places = fitted.coef, np.arange(len(fitted.support))
    pairs = _Pairs(fitted.counts, places, coef, -fitted.bias, none, none)
    if votes := fitted.votes:
        labels = votes.classes
        if labels.dtype.kind not in "biuf" or (np.abs(labels.astype(float)) >= 2**31).any():
            raise ValueError("LIBSVM's class labels are 32-bit integers; encode the labels first.")
        pairs = pairs._replace(A=votes.A, B=votes.B).reordered(votes.order)
        of_classes = {"label": labels[votes.order].astype(int)}
        of_classes |= {"probA": pairs.A, "probB": pairs.B} if len(pairs.A) else {}
        of_classes["nr_sv"] = pairs.counts
        if svm.break_ties and (difference := _difference_in_votes(votes)):
            warnings.warn(f"{difference} With break_ties=False, both agree.", stacklevel=2)
    header |= {"nr_class": len(coef) + 1, "total_sv": len(places), "rho": pairs.rho, **of_classes}

    def words(values: ArrayLike) -> str:
        return " ".join(map(str, np.ravel(values).tolist()))

    vectors = sparse.csr_array(fitted.vectors)
    with replacing(path) as file:
        file.writelines(f"{key} {words(value)}\n".encode() for key, value in header.items())
        file.write(b"SV\n")
        for row, column in zip(pairs.vectors, pairs.coef.T, strict=True):
            if header["kernel_type"] == "precomputed":
                entries = [(0, fitted.support[row] + 1)]
            else:
                part = slice(*vectors.indptr[row : row + 2])
                entries = list(
                    zip(vectors.indices[part] + 1, vectors.data[part].tolist(), strict=True)
                )
            file.write(f"{words(column)} {' '.join(f'{k}:{v}' for k, v in entries)}\n".encode())


def _difference_in_votes(votes: Votes) -> str | None:
    """Say why LIBSVM may predict other classes than this model does, if it may."""
    if votes.is_calibrated:
        return (
            "LIBSVM predicts by a vote, or with -b 1 by probabilities without class weights, and "
            "this model by probabilities with any class weights, so some predictions will differ."
        )
    if len(votes.classes) > 2:
        return (
            "LIBSVM gives a tied vote to the first class, and this model to the class of the "
            "largest scores, so a few predictions will differ."
        )
    return None


def _kernel_header(kernel: Kernel) -> dict[str, Any]:
    """Return the entries of the header that describe the kernel."""
    arguments = arguments_of(kernel) or {}
    name = KERNELS[arguments.pop("kernel")].libsvm if arguments else None
    if name is None or np.ndim(arguments.get("gamma", 0)):
        raise ValueError(
            f"LIBSVM has no kernel like this {type(kernel).__name__}; use jaxsvm.save."
        )
    return {"kernel_type": name} | arguments


def read_libsvm_model(path: str | os.PathLike[str]) -> BaseSVM:
    """Return a fitted estimator that predicts as LIBSVM does with the model file at `path`.

    Index j + 1 is column j, unless the file uses index 0. The file does not record the width of
    its data, so X may have any width, nor the training rows' numbers, C or ν.

    Raises:
        ValueError: the file is damaged, cut short or of another format.
    """
    return read_indexed_model(path)[0]


def is_libsvm_model(path: str | os.PathLike[str]) -> bool:
    """Return whether a file starts as a LIBSVM model does, and not as a ZIP archive."""
    with open(path, "rb") as file:
        start = file.read(4096)
    return not start.startswith(b"PK") and b"svm_type" in start


def read_indexed_model(path: str | os.PathLike[str]) -> tuple[BaseSVM, int]:
    """Return the estimator of `read_libsvm_model`, and the index of its first column."""
    content = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    lines = [line.strip() for line in content.splitlines()]
    try:
        if b"SV" not in lines:
            raise ValueError("it has no line 'SV'")
        if lines[-1] and not content.endswith((b"\n", b"\r")):
            raise ValueError("its last line has no line end, so it may have been cut short")
        end = lines.index(b"SV")
        rows = [(number, line.decode()) for number, line in enumerate(lines, 1) if line]
        entries = (line.split() for number, line in rows if number <= end)
        header = {key: values for key, *values in entries}
        return _estimator(header, [(number, line) for number, line in rows if number > end + 1])
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{os.fspath(path)} is not a whole LIBSVM model file: {error}") from error


def _estimator(header: dict[str, list[str]], lines: list[tuple[int, str]]) -> tuple[BaseSVM, int]:
    """Check a file's header against its numbered lines of support vectors, and build the model."""

    def numbers(key: str, count: int, kind: type = float) -> np.ndarray:
        if len(header.get(key, [])) != count:
            raise ValueError(f"{key} must have {count} value{'s' * (count != 1)}")
        values: np.ndarray = np.array([kind(word) for word in header[key]], kind)
        if not np.isfinite(values).all():
            raise ValueError(f"{key} is not finite")
        return values

    def choice(key: str, choices: dict[str, Any]) -> Any:
        if (word := " ".join(header.get(key, []))) not in choices:
            raise ValueError(f"{key} must be one of {', '.join(choices)}")
        return choices[word]

    keys = KERNELS[name := choice("kernel_type", LIBSVM_KERNELS)].arguments
    arguments = {key: numbers(key, 1, int if key == "degree" else float).item() for key in keys}
    svm = choice("svm_type", TYPES)(kernel=name, **arguments)
    svm._validate_params()
    k, total = numbers("nr_class", 1, int).item(), numbers("total_sv", 1, int).item()
    if not 2 <= k <= (MAX_CLASSES if is_classifier(svm) else 2):
        raise ValueError(f"nr_class cannot be {k}")
    if total != len(lines):
        raise ValueError(f"total_sv is {total}, but it has {len(lines)} support vectors")
    n_pairs, none = k * (k - 1) // 2, np.empty(0)
    coef, vectors = _support_vectors(lines, k - 1)
    pairs = _Pairs(np.array([total]), np.arange(total), coef, numbers("rho", n_pairs), none, none)

    votes = None
    if is_classifier(svm):
        labels, counts = numbers("label", k, int), numbers("nr_sv", k, int)
        if len(set(labels)) < k or (counts < 0).any() or counts.sum() != total:
            raise ValueError("label must not repeat, and nr_sv must add up to total_sv")
        if "probA" in header:
            pairs = pairs._replace(A=numbers("probA", n_pairs), B=numbers("probB", n_pairs))
        order = np.argsort(labels)
        pairs = pairs._replace(counts=counts).reordered(order)
        svm.set_params(break_ties=False, probability="probA" in header)
        votes = Votes(labels[order], np.argsort(order), pairs.A, pairs.B, 1.0)
        svm.classes_ = votes.classes

    first_index = int(name == "precomputed" or not (vectors.indices == 0).any())
    vectors, support, training_shape = _as_training_rows(vectors[pairs.vectors], name, first_index)
    svm._gamma, shape = arguments.get("gamma", 0.0), (n_pairs,) if votes else ()
    svm._fitted = FittedSVM(
        kernel=named_kernel(name, svm._gamma, svm.degree, svm.coef0),
        vectors=vectors,
        coef=pairs.coef,
        bias=-pairs.rho,
        support=support,
        counts=pairs.counts.astype(np.int32),
        training_shape=training_shape,
        coef_unit=np.ones(shape),
        reports=imported_report(shape),
        votes=votes,
        finds_outliers=isinstance(svm, OneClassSVM),
    )
    return svm, first_index


def _support_vectors(
    lines: list[tuple[int, str]], n_coef: int
) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return the coefficients, and the vectors with a column for each index from 0."""
    if not lines:  # A regression whose targets all lie within ε has none.
        return np.empty((n_coef, 0)), sparse.csr_matrix((0, 1))
    parts = {number: line.split(maxsplit=n_coef) for number, line in lines}
    if any(len(part) < n_coef for part in parts.values()):
        raise ValueError(f"each support vector needs {n_coef} coefficients")
    coef = np.array([part[:n_coef] for part in parts.values()], float)
    if not np.isfinite(coef).all():
        raise ValueError("a coefficient is not finite")
    # With a label in place of its coefficients, a support vector is a row of data.
    rows = ((number, " ".join(["0", *part[n_coef:]])) for number, part in parts.items())
    return coef.T, parse_rows(rows, largest=sys.float_info.max).matrix


def _as_training_rows(
    vectors: sparse.csr_matrix, kernel: str, first_index: int
) -> tuple[Table, np.ndarray, tuple[int, ...]]:
    """Return the support vectors, their rows' numbers, and X's shape as far as it is known."""
    if kernel == "precomputed":
        numbers = vectors[:, 0].toarray().ravel()
        if ((numbers < 1) | (numbers > MAX_INDEX)).any():
            raise ValueError("with a precomputed kernel, each support vector is 0:ROW")
        return np.empty((0, 0)), numbers.astype(np.int32) - 1, (int(numbers.max(initial=1)),) * 2
    vectors = take_columns(vectors, first_index, max(vectors.shape[1] - first_index, 1))
    support = np.arange(vectors.shape[0], dtype=np.int32)
    return tidy(vectors, dense=suits_dense(vectors)), support, vectors.shape
