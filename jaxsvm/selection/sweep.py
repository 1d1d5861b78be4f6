"""`sweep`: the validation loss at every point of a grid of kernels and values of C."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxsvm.batch.runner import Runner
from jaxsvm.fitting.docstrings import with_entries_of
from jaxsvm.fitting.functions import fit_svc
from jaxsvm.gram.offsets import without_offset
from jaxsvm.kernels import Kernel
from jaxsvm.kernels.tracing import traced
from jaxsvm.rows.matrix import MatrixLike
from jaxsvm.runtime import hosts
from jaxsvm.runtime.arrays import Array, in_one_library, is_known, namespace
from jaxsvm.runtime.compiling import compiled
from jaxsvm.selection.folds import CV
from jaxsvm.selection.losses import Loss
from jaxsvm.selection.space import Hyperparameters
from jaxsvm.selection.validation import CrossValidation, cross_validation_of, pooled_loss
from jaxsvm.solvers.settings import Controls, settings_for


class Sweep(NamedTuple):
    """The result of `sweep`.

    Attributes
    ----------
    loss : array of shape (n_kernels, n_values_of_C)
        The validation loss of each point. It is NaN where a fit did not converge.
    converged : array of shape (n_kernels, n_values_of_C)
        Whether all the fits of each point converged.
    """

    loss: Array
    converged: Array

    @property
    def best(self) -> tuple[Array, ...]:
        """The index of the kernel and the index of the C that have the least loss."""
        return jnp.unravel_index(jnp.nanargmin(self.loss), self.loss.shape)


@with_entries_of(cross_validation_of.__doc__, fit_svc.__doc__)
def sweep(
    kernels: Sequence[Kernel],
    X: MatrixLike,
    y: ArrayLike,
    C: ArrayLike,
    *,
    cv: CV = 5,
    validation: tuple[ArrayLike, ...] | None = None,
    loss: str | Loss | None = None,
    epsilon: ArrayLike | None = None,
    n_classes: int | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    seed: int = 0,
    solver: str = "auto",
    tol: float = 1e-3,
    **controls: Unpack[Controls],
) -> Sweep:
    """Compute the loss that `tune` descends, at each of `kernels` and each value of C.

    A kernel's Gram matrix serves every split and every C, if there is room to keep it, and each fit
    starts from that of the next smaller C. It works under `jit` and `vmap`.

    Parameters
    ----------
    kernels : sequence of Kernel
        Kernels of one structure, which differ only in the values of their parameters.
    C : array of shape (n_values_of_C,)
        Positive values, in any order.
    epsilon : float, optional
        The half-width of a regression's tube. Giving it makes the problem a regression.

    Returns
    -------
    Sweep
        The `loss` of each point, whether it `converged`, and the indices of the `best` one.
    """
    kernels = traced(kernels, X)
    if isinstance(kernels, Kernel) or len({jax.tree.structure(k) for k in kernels}) != 1:
        raise ValueError("kernels must be a list of kernels that differ only in their leaves.")
    settings = settings_for(solver, controls)
    cross_validation, inputs = cross_validation_of(
        kernels[0],
        X,
        y,
        sample_weight,
        is_regression=epsilon is not None,
        n_classes=n_classes,
        cv=cv,
        validation=validation,
        groups=groups,
        seed=seed,
        loss=loss,
    )
    for kernel in kernels[1:]:
        inputs.check_kernel(kernel)
    xp = namespace((C, kernels, epsilon))
    values = xp.asarray(C, inputs.X.dtype)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"C must be a vector of values, got shape {values.shape}.")
    inputs.require("Every C must be positive.", lambda C: (C > 0).all(), values)
    if epsilon is not None:
        epsilon = xp.full_like(values, inputs.not_negative("epsilon", epsilon))
    rule = settings.stopping_rule(
        inputs.positive("tol", tol), inputs.n_rows, inputs.valid, one_of_many=True
    )

    # The path rises, since a small C is quick to fit and is a good start for the next.
    order = xp.argsort(values)
    path = Hyperparameters(values[order], epsilon, kernels[0]).formulation
    hosts.require_same(settings.mesh, (inputs.X, cross_validation.tasks, kernels, path))
    X, tasks = in_one_library(inputs.rows()), cross_validation.tasks
    n_fits = len(kernels) * len(values) * tasks.splits.size
    with settings.running("sweeping", n_fits, is_known((tasks, X, kernels, path, rule))):
        runner = Runner(without_offset(kernels[0], X), tasks, settings)
        fits: Any = runner.fit(kernels, path, rule, keeps_models=False)
    result = _losses(cross_validation, fits.scores, fits.report.usable)
    return jax.tree.map(lambda table: table[:, xp.argsort(order)], result)


@compiled()
def _losses(validation: CrossValidation, scores: Array, converged: Array) -> Sweep:
    """Reduce the fits of kernels × tasks × splits × values of C to the losses of the points."""

    def loss_of(scores: Array) -> Array:
        held = scores.ravel()[validation.places]
        return pooled_loss(held, validation.y, validation.weights, validation.loss)

    converged = converged.all(axis=(1, 2))
    losses = lax.map(lambda path: lax.map(loss_of, path), jnp.moveaxis(scores, 3, 1))
    return Sweep(jnp.where(converged, losses, jnp.nan), converged)
