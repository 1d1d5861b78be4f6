"""Express a fitted SVM as nodes of an ONNX graph, from its features to its labels.

Each function repeats a computation of `models/` or `kernels/` with ONNX's operators, and the tests
compare the two. A `Value` is a tensor of the graph, and a NumPy array becomes a constant.
"""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector

from jaxsvm import kernels
from jaxsvm.estimators.primal import Primal
from jaxsvm.estimators.svm import BaseSVM
from jaxsvm.kernels.standard import FARTHEST
from jaxsvm.models.calibration import LEAST_PROBABILITY
from jaxsvm.models.fitted import Fitted, FittedSVM
from jaxsvm.models.pairs import class_pairs, pair_numbers
from jaxsvm.models.votes import Votes
from jaxsvm.onnx_graph import Graph, Output, Value
from jaxsvm.rows.matrix import Table, tidy

# Up to this squared size, in widths, the expanded square leaves RBF's values eleven digits.
LARGEST_EXPANDED = 1e5


def outputs(svm: BaseSVM | Primal, X: Value) -> dict[str, Output]:
    """Return the graph's `label`, `scores` and any `probabilities` for the features X."""
    fitted = svm._fitted
    scores = _scores(fitted, X).finite("a score")
    if isinstance(fitted, FittedSVM) and fitted.votes:
        return _classified(fitted.votes, scores, svm.break_ties, svm.decision_function_shape)
    if is_classifier(svm) and len(svm.classes_) > 2:  # Each class has a score against the rest.
        by_class = Output(scores, float, (len(svm.classes_),))
        return {"label": _label(svm.classes_, scores), "scores": by_class}
    label = score = Output(scores.Squeeze([1]), float, ())
    if is_classifier(svm):
        label = _label(svm.classes_, scores * [-1.0, 1.0])
    elif is_outlier_detector(svm):
        label = Output(score.value.GreaterOrEqual(0.0).Where(1, -1), np.int64, ())
    return {"label": label, "scores": score}


def _dense(array: Table, graph: Graph) -> np.ndarray:
    """Return an array as dense floats, unless the graph could not hold it."""
    graph.reserve(8 * math.prod(array.shape))
    return np.asarray(tidy(array, dense=True), float)


def _scores(fitted: Fitted, X: Value) -> Value:
    """Return rows × scores, each Σⱼ coefⱼ k(x, vectorⱼ) + bias, as `fitted.scores` does."""
    coef, bias = fitted.coef, fitted.bias
    if isinstance(fitted, FittedSVM) and fitted.function is not None:
        raise ValueError("A kernel function cannot be exported to ONNX, since it is code.")
    if fitted.vectors is None or fitted.kernel.is_linear:
        return X @ _dense(fitted.normals(), X.graph).T + bias
    if not coef.size:  # A regression whose targets all lie within ε has no support vector.
        return X.sum(1) * 0.0 + bias
    if isinstance(fitted, FittedSVM) and fitted.kernel.is_precomputed:
        K = X.Gather(fitted.support.astype(np.int64), axis=1)
    else:
        K = _kernel_matrix(fitted.kernel, X, _dense(fitted.vectors, X.graph))
    if len(coef) == 1 or not isinstance(fitted, FittedSVM):
        return K @ coef.T + bias
    # Each class's support vectors add to its own pairs, as in `models.multiclass`.
    ends, (first, second) = np.cumsum(fitted.counts).tolist(), class_pairs(len(coef) + 1)
    by_class = [
        K.Slice([start], [end], [1]) @ coef[:, start:end].T
        for start, end in zip([0, *ends[:-1]], ends, strict=True)
    ]
    shares = X.graph.node("Concat", *by_class, axis=1)
    of_first = shares.Gather(first * len(coef) + second - 1, axis=1)
    return of_first + shares.Gather(second * len(coef) + first, axis=1) + bias


def _kernel_matrix(kernel: Any, X: Value, Z: np.ndarray) -> Value:
    """Return k(x, z) for each row x of X and z of Z. A subclass may have another formula."""

    def parameter(name: str) -> np.ndarray:
        return np.asarray(getattr(kernel, name), float)

    match type(kernel):
        case kernels.Sum:
            return _kernel_matrix(kernel.left, X, Z) + _kernel_matrix(kernel.right, X, Z)
        case kernels.Product:
            return _kernel_matrix(kernel.left, X, Z) * _kernel_matrix(kernel.right, X, Z)
        case kernels.Scaled:
            return _kernel_matrix(kernel.kernel, X, Z) * parameter("weight")
        case kernels.Linear:
            return X @ Z.T
        case kernels.Polynomial:
            return (X @ Z.T * parameter("gamma") + parameter("coef0")).Pow(parameter("degree"))
        case kernels.Sigmoid:
            return (X @ Z.T * parameter("gamma") + parameter("coef0")).Tanh()
        case kernels.Tanimoto:
            inner = X @ Z.T
            union = (X * X).sum(1) + (Z * Z).sum(axis=1) - inner
            return (union > 0.0).Where(inner / union, 1.0)
        case kernels.Laplacian:
            return _distances(X, Z, parameter("gamma"), power=1).Neg().Exp()
        case kernels.Exponential:
            return _distances(X, Z, 0.5 / parameter("sigma") ** 2, power=2).Sqrt().Neg().Exp()
        case kernels.Matern:
            r = _distances(X, Z, (2 * kernel.nu) ** 0.5 / parameter("sigma"), power=2).Sqrt()
            r = r.Min(FARTHEST)
            linear, quadratic = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3)}[kernel.nu]
            return r.Neg().Exp() * (r * (r * quadratic + linear) + 1.0)
        case kernels.RationalQuadratic:
            scale = (2 * parameter("alpha")) ** -0.5 / parameter("sigma")
            return (_squared_distances(X, Z, scale) + 1.0).Pow(-parameter("alpha"))
        case kernels.RBF:
            return _squared_distances(X, Z, 0.5**0.5 / parameter("sigma")).Neg().Exp()
    raise ValueError(f"The kernel {type(kernel).__name__} cannot be exported, since it is code.")


def _distances(X: Value, Z: np.ndarray, scale: np.ndarray, power: int) -> Value:
    """Return Σₖ |(xₖ − zₖ) · scaleₖ| ^ power, for one x at a time, in the memory of Z."""
    weights = np.broadcast_to(scale**power, Z.shape[1:])

    def from_row(x: Value) -> Value:
        differences = x - Z
        return (differences.Abs() if power == 1 else differences * differences) @ weights

    return X.graph.scan(from_row, X)


def _squared_distances(X: Value, Z: np.ndarray, scale: np.ndarray) -> Value:
    """Return ‖(x − z) · scale‖² as ‖x‖² + ‖z‖² − 2⟨x, z⟩, unless far rows make that cancel."""
    centre = np.median(Z, axis=0)
    z = (Z - centre) * scale
    if (sizes := (z * z).sum(axis=1)).max() > LARGEST_EXPANDED:
        return _distances(X, Z, scale, power=2)
    x = (X - centre) * scale
    return (x * x).sum(1) + sizes - x @ (2 * z.T)


def _against_each(pairwise: Value, n_classes: int, reverse: Value) -> Value:
    """Return rows × classes × classes, with [i, j] from `pairwise` and [j, i] from `reverse`."""
    numbers, above = pair_numbers(n_classes), np.triu(np.ones((n_classes, n_classes)), 1)
    return pairwise.Gather(numbers, axis=1) * above + reverse.Gather(numbers, axis=1) * above.T


def _votes(wins: Value, n_classes: int) -> Value:
    """Return each class's votes, given the share of each pair's vote that its first class won."""
    return _against_each(wins, n_classes, 1.0 - wins).sum(2, keepdims=False)


def _tally(scores: Value, n_classes: int) -> Value:
    """Return each class's votes, plus under a third of a vote that grows with its summed scores."""
    confidence = _against_each(scores, n_classes, scores.Neg()).sum(2, keepdims=False)
    votes = _votes(0.5 * (scores.Sign() + 1.0), n_classes)
    return votes + confidence / (3.0 * (confidence.Abs() + 1.0))


def _log_sigmoid(logits: Value) -> Value:
    """Return log(1 / (1 + exp(−logits))), with no overflow."""
    return logits.Min(0.0) - (logits.Abs().Neg().Exp() + 1.0).Log()


def _log_probabilities(logits: Value, k: int) -> Value:
    """Couple the pairs' logits into the log probabilities of k classes, as `couple` does.

    They solve Qp = 1, up to their sum. ONNX has no linear solve, so the graph runs Gauss–Jordan
    elimination on the augmented matrix [Q | 1].
    """
    if k == 2:
        return _log_sigmoid(logits * [1.0, -1.0])
    wins = _log_sigmoid(logits).Exp().Clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    r = _against_each(wins, k, 1.0 - wins)
    Q = (r * r).sum(1) * np.eye(k) - r * r.Transpose(perm=[0, 2, 1]) + 1.0

    def eliminate(system: Value, unit: Value) -> Value:
        """Clear the column that a unit vector picks. Q is positive definite: no pivoting."""
        across, down = unit.Unsqueeze([0]), unit.Unsqueeze([1])
        column = system.Slice([0], [k], [2]) @ down
        return system - (column - down) * ((across @ system) / (across @ column))

    with_ones = Q @ np.eye(k, k + 1) + np.eye(k + 1)[k]
    p = logits.graph.scan(eliminate, np.eye(k), with_ones).Gather(k, axis=2)
    p = (p / p.sum(1)).Max(np.finfo(float).eps)
    return (p / p.sum(1)).Log()


def _classified(votes: Votes, scores: Value, break_ties: bool, shape: str) -> dict[str, Output]:
    """Return the outputs of a one-vs-one classifier, as `Votes` computes them from its scores.

    `break_ties` and `shape` are the estimator's `break_ties` and `decision_function_shape`.
    """
    k, found = len(votes.classes), {}
    first, second = class_pairs(k)
    standings = _tally(scores, k)
    if votes.is_calibrated:
        logs = _log_probabilities(scores * -votes.A - votes.B, k)
        found["probabilities"] = Output(logs.Exp(), float, (k,))
        if break_ties:
            standings = logs + np.log(votes.costs)
            scores = standings.Gather(first, axis=1) - standings.Gather(second, axis=1)
    if k == 2:
        decisions = Output(scores.Neg().Squeeze([1]), float, ())
    elif shape == "ovr":
        decisions = Output(standings, float, (k,))
    else:
        decisions = Output(scores, float, (len(first),))
    if not break_ties:  # LIBSVM settles a score of 0, and then equal votes, by the classes' order.
        rank = np.argsort(votes.order)
        wins_a_tie = 0.5 * np.sign(rank[first] - rank[second])
        standings = _votes((scores.Sign() + wins_a_tie > 0.0).as_numbers(), k) - rank / k
    return {"label": _label(votes.classes, standings), "scores": decisions} | found


def _label(given: np.ndarray, standings: Value) -> Output:
    """Return for each row the class whose standing is the highest."""
    labels = given.tolist()
    classes = np.array(labels)
    if isinstance(labels[0], int) and max(labels) >= 2**63:  # NumPy would make floats of them.
        is_unsigned = min(labels) >= 0 and max(labels) < 2**64
        classes = np.array(labels, np.uint64 if is_unsigned else object)
    if classes.dtype.kind not in "Uiufb":
        raise ValueError(f"Labels of type {given.dtype} cannot be exported to ONNX.")
    label = standings.graph.node("Gather", classes, standings.ArgMax(axis=1, keepdims=0))
    return Output(label, classes.dtype, ())
