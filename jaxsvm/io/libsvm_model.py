"""LIBSVM's model files."""

import io
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.datasets import load_svmlight_file
from sklearn.utils.validation import check_is_fitted

from jaxsvm.estimators.classifiers import SVC, NuSVC
from jaxsvm.estimators.kernel_choice import NAME_OF, named_kernel
from jaxsvm.estimators.one_class import OneClassSVM
from jaxsvm.estimators.regressors import SVR, NuSVR
from jaxsvm.estimators.training import tidy
from jaxsvm.io.atomic import replacing
from jaxsvm.io.libsvm_data import MAX_INDEX
from jaxsvm.models.multiclass import MAX_CLASSES
from jaxsvm.models.tasks import class_pairs, pair_numbers
from jaxsvm.rows.matrix import suits_dense
from jaxsvm.solvers.report import imported_report

TYPES = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
    "one_class": OneClassSVM,
}
# Each kernel's name here, and the parameters that its file must give.
KERNELS = {
    "linear": ("linear", ()),
    "polynomial": ("poly", ("degree", "gamma", "coef0")),
    "rbf": ("rbf", ("gamma",)),
    "sigmoid": ("sigmoid", ("gamma", "coef0")),
    "precomputed": ("precomputed", ()),
}


class _Pairs(NamedTuple):
    """What depends on the order of the classes, in LIBSVM's signs. Regression has one "class"."""

    counts: np.ndarray
    vectors: np.ndarray  # which support vector is in each place
    coef: np.ndarray
    rho: np.ndarray
    A: np.ndarray
    B: np.ndarray

    def reordered(self, order: np.ndarray) -> "_Pairs":
        """With the class `order[i]` in place i."""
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


def write_libsvm_model(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as `svm-train` would, at full precision. Column j is index j + 1."""
    check_is_fitted(estimator)
    svm = getattr(estimator, "best_estimator_", estimator)
    svm_type = next((name for name, cls in TYPES.items() if isinstance(svm, cls)), None)
    if svm_type is None:
        raise TypeError(
            f"A LIBSVM file holds one SVM and no preprocessing, not a {type(svm).__name__}."
        )
    header = {"svm_type": svm_type, **_kernel_header(svm._kernel)}
    coef, none = svm._sign * tidy(svm.dual_coef_, dense=True), np.empty(0)
    places, rho = np.arange(len(svm.support_)), -svm._sign * svm.intercept_
    pairs, of_classes = _Pairs(svm.n_support_, places, coef, rho, none, none), {}
    if is_classifier(svm):
        labels = svm.classes_
        if labels.dtype.kind not in "biuf" or (np.abs(labels.astype(float)) >= 2**31).any():
            raise ValueError("LIBSVM's class labels are 32-bit integers; encode the labels first.")
        pairs = pairs._replace(A=svm.probA_, B=svm.probB_).reordered(svm._vote_order)
        of_classes = {"label": labels[svm._vote_order].astype(int)}
        of_classes |= {"probA": pairs.A, "probB": pairs.B} if len(pairs.A) else {}
        of_classes["nr_sv"] = pairs.counts
        if difference := _difference_in_votes(svm):
            warnings.warn(f"{difference} With break_ties=False, both agree.", stacklevel=2)
    header |= {"nr_class": len(coef) + 1, "total_sv": len(places), "rho": pairs.rho, **of_classes}

    def words(values: Any) -> str:
        return " ".join(map(str, np.ravel(values).tolist()))

    vectors = sparse.csr_array(svm.support_vectors_)
    with replacing(path) as file:
        file.writelines(f"{key} {words(value)}\n".encode() for key, value in header.items())
        file.write(b"SV\n")
        for row, column in zip(pairs.vectors, pairs.coef.T, strict=True):
            if header["kernel_type"] == "precomputed":
                entries = [(0, svm.support_[row] + 1)]
            else:
                part = slice(*vectors.indptr[row : row + 2])
                entries = list(
                    zip(vectors.indices[part] + 1, vectors.data[part].tolist(), strict=True)
                )
            file.write(f"{words(column)} {' '.join(f'{k}:{v}' for k, v in entries)}\n".encode())


def _difference_in_votes(svm: Any) -> str | None:
    if svm.break_ties and len(svm.probA_):
        return (
            "LIBSVM predicts by a vote, or with -b 1 by probabilities without class weights, and "
            "this model by probabilities with any class weights, so some predictions will differ."
        )
    if svm.break_ties and len(svm.classes_) > 2:
        return (
            "LIBSVM gives a tied vote to the first class, and this model to the class of the "
            "largest scores, so a few predictions will differ."
        )
    return None


def _kernel_header(kernel: Any) -> dict[str, Any]:
    own = NAME_OF.get(type(kernel))
    name = next((name for name, (ours, _) in KERNELS.items() if ours == own), None)
    if name is None or np.ndim(getattr(kernel, "gamma", 0)):
        raise ValueError(
            f"LIBSVM has no kernel like this {type(kernel).__name__}; use jaxsvm.save."
        )
    return {"kernel_type": name} | {key: getattr(kernel, key) for key in KERNELS[name][1]}


def read_libsvm_model(path: str | os.PathLike[str]) -> Any:
    """The estimator that predicts as LIBSVM does with this file.

    Index j + 1 is column j, unless the file uses index 0. The file does not record the width of
    its data, so X may have any width, nor the training rows' numbers, C or ν.
    """
    return read_indexed_model(path)[0]


def is_libsvm_model(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        start = file.read(4096)
    return not start.startswith(b"PK") and b"svm_type" in start


def read_indexed_model(path: str | os.PathLike[str]) -> tuple[Any, int]:
    """The estimator, and the index of its first column."""
    content = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    lines = [line.strip() for line in content.splitlines()]
    try:
        if b"SV" not in lines:
            raise ValueError("it has no line 'SV'")
        if lines[-1] and not content.endswith((b"\n", b"\r")):
            raise ValueError("its last line has no line end, so it may have been cut short")
        end = lines.index(b"SV")
        header = {
            key: values for key, *values in (line.decode().split() for line in lines[:end] if line)
        }
        return _estimator(header, [line for line in lines[end + 1 :] if line])
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{os.fspath(path)} is not a whole LIBSVM model file: {error}") from error


def _estimator(header: dict[str, list[str]], lines: list[bytes]) -> tuple[Any, int]:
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

    name, keys = choice("kernel_type", KERNELS)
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

    if is_classifier(svm):
        labels, counts = numbers("label", k, int), numbers("nr_sv", k, int)
        if len(set(labels)) < k or (counts < 0).any() or counts.sum() != total:
            raise ValueError("label must not repeat, and nr_sv must add up to total_sv")
        if "probA" in header:
            pairs = pairs._replace(A=numbers("probA", n_pairs), B=numbers("probB", n_pairs))
        order = np.argsort(labels)
        pairs = pairs._replace(counts=counts).reordered(order)
        svm.set_params(break_ties=False, probability="probA" in header)
        svm.classes_, svm._vote_order, svm._costs = labels[order], np.argsort(order), 1.0
        svm.probA_, svm.probB_, svm._pair_reports = pairs.A, pairs.B, imported_report((n_pairs,))
    first_index = int(name == "precomputed" or not (vectors.indices == 0).any())
    _set_vectors(svm, vectors[pairs.vectors], first_index)
    svm.dual_coef_, svm.intercept_ = svm._sign * pairs.coef, -svm._sign * pairs.rho
    svm.n_support_, svm.report_, svm.fit_status_ = (
        pairs.counts.astype(np.int32),
        imported_report(()),
        0,
    )
    if isinstance(svm, OneClassSVM):
        svm.offset_ = -svm.intercept_
    svm._gamma, svm._function, svm._function_rows = arguments.get("gamma", 0.0), None, None
    svm._kernel = named_kernel(name, svm._gamma, svm.degree, svm.coef0)
    svm._coef_unit = np.ones(n_pairs if is_classifier(svm) else ())
    svm._rebuild()
    return svm, first_index


def _support_vectors(lines: list[bytes], n_coef: int) -> tuple[np.ndarray, Any]:
    """The coefficients, and the vectors with a column for each index from 0."""
    parts = [line.split(maxsplit=n_coef) for line in lines]
    if any(len(part) < n_coef for part in parts):
        raise ValueError(f"each support vector needs {n_coef} coefficients")
    coef = np.array([[float(word) for word in part[:n_coef]] for part in parts]).reshape(-1, n_coef)
    text = b"".join(b"0 " + b"".join(part[n_coef:]) + b"\n" for part in parts)
    vectors, _ = load_svmlight_file(io.BytesIO(text), zero_based=True)
    if vectors.shape[1] > MAX_INDEX + 1:
        raise ValueError(f"an index is over the limit of {MAX_INDEX:,}")
    if not (np.isfinite(coef).all() and np.isfinite(vectors.data).all()):
        raise ValueError("a support vector is not finite")
    return coef.T, vectors


def _set_vectors(svm: Any, vectors: Any, first_index: int) -> None:
    if svm.kernel == "precomputed":
        numbers = vectors[:, 0].toarray().ravel()
        if ((numbers < 1) | (numbers > MAX_INDEX)).any():
            raise ValueError("with a precomputed kernel, each support vector is 0:ROW")
        svm.support_, svm.support_vectors_ = numbers.astype(np.int32) - 1, np.empty((0, 0))
        svm.shape_fit_ = (int(numbers.max(initial=1)),) * 2
        return
    if first_index:
        shape = (vectors.shape[0], max(vectors.shape[1] - 1, 1))
        vectors = type(vectors)((vectors.data, vectors.indices - 1, vectors.indptr), shape)
    svm.support_vectors_ = tidy(vectors, dense=suits_dense(vectors))
    svm.support_, svm.shape_fit_ = np.arange(vectors.shape[0], dtype=np.int32), vectors.shape
