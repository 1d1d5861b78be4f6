"""What every arrangement of devices must compute alike. As a program, it is one of two hosts."""

import sys

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxsvm
from jaxsvm import kernels
from tests.problems import signs

X, Y = signs()
NEW = signs(seed=1)[0]
MANY, MANY_Y = signs(n=1536, spread=1.8)


def large_fit(mesh):
    svm = jaxsvm.SVC(C=3.0, tol=1e-7, solver="smo", device=mesh).fit(MANY, MANY_Y)
    return svm.decision_function(NEW)


def sweep(mesh):
    widths = [kernels.RBF(sigma) for sigma in (0.5, 1.0, 3.0)]
    result = jaxsvm.sweep(widths, X, Y, [10.0, 0.1], cv=3, solver="smo", tol=1e-8, mesh=mesh)
    return np.asarray(result.loss)


def primal_fits(mesh, own=slice(None)):
    """The scores of models whose host has only its `own` rows, which are sorted by class."""
    order = np.argsort(Y, kind="stable")[:127]
    rows, labels, queries = X[order], np.where(Y[order] > 0, "yes", "no"), order % 5
    wide = sparse.random_array((127, 3000), density=0.01, format="csr", random_state=0)
    shared = {"tol": 1e-10, "device": mesh}
    linear = jaxsvm.LinearSVC(class_weight="balanced", **shared).fit(wide[own], labels[own])
    curved = jaxsvm.NystromSVC(n_landmarks=20, **shared).fit(rows[own], labels[own])
    ranker = jaxsvm.RankSVM(**shared).fit(rows[own], Y[order][own], queries[own])
    assert list(linear.classes_) == ["no", "yes"]
    return np.r_[linear.decision_function(wide), curved.decision_function(NEW), ranker.coef_]


def refusal(mesh, is_spoiled):
    try:
        jaxsvm.LinearSVC(device=mesh).fit(X * (np.nan if is_spoiled else 1), Y)
    except ValueError as error:
        return str(error)


def refuses_other_data(mesh, nudge):
    """`nudge` is 0 on one host alone."""
    rows, weights, rbf = X.copy(), np.ones(len(Y)), kernels.RBF(1.0)
    rows[5, 1], weights[7] = rows[5, 1] + nudge, 1 + nudge
    fits = [
        lambda: jaxsvm.SVC(device=mesh).fit(rows, Y),
        lambda: jaxsvm.SVR(device=mesh).fit(X, rows[:, 1]),
        lambda: jaxsvm.SVC(device=mesh).fit(X[int(nudge) :], Y[int(nudge) :]),
        lambda: jaxsvm.fit_svc(rbf, X, Y, sample_weight=weights, mesh=mesh),
        lambda: jax.jit(lambda C: jaxsvm.fit_svc(rbf, rows, Y, C, mesh=mesh).bias)(1.0),
        lambda: jaxsvm.fit_linear(rows, Y, mesh=mesh),
        lambda: jaxsvm.sweep([rbf], X, Y, [1.0, 2.0], seed=int(nudge), mesh=mesh),
        lambda: jaxsvm.SweepCV(jaxsvm.SVC(device=mesh), {"C": [1, 2]}).fit(rows, Y),
    ]
    for fit in fits:
        with pytest.raises(ValueError, match="hosts were given different rows"):
            fit()


if __name__ == "__main__":
    port, number, output = sys.argv[1:]
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(address, 2, int(number), coordinator_bind_address=address)
    both = jax.make_mesh((jax.device_count(),), ("hosts",))
    assert (both.size, len(both.local_devices)) == (2, 1)
    assert refusal(both, is_spoiled=number == "1").startswith("On host 1: Input X contains NaN")
    refuses_other_data(both, float(number))
    half = primal_fits(both, slice(0, 50) if number == "0" else slice(50, None))
    np.savez(output, large_fit=large_fit(both), sweep=sweep(both), primal_fits=half)
