"""From the SVM's features to its scores, probabilities and labels."""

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
from jaxsvm.onnx_graph import Output, Value
from jaxsvm.rows.matrix import Table, is_scipy_sparse

# Up to this squared size, in widths, the expanded square leaves RBF's values eleven digits.
LARGEST_EXPANDED = 1e5


def outputs(svm: BaseSVM | Primal, X: Value) -> dict[str, Output]:
    scores = _scores(fitted := svm._fitted, X).finite("a score")
    if isinstance(fitted, FittedSVM) and fitted.votes:
        return _classified(fitted.votes, scores, svm.break_ties, svm.decision_function_shape)
    if is_classifier(svm):
        return _one_against_rest(svm.classes_, scores)
    score = Output(scores.Squeeze([1]), float, ())
    if not is_outlier_detector(svm):
        return {"label": score, "scores": score}
    label = score.value.GreaterOrEqual(0.0).Where(1, -1)
    return {"label": Output(label, np.int64, ()), "scores": score}


def _dense(X: Table) -> np.ndarray:
    return np.asarray(X.toarray() if is_scipy_sparse(X) else X, float)


def _scores(fitted: Fitted, X: Value) -> Value:
    """As `fitted.scores`."""
    coef, bias = fitted.coef, fitted.bias
    if isinstance(fitted, FittedSVM) and fitted.function is not None:
        raise ValueError("A kernel function cannot be exported to ONNX, since it is code.")
    if fitted.vectors is None or type(fitted.kernel) is kernels.Linear:
        X.graph.reserve(8 * int(np.prod((normals := fitted.normals()).shape)))
        return X @ _dense(normals).T + bias
    if not coef.size:
        return X.sum(1) * 0.0 + bias
    if isinstance(fitted, FittedSVM) and isinstance(fitted.kernel, kernels.Precomputed):
        K = X.Gather(fitted.support.astype(np.int64), axis=1)
    else:
        X.graph.reserve(8 * int(np.prod(fitted.vectors.shape)))
        K = _kernel_matrix(fitted.kernel, X, _dense(fitted.vectors))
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
            return r.Neg().Exp() * (r * (r * ((kernel.nu > 2) / 3) + float(kernel.nu > 1)) + 1.0)
        case kernels.RationalQuadratic:
            scale = (2 * parameter("alpha")) ** -0.5 / parameter("sigma")
            return (_squared_distances(X, Z, scale) + 1.0).Pow(-parameter("alpha"))
        case kernels.RBF:
            return _squared_distances(X, Z, 0.5**0.5 / parameter("sigma")).Neg().Exp()
    raise ValueError(f"The kernel {type(kernel).__name__} cannot be exported, since it is code.")


def _distances(X: Value, Z: np.ndarray, scale: np.ndarray, power: int) -> Value:
    """Σₖ |(xₖ − zₖ) · scaleₖ| ^ power, for one x at a time so that memory stays that of Z."""
    weights = np.broadcast_to(scale**power, Z.shape[1:])

    def from_row(x: Value) -> Value:
        differences = x - Z
        return (differences.Abs() if power == 1 else differences * differences) @ weights

    return X.graph.scan(from_row, X)


def _squared_distances(X: Value, Z: np.ndarray, scale: np.ndarray) -> Value:
    """By a matrix product, unless far rows would make that cancel."""
    centre = np.median(Z, axis=0)
    z = (Z - centre) * scale
    if (sizes := (z * z).sum(axis=1)).max() > LARGEST_EXPANDED:
        return _distances(X, Z, scale, power=2)
    x = (X - centre) * scale
    return (x * x).sum(1) + sizes - x @ (2 * z.T)


def _against_each(pairwise: Value, n_classes: int, reverse: Value) -> Value:
    """As in `models.pairs`."""
    numbers, above = pair_numbers(n_classes), np.triu(np.ones((n_classes, n_classes)), 1)
    return pairwise.Gather(numbers, axis=1) * above + reverse.Gather(numbers, axis=1) * above.T


def _votes(wins: Value, n_classes: int) -> Value:
    return _against_each(wins, n_classes, 1.0 - wins).sum(2, keepdims=False)


def _tally(scores: Value, n_classes: int) -> Value:
    confidence = _against_each(scores, n_classes, scores.Neg()).sum(2, keepdims=False)
    votes = _votes(0.5 * (scores.Sign() + 1.0), n_classes)
    return votes + confidence / (3.0 * (confidence.Abs() + 1.0))


def _log_sigmoid(logits: Value) -> Value:
    return logits.Min(0.0) - (logits.Abs().Neg().Exp() + 1.0).Log()


def _log_probabilities(logits: Value, k: int) -> Value:
    """`models.calibration.couple`. ONNX has no linear solve, so it is Gauss–Jordan elimination."""
    if k == 2:
        return _log_sigmoid(logits * [1.0, -1.0])
    wins = _log_sigmoid(logits).Exp().Clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    r = _against_each(wins, k, 1.0 - wins)
    Q = (r * r).sum(1) * np.eye(k) - r * r.Transpose(perm=[0, 2, 1]) + 1.0

    def eliminate(system: Value, unit: Value) -> Value:
        """Q is positive definite, so it needs no pivoting."""
        across, down = unit.Unsqueeze([0]), unit.Unsqueeze([1])
        column = system.Slice([0], [k], [2]) @ down
        return system - (column - down) * ((across @ system) / (across @ column))

    with_ones = Q @ np.eye(k, k + 1) + np.eye(k + 1)[k]
    p = logits.graph.scan(eliminate, np.eye(k), with_ones).Gather(k, axis=2)
    p = (p / p.sum(1)).Max(np.finfo(float).eps)
    return (p / p.sum(1)).Log()


def _classified(votes: Votes, scores: Value, break_ties: bool, shape: str) -> dict[str, Output]:
    """As `Votes.decisions` and `Votes.predictions`."""
    k, (first, second), found = len(votes.classes), class_pairs(len(votes.classes)), {}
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
    if not break_ties:
        rank = np.argsort(votes.order)
        wins_a_tie = 0.5 * np.sign(rank[first] - rank[second])
        standings = _votes((scores.Sign() + wins_a_tie > 0.0).as_numbers(), k) - rank / k
    return {"label": _label(votes.classes, standings), "scores": decisions} | found


def _one_against_rest(classes: np.ndarray, scores: Value) -> dict[str, Output]:
    if (k := len(classes)) > 2:
        return {"label": _label(classes, scores), "scores": Output(scores, float, (k,))}
    score = Output(scores.Squeeze([1]), float, ())
    return {"label": _label(classes, scores * [-1.0, 1.0]), "scores": score}


def _label(given: np.ndarray, standings: Value) -> Output:
    classes = np.array(labels := given.tolist())
    if isinstance(labels[0], int) and max(labels) >= 2**63:  # NumPy would make floats of them
        classes = np.array(
            labels, np.uint64 if min(labels) >= 0 and max(labels) < 2**64 else object
        )
    if classes.dtype.kind not in "Uiufb":
        raise ValueError(f"Labels of type {given.dtype} cannot be exported to ONNX.")
    label = standings.graph.node("Gather", classes, standings.ArgMax(axis=1, keepdims=0))
    return Output(label, classes.dtype, ())
