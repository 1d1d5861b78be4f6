"""What every arrangement of devices must compute alike. As a program, it is one of two hosts."""

import sys

import jax
import numpy as np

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


if __name__ == "__main__":
    port, number, output = sys.argv[1:]
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(address, 2, int(number), coordinator_bind_address=address)
    both = jax.make_mesh((jax.device_count(),), ("hosts",))
    assert (both.size, len(both.local_devices)) == (2, 1)
    np.savez(output, large_fit=large_fit(both), sweep=sweep(both))
