"""Problems in one XLA program: in a loop, together on a GPU, or shared out over a mesh."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsvm.batch.job import Job, Part, for_reuse
from jaxsvm.kernels.base import Kernel
from jaxsvm.runtime import meshes
from jaxsvm.runtime.arrays import Array, in_library_of, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.runtime.control import map_in_batches, map_over
from jaxsvm.solvers.settings import Settings

# Problems that a device of a mesh takes, one after another, before all wait for the slowest.
PROBLEMS_PER_DEVICE = 8


def shards_problems(job: Job, settings: Settings) -> bool:
    """A mesh shares out whole problems, unless it has only one model to fit or a clock to obey."""
    is_many = job.reuses_gram or len(job.kernels) > 1
    return settings.mesh is not None and settings.deadline.max_time is None and is_many


class InXla:
    """The whole job is one group, which XLA cuts into bundles that share a Gram matrix."""

    n_workers = 1

    def __init__(self, job: Job, settings: Settings) -> None:
        self.job, self.settings, self.groups = job, settings, [job.numbers.ravel()]
        self.mesh = settings.mesh if shards_problems(job, settings) else None
        # The Gram matrices whose problems are solved together, or 0 if they go in turn.
        shares_rows = settings.mesh is not None and self.mesh is None
        self.together = 0 if shares_rows else settings.batch_size(job.tasks.size, job.X.dtype)
        self.most_problems = settings.backend.xla.batch_rows // (job.tasks.size * job.n_solves)

    def take(self, group: np.ndarray) -> list[Part]:
        job, settings, mesh, together = self.job, self.settings, self.mesh, self.together
        xp, n_splits, room = namespace(job), job.shape[2], max(self.most_problems, 1)
        n_bundles = math.ceil(n_splits / room) if together else n_splits if mesh else 1
        # The last bundle of a task may repeat a few of its splits.
        width = math.ceil(n_splits / n_bundles)
        numbers = group.reshape(-1, n_splits)[:, np.arange(n_bundles * width) % n_splits]
        bundles = np.moveaxis(job.indices(numbers.reshape(-1, width)), 0, -1)
        most = min(together, max(room // width, 1)) or (
            PROBLEMS_PER_DEVICE if mesh else len(bundles)
        )

        kernels = jax.tree.map(lambda *leaves: xp.asarray(leaves, job.X.dtype), *job.kernels)
        rest = dataclasses.replace(job, kernels=[], X=settings.on_device(job.X), if_late=None)
        of_bundles = partial(self.solve, everything=meshes.replicate((kernels, rest), mesh))

        def by_problem(leaf: Array) -> Array:
            own = leaf.reshape(len(numbers), -1, *leaf.shape[2:])[:, :n_splits]
            return own.reshape(-1, *leaf.shape[2:])

        results = map_in_batches(of_bundles, xp.asarray(bundles), most, mesh.size if mesh else 1)
        return [(group, jax.tree.map(by_problem, results))]

    def solve(self, bundles: Array, everything: tuple[Kernel, Job]) -> object:
        """The results of bundles × problems. `everything` is the stacked kernels, and the job."""
        settings, mesh = self.settings, self.mesh
        within = dataclasses.replace(settings.for_xla(), mesh=None if mesh else settings.mesh)
        results = in_library_of(
            bundles, _solve(bundles, everything, within, mesh, self.together > 0)
        )
        settings.progress.advance(math.prod(bundles.shape[:2]) * self.job.n_solves)
        return results


@compiled("settings", "mesh", "together")
def _solve(
    bundles: Array,
    everything: tuple[Kernel, Job],
    settings: Settings,
    mesh: Mesh | None,
    together: bool,
) -> object:
    """`bundles` is bundles × problems × their indices, and the kernels are stacked."""

    def each(function: Callable[[Array], object], items: Array) -> object:
        return jax.vmap(function)(items) if together else map_over(function, items)

    def of_bundle(kernels: Kernel, job: Job, bundle: Array) -> object:
        k, task, _ = bundle[0]
        kernel = jax.tree.map(lambda leaf: leaf[k], kernels)
        gram = settings.gram_of(kernel, job.X, job.tasks.rows_of(task))
        gram = for_reuse(gram, settings) if job.reuses_gram or together else gram
        return each(lambda split: job.do(gram, task, split, settings), bundle[:, 2])

    def on_device(bundles: Array, everything: tuple[Kernel, Job]) -> object:
        return each(partial(of_bundle, *everything), bundles)

    return meshes.shard(on_device, mesh, bundles, everything)
