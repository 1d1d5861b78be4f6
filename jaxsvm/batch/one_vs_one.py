"""The fits of all the pairs of classes, gathered into the layout of a `MulticlassModel`."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

from jaxsvm.batch.runner import Runner
from jaxsvm.kernels.base import Kernel
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.runtime.arrays import Array, in_numpy, is_known, namespace, pick, sums_at
from jaxsvm.runtime.compiling import compiled_unless_numpy
from jaxsvm.solvers.report import Report
from jaxsvm.solvers.settings import StoppingRule


def fit_pairs(
    runner: Runner,
    kernels: Sequence[Kernel],
    path: Formulation,
    rule: StoppingRule,
    previous: Expansion | None = None,
) -> tuple[Expansion, Report]:
    """Return the fields and the reports of a model for each of kernels × splits × path.

    Every fit starts from the model `previous`, if there is one.
    """
    X, tasks, settings = runner.X, runner.tasks, runner.settings
    shape = (1 if tasks.pairs is None else len(tasks.pairs.counts) - 1, len(tasks.y))
    parts, per_pair = [(np.arange(len(tasks.splits)), tasks)], []
    coef: Array = np.zeros((), X.dtype)
    if is_known((X, tasks, kernels, path, rule, previous)):
        previous = in_numpy(previous)
        if settings.backend.host.is_native:  # Otherwise each size would be compiled.
            parts = tasks.by_size(is_compiled=not settings.backend.is_cpu)
    for numbers, part in parts:
        places = part.places()
        starts = previous and _starts(previous, places, numbers)
        expansion, _, reports = Runner(X, part, settings).fit(kernels, path, rule, starts)
        assert expansion is not None
        coef = _dual_coef(places, expansion.coef, shape=shape) + coef
        per_pair.append((expansion.bias, expansion.coef_unit, reports))
    order = np.argsort(np.concatenate([numbers for numbers, _ in parts]))

    def with_pairs_last(*leaves: Array) -> Array:
        whole = leaves[0] if len(leaves) == 1 else np.concatenate(leaves, axis=1)[:, order]
        return namespace(whole).moveaxis(whole, 1, -1)

    bias, unit, reports = jax.tree.map(with_pairs_last, *per_pair)
    return Expansion(coef, bias, unit), reports


def _starts(model: Expansion, places: Array, pairs: Array) -> Expansion:
    """Return a model's fits of these pairs, with the axes pairs × one split."""
    coef = pick(model.coef.ravel(), places)
    return Expansion(coef[:, None], model.bias[pairs, None], model.coef_unit[pairs, None])


@partial(compiled_unless_numpy, static="shape")
def _dual_coef(places: Array, coef: Array, shape: tuple[int, int]) -> Array:
    """Turn kernels × pairs × splits × path × size into kernels × splits × path × `shape`."""
    return in_model_layout(places, coef.transpose(0, 2, 3, 1, 4), shape)


def in_model_layout(places: Array, values: Array, shape: tuple[int, int]) -> Array:
    """Lay out the pairs' values as a model's `dual_coef` is, in `shape` = (classes − 1, rows).

    `values` ends in the axes pairs × variables, and is zero for padding. Its other axes stay in
    front. `places` is as `coefficient_places` gives it.
    """
    n_models, size = math.prod(values.shape[:-2]), math.prod(shape)
    firsts = namespace(values).arange(n_models, dtype=places.dtype) * size
    all_places = firsts[:, None] + places.ravel()[None]
    flat = sums_at(all_places.ravel(), values.ravel(), n_models * size)
    return flat.reshape(*values.shape[:-2], *shape)
