"""The same problem with the copies of each row merged into one, which is quicker to solve."""

from typing import NamedTuple

import numpy as np

from jaxsvm.fitting.training import Training
from jaxsvm.models.pairs import pair_of_each
from jaxsvm.problem.formulations import Expansion, Formulation
from jaxsvm.rows.matrix import Table, gathered
from jaxsvm.rows.sampling import fingerprints
from jaxsvm.runtime import backends, sizes

# With fewer copies than this share of the rows, merging does not repay copying the other rows.
FEWEST_COPIES = 0.03


class Merged(NamedTuple):
    """Equal rows with equal targets, as one row of their total weight."""

    whole: Training
    training: Training
    groups: np.ndarray  # the index in `training` of each row of `whole`, but for its padding

    @staticmethod
    def of(whole: Training, is_padded: bool) -> "Merged | None":
        """Merge the copies among these rows, or return None if that would gain little."""
        kernel, X, y, weights, rows = whole
        if kernel.is_precomputed or len(rows) <= backends.current().host.stored_rows:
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
        training = Training(kernel, gathered(X, padded), y[padded], totals, rows[kept])
        return Merged(whole, training, groups)

    def gather(self, fit: Expansion) -> Expansion:
        """Turn a fit of all the rows into a start for the merged problem."""
        coef = np.zeros((*fit.coef.shape[:-1], len(self.training.y)))
        np.add.at(coef.T, self.groups, fit.coef.T[: len(self.groups)])
        return fit._replace(coef=coef)

    def spread(self, fit: Expansion, formulation: Formulation) -> Expansion:
        """Turn a fit of the merged problem into one of all the rows.

        The copies of a row fill up to their bounds in turn, so that few are support vectors.
        """
        groups, weights = self.groups, self.whole.weights[: len(self.groups)]
        merged, limits = fit.coef[..., groups], self._limits(fit, formulation)[..., groups]
        before = _weights_before(weights, groups)
        is_first = before == 0
        with np.errstate(invalid="ignore"):  # A hard margin has no limit, so the first takes all.
            left = np.abs(merged) - np.where(is_first, 0, limits * before)
            rounding = np.where(np.isinf(limits), 0, 1e-10 * limits * self.training.weights[groups])
            share = np.where(left >= limits * weights - rounding, limits * weights, left)
        share = np.where((weights > 0) & (is_first | (left > rounding)), share, 0)
        coef = np.zeros((*merged.shape[:-1], len(self.whole.y)))
        coef[..., : len(groups)] = np.sign(merged) * share
        return fit._replace(coef=coef)

    def _limits(self, fit: Expansion, formulation: Formulation) -> np.ndarray:
        """Return the bound on each of a merged fit's coefficients, for a weight of 1."""
        _, _, y, weights, _ = self.training
        if getattr(formulation, "C", None) == np.inf:
            return np.full(fit.coef.shape, np.inf)
        if getattr(formulation, "loss", None) == "squared_hinge":
            # There is no bound, and copies share a coefficient in proportion to their weights.
            return np.abs(fit.coef) / np.where(weights > 0, weights, 1)
        if fit.coef.ndim == 2:
            return fit.coef_unit[pair_of_each(y, len(fit.coef) + 1)]
        return np.broadcast_to(fit.coef_unit, fit.coef.shape)


def _weights_before(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the total weight of the earlier members of each row's group."""
    order = np.argsort(groups, kind="stable")
    # The running sum is of shares of each group, so that a light group is not lost in rounding.
    totals = np.bincount(groups, weights)[groups]
    running = np.cumsum((weights / np.where(totals > 0, totals, 1))[order], dtype=np.longdouble)
    running = np.concatenate([[0], running[:-1]])
    starts: np.ndarray = np.searchsorted(groups[order], groups[order])
    before = np.empty_like(weights)
    before[order] = running - running[starts]
    return before * totals


def _first_copies(X: Table, y: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the earliest row that equals each of the rows that have `keys`. It may be itself."""
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    firsts = firsts[groups]
    copies = np.flatnonzero(firsts != np.arange(len(keys)))
    # Equal keys only suggest equal rows.
    differences = np.asarray((X[copies] != X[firsts[copies]]).sum(axis=1)).ravel()
    mistaken = copies[(differences > 0) | (y[copies] != y[firsts[copies]])]
    firsts[mistaken] = mistaken
    return firsts
