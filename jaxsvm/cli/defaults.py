"""What the labels decide where no flag does: the type of model, and the metric to tune for."""

from argparse import Namespace

import numpy as np
from sklearn.metrics import f1_score, make_scorer

from jaxsvm.models.pairs import MAX_CLASSES
from jaxsvm.preprocessing.remarks import quote
from jaxsvm.selection.scorers import Scoring, is_for_regression

# Up to 12 whole numbers are classes, such as digits or months. From 30 on they are a quantity,
# unless they look like codes. The range between has both the 26 letters and people's ages.
FEW_VALUES, MANY_VALUES = 12, 30
# A class is rare if it has under this share of the rows, and under this part of an even share.
RARE_SHARE, EVEN_SHARE = 0.2, 0.8


def type_of(options: Namespace, labels: np.ndarray | None) -> tuple[str, str | None]:
    """Return the type that --scoring or the labels suggest, and a note if it is not obvious."""
    if options.scoring:
        return "svr" if is_for_regression(options.scoring) else "svc", None
    if labels is None or labels.dtype.kind not in "iuf":
        return "svc", None
    values, counts = np.unique(labels, return_counts=True)
    is_mostly_distinct = len(values) > max(len(labels) / 2, FEW_VALUES / 2)
    # Codes of classes count up from 0 or 1, and each has a fair number of rows.
    is_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    is_even = counts.min() >= max(counts.mean() / 4, 3)
    is_many = len(values) > MAX_CLASSES or (len(values) >= MANY_VALUES and not is_numbered)
    if (values % 1).any() or is_mostly_distinct or is_many:
        return "svr", f"The labels are {len(values)} different numbers, so this is a regression."
    if len(values) <= FEW_VALUES or (is_numbered and is_even):
        return "svc", None
    raise ValueError(
        f"{options.data}: the labels are {len(values)} whole numbers from {values[0]:g} to "
        f"{values[-1]:g}, which could be classes or a quantity. Give --type svc or --type svr"
    )


def scoring_for(options: Namespace, labels: np.ndarray) -> tuple[Scoring | None, str | None]:
    """Return the metric to tune for, and a note if no flag chose it.

    A model can ignore a rare class and still be accurate, so a rare class calls for F1.
    """
    if options.command != "tune" or options.scoring or options.type != "svc" or options.balanced:
        return options.scoring, None
    classes, counts = np.unique(labels, return_counts=True)
    rarest, share = classes.tolist()[counts.argmin()], counts.min() / len(labels)
    if share >= min(RARE_SHARE, EVEN_SHARE / len(classes)):
        return None, None
    metric = "its F1" if len(classes) == 2 else "macro F1"
    note = (
        f"{quote(str(rarest))} is only {share:.1%} of the rows, so tuning for {metric}; "
        "--scoring chooses another metric."
    )
    return make_scorer(f1_score, pos_label=rarest) if len(classes) == 2 else "f1_macro", note
