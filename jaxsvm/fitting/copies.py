"""The same problem with the copies of each row merged, which is quicker to solve."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxsvm import kernels
from jaxsvm.fitting.functions import Machine
from jaxsvm.fitting.training import Training
from jaxsvm.models.model import KernelMachine
from jaxsvm.rows.matrix import Table, gathered
from jaxsvm.rows.sampling import fingerprints
from jaxsvm.runtime import backends, sizes
from jaxsvm.runtime.arrays import Array

# Fewer copies than this share of the rows are not worth a copy of the other rows.
FEWEST_COPIES = 0.03


class Merged(NamedTuple):
    """Equal rows with equal targets as one row of their total weight."""

    whole: Training
    training: Training
    groups: np.ndarray  # each real row's index in `training`

    @staticmethod
    def of(whole: Training, is_padded: bool) -> "Merged | None":
        """None if merging would gain little."""
        kernel, X, y, weights, rows = whole
        if (
            isinstance(kernel, kernels.Precomputed)
            or len(rows) <= backends.current().host.stored_rows
        ):
            return None
        keys = fingerprints(X[: len(rows)]) + y[: len(rows)]
        # Most tables have few copies, which one sort shows.
        if (np.diff(np.sort(keys)) == 0).sum() < FEWEST_COPIES * len(rows):
            return None
        kept, groups = np.unique(_first_copies(X, y, keys), return_inverse=True)
        if len(kept) > (1 - FEWEST_COPIES) * len(rows):
            return None
        padded = sizes.padded(kept) if is_padded else kept
        totals = np.bincount(groups, weights[: len(rows)], len(padded))
        return Merged(
            whole, Training(kernel, gathered(X, padded), y[padded], totals, rows[kept]), groups
        )

    def gather(self, model: KernelMachine) -> KernelMachine:
        """A model of the whole as a start for the merged problem."""
        coef = np.zeros((*model.dual_coef.shape[:-1], len(self.training.y)))
        np.add.at(coef.T, self.groups, np.asarray(model.dual_coef).T[: len(self.groups)])
        return _with_rows(model, coef, self.training)

    def spread(self, model: Machine, limits: Array) -> Machine:
        """The merged solution on the whole. Copies fill up in turn, so that few support it.

        `limits` is the largest coefficient for a weight of 1, with the shape of `dual_coef`.
        """
        groups, weights = self.groups, self.whole.weights[: len(self.groups)]
        totals, before = self.training.weights, _weights_before(weights, groups)
        merged, limits = model.dual_coef[..., groups], limits[..., groups]
        is_first = before == 0
        with np.errstate(invalid="ignore"):  # a hard margin has no limit, and the first takes all
            left = np.abs(merged) - np.where(is_first, 0, limits * before)
            rounding = np.where(np.isinf(limits), 0, 1e-10 * limits * totals[groups])
            share = np.where(left >= limits * weights - rounding, limits * weights, left)
        share = np.where((weights > 0) & (is_first | (left > rounding)), share, 0)
        coef = np.zeros((*merged.shape[:-1], len(self.whole.y)))
        coef[..., : len(groups)] = np.sign(merged) * share
        return _with_rows(model, coef, self.whole)


def _weights_before(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The weight of the earlier members of each row's group."""
    order = np.argsort(groups, kind="stable")
    # In shares of each group, so that a light one is not lost in the rounding of heavy ones.
    totals = np.bincount(groups, weights)[groups]
    running = np.cumsum((weights / np.where(totals > 0, totals, 1))[order], dtype=np.longdouble)
    running = np.concatenate([[0], running[:-1]])
    before = np.empty_like(weights)
    in_order: np.ndarray = groups[order]
    starts: np.ndarray = in_order.searchsorted(in_order)
    before[order] = running - running[starts]
    return before * totals


def _with_rows(model: Machine, coef: np.ndarray, training: Training) -> Machine:
    labels: dict[str, Any] = {"labels": training.y} if "labels" in model.PER_ROW else {}
    return dataclasses.replace(model, dual_coef=coef, **labels)


def _first_copies(X: Table, y: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each of the rows that have `keys`, the earliest that equals it, or else itself."""
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    firsts = firsts[groups]
    copies = np.flatnonzero(firsts != np.arange(len(keys)))
    # Equal keys only suggest equal rows.
    differences = np.asarray((X[copies] != X[firsts[copies]]).sum(axis=1)).ravel()
    false = copies[(differences > 0) | (y[copies] != y[firsts[copies]])]
    firsts[false] = false
    return firsts
