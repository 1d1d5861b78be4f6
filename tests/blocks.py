"""Seeded dense blocks, for the solvers that take one."""

import numpy as np

from jaxsvm.gram.matrices import StoredGram
from jaxsvm.problem.constraints import Constraints
from jaxsvm.problem.qp import Block
from jaxsvm.runtime import engines
from tests.problems import kkt_violation, rbf


def random_block(seed, n_rows=37, n_groups=1, copies=1, ridge=0.0, dtype=np.float64, K_dtype=None):
    generator, size = np.random.default_rng(seed), n_rows * copies
    rows = generator.normal(size=(n_rows, 3))
    K = rbf(rows, rows, 0.7).astype(K_dtype or dtype)
    sign = generator.choice([-1.0, 1.0], size)
    limit = generator.uniform(0.5, 3, size) * (generator.random(size) > 0.1)  # some are pinned
    lower, upper = np.sort([0 * sign, sign * limit], axis=0)
    beta = 0.3 * (lower + upper)
    groups = np.arange(n_groups)[:, None] == (sign > 0) * (n_groups - 1)
    vectors = (np.full(size, ridge), lower, upper, beta, generator.normal(size=size))
    ridge, lower, upper, beta, residual = (vector.astype(dtype) for vector in vectors)
    constraints = Constraints(lower, upper, groups, (groups * beta).sum(axis=1))
    return Block(StoredGram(K.diagonal(), K), ridge, constraints, beta, residual, engines.PLAIN)


def Q_of(block):
    copies = len(block.beta) // len(block.gram.matrix)
    return np.tile(block.gram.matrix.astype(float), (copies, copies)) + np.diag(block.ridge)


def violation(block, beta):
    Q, (lower, upper, groups, _) = Q_of(block), block.constraints
    return kkt_violation(Q, block.residual + Q @ block.beta, beta, lower, upper, groups)
