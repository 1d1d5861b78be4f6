"""Problems solved in one XLA program: in a loop, together on a GPU, or shared out over a mesh.

The unit here is a bundle, which is some splits of one kernel and task. They share a Gram matrix.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsvm.batch.job import Job, new_gram
from jaxsvm.kernels.base import Kernel
from jaxsvm.runtime import meshes
from jaxsvm.runtime.arrays import Array, in_library_of, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import map_in_batches, map_over
from jaxsvm.runtime.sizes import even_size
from jaxsvm.solvers.settings import Settings

# The problems that a device of a mesh takes in turn before it waits for the slowest device.
PROBLEMS_PER_DEVICE = 8


def shards_problems(job: Job, settings: Settings) -> bool:
    """Return whether a mesh shares out whole problems, and not the rows of each.

    It does unless it has only one model to fit, or a clock to obey.
    """
    is_many = job.reuses_gram or len(job.kernels) > 1
    return settings.mesh is not None and settings.deadline.max_time is None and is_many


def run_in_xla(job: Job, settings: Settings) -> Any:
    """Return the job's results, from compiled code that needs no help from the host."""
    mesh = settings.mesh if shards_problems(job, settings) else None
    of_each = dataclasses.replace(settings.for_xla(), mesh=None if mesh else settings.mesh)
    # The number of Gram matrices whose problems are solved together, or 0 if they go in turn.
    n_matrices = 0 if of_each.mesh else settings.batch_size(job.tasks.size, job.X.dtype)

    def solve(bundles: Array, kernels: Kernel, job: Job) -> object:
        results = _solve(bundles, (kernels, job), of_each, mesh, n_matrices > 0)
        settings.progress.advance(math.prod(bundles.shape[:2]) * job.n_solves)
        return in_library_of(bundles, results)

    if n_matrices:
        n_problems = settings.backend.xla.batch_rows // (job.tasks.size * job.n_solves)
        width, most_bundles = bundle_sizes(job, n_matrices, n_problems)
    else:
        width, most_bundles = (1, PROBLEMS_PER_DEVICE) if mesh else (job.shape[2], job.numbers.size)
    return run_bundles(job, settings, solve, width, most_bundles, mesh)


def bundle_sizes(job: Job, most_matrices: int, most_problems: int) -> tuple[int, int]:
    """Return the problems in a bundle, and the bundles in a call, that keep to these limits."""
    n_splits, most_problems = job.shape[2], max(most_problems, 1)
    width = even_size(n_splits, most_problems)
    return width, min(most_matrices, most_problems // width)


def run_bundles(
    job: Job,
    settings: Settings,
    solve: Callable[[Array, Kernel, Job], object],
    width: int,
    most_bundles: int,
    mesh: Mesh | None = None,
) -> Any:
    """Cut a job into bundles of `width` problems, and return its results.

    `solve` takes up to `most_bundles` for each device, as bundles × problems × their three
    indices. It also takes the kernels, stacked, and the rest of the job.
    """
    xp, (n_kernels, n_tasks, n_splits) = namespace(job), job.shape
    # The last bundle of a task may repeat a few of its splits.
    splits = np.arange(math.ceil(n_splits / width) * width) % n_splits
    bundles = np.moveaxis(job.indices(job.numbers[..., splits].reshape(-1, width)), 0, -1)

    kernels = jax.tree.map(lambda *leaves: xp.asarray(leaves, job.X.dtype), *job.kernels)
    rest = dataclasses.replace(job, kernels=[], X=settings.on_device(job.X), if_late=None)
    kernels, rest = meshes.replicate((kernels, rest), mesh)
    results = map_in_batches(
        lambda some: solve(some, kernels, rest),
        xp.asarray(bundles),
        most_bundles,
        mesh.size if mesh else 1,
    )
    return jax.tree.map(
        lambda leaf: leaf.reshape(n_kernels, n_tasks, -1, *leaf.shape[2:])[:, :, :n_splits], results
    )


@compiled("settings", "mesh", "together")
def _solve(
    bundles: Array,
    stacked_job: tuple[Kernel, Job],
    settings: Settings,
    mesh: Mesh | None,
    together: bool,
) -> object:
    """Return the results of bundles × problems, which go through `vmap` if they are `together`."""

    def each(function: Callable[[Array], object], items: Array) -> object:
        return jax.vmap(function)(items) if together else map_over(function, items)

    def of_bundle(kernels: Kernel, job: Job, bundle: Array) -> object:
        number, task, _ = bundle[0]
        kernel = jax.tree.map(lambda leaf: leaf[number], kernels)
        rows = job.tasks.rows_of(task)
        gram = new_gram(kernel, job.X, rows, job.reuses_gram or together, settings)
        return each(lambda split: job.do(gram, task, split, settings), bundle[:, 2])

    def on_device(bundles: Array, stacked_job: tuple[Kernel, Job]) -> object:
        return each(partial(of_bundle, *stacked_job), bundles)

    return meshes.shard(on_device, mesh, bundles, stacked_job)
