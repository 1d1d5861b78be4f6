"""The fits of all the pairs of classes, in the layout of a `MulticlassModel`."""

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
    """The fields and the reports of a model for each of kernels × splits × path."""
    tasks = runner.tasks
    shape = (1 if tasks.pairs is None else len(tasks.pairs.counts) - 1, len(tasks.y))
    parts, per_pair = [(np.arange(len(tasks.splits)), tasks)], []
    coef: Array = np.zeros((), runner.X.dtype)
    if is_known((runner.X, tasks, kernels, path, rule, previous)):
        previous = in_numpy(previous)
        if runner.settings.backend.host.is_native:  # elsewhere each size would be compiled
            parts = tasks.by_size(is_compiled=not runner.settings.backend.is_cpu)
    for numbers, part in parts:
        places = part.places()
        starts = previous and _starts(previous, places, numbers)
        own = Runner(runner.X, part, runner.settings)
        expansion, _, reports = own.fit(kernels, path, rule, starts)
        assert expansion is not None
        coef = _in_model_layout(places, expansion.coef, shape=shape) + coef
        per_pair.append((expansion.bias, expansion.coef_unit, reports))
    order = np.argsort(np.concatenate([part[0] for part in parts])) if len(parts) > 1 else None

    def joined(*leaves: Array) -> Array:
        whole = leaves[0] if order is None else np.concatenate(leaves, axis=1)[:, order]
        return namespace(whole).moveaxis(whole, 1, -1)

    bias, unit, reports = jax.tree.map(joined, *per_pair)
    return Expansion(coef, bias, unit), reports


def _starts(model: Expansion, places: Array, pairs: Array) -> Expansion:
    coef = pick(model.coef.ravel(), places)
    return Expansion(coef[:, None], model.bias[pairs, None], model.coef_unit[pairs, None])


@partial(compiled_unless_numpy, static="shape")
def _in_model_layout(places: Array, coef: Array, shape: tuple[int, int]) -> Array:
    """From kernels × pairs × splits × path × size to kernels × splits × path × `shape`."""
    xp = namespace(coef)
    coef, size = xp.moveaxis(coef, 1, -2), shape[0] * shape[1]
    models = coef.reshape(-1, places.size)
    if len(models) == 1:
        return sums_at(places.ravel(), models[0], size).reshape(*coef.shape[:3], *shape)
    every = xp.arange(len(models))[:, None] * size + places.ravel()[None]
    return sums_at(every.ravel(), models.ravel(), len(models) * size).reshape(
        *coef.shape[:3], *shape
    )
